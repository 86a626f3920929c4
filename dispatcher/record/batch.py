"""What each record of a stretch of the journal means for the rows.

After a loss, part of the journal may be read a second time. A record that agrees with a lost row
shows that Redis has that state after all, and one that disagrees is older than the row.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Connection

from ..model import envelope
from ..model.envelope import Envelope
from ..store.operator import UNROUTED
from .database import Database
from .journal_records import (
    CHANGED,
    FOUND,
    GROUP,
    PUBLISHED,
    RESTORED,
    SUCCEEDED,
    Fields,
    Route,
    records_in,
)
from .known_events import KnownEvent, KnownEvents, moved_rows, repeated_by, row_of
from .numbering import Numbering
from .omitting import omit_data
from .rows import Rows, attempt_of, runner_of
from .schema import (
    ABSENT,
    ACTIVE,
    PER_MILLISECOND,
    STALE,
    UNFINISHED,
    DeliveryRow,
)

ENDED = ("succeeded", "expired", "cancelled")


class Batch:
    """One transaction's worth. `restoring` is whether any row is marked as lost."""

    def __init__(
        self,
        database: Database,
        connection: Connection,
        numbering: Numbering,
        restoring: bool,
        record: str = "",
    ) -> None:
        self._record = record
        self._database, self._connection, self._restoring = database, connection, restoring
        self._known, self._rows = KnownEvents(), Rows(database, connection, numbering, restoring)
        self.has_missed_events = self.has_omitted_data = False
        self.restored: Counter[str] = Counter()

    def write(self, journal: bytes, position: int, now: int) -> None:
        rows = self._rows
        steps: list[tuple[int, Callable[..., None], Fields]] = []
        wanted: set[str] = set()
        for rows.position, kind, given in records_in(journal, position):
            if apply := self._prepare(kind, given, wanted):
                steps.append((rows.position, apply, given))
        self._known.load(self._database, self._connection, wanted)
        rows.now = now
        for rows.position, apply, given in steps:
            apply(*given)
        rows.save()
        if patterns := self._database.options.omit_data:
            self.has_omitted_data = omit_data(self._connection, self._known, patterns)

    def _prepare(self, kind: int, given: Fields, wanted: set[str]) -> Callable[..., None] | None:
        """What applies it, once the rows are loaded. Adds the ids whose rows that will need."""
        if kind in (PUBLISHED, FOUND):
            if kind == FOUND or self._restoring or "replayed" in given[1].state:
                wanted.add(given[1].id)
            return self._published if kind == PUBLISHED else self._found
        if kind == SUCCEEDED:
            wanted.update([run[0] for runs in given[1]["runs"].values() for run in runs])
            return self._succeeded
        if kind == CHANGED:
            wanted.add(given[0]["id"])
            return self._changed
        if kind == RESTORED:
            self._restored(*given[0])
        return self._rows.keep_group if kind == GROUP else None

    def _published(self, route: Route, event: Envelope, body: str) -> None:
        queues, dedupe_for = route
        alike, known = self._known[event.id, event.topic], None
        if alike and "replayed" in event.state:
            known = self._same_publish(alike, event, body)
        elif alike and self._restoring:
            lost = (each for each in repeated_by(alike, event) if each.is_absent)
            known = self._same_publish(alike, event, body) or next(lost, None)
        known = known or self._rows.add_event(alike, event, body, len(queues), dedupe_for)
        for queue in queues:
            row = known.rows and row_of(known, queue, event)
            if not (row or (self._restoring and self._has_moved_on(known, queues, event))):
                self._rows.add_row(known, queue, event)
            elif row and row.lost == ABSENT:
                is_as_published = row.changed == row.created and row.state in ("waiting", "delayed")
                row.lost = None if is_as_published else STALE
                if row.state not in UNFINISHED or not row.lost:  # a tick can be fired anew
                    row.due = event.published if row.lost else event.due
                row.created = row.changed = self._rows.position
                self._rows.keep(row)

    def _same_publish(
        self, alike: list[KnownEvent], event: Envelope, body: str
    ) -> KnownEvent | None:
        found = [each for each in alike if each.number // PER_MILLISECOND == event.published]
        if len(found) > 1:  # an id can be cancelled and used again within a millisecond
            same = self._rows.numbers_with(event.id, body)
            found.sort(key=lambda each: (each.number not in same, not each.is_absent))
        return found[0] if found else None

    def _has_moved_on(self, known: KnownEvent, queues: Collection[str], event: Envelope) -> bool:
        """If so, Redis has it as it was before a reroute or a merge, which it will repeat."""
        rows = [] if "replayed" in event.state else moved_rows(known, queues)
        for row in rows:
            row.lost, row.created, row.changed = STALE, self._rows.position, self._rows.position
            self._rows.keep(row)
        return bool(rows)

    def _found(self, place: dict[str, Any], event: Envelope, body: str) -> None:
        """An unfinished delivery, copied from Redis after a gap."""
        alike = self._known[event.id, event.topic]
        # One that was published again after a loss has its first time, and its new `due`.
        earlier = repeated_by(alike, event)
        again = (each for each in earlier if any(row.due == event.due for row in each.rows))
        known = self._same_publish(alike, event, body)
        known = known or (next(again, None) if self._restoring else None)
        known = known or self._rows.add_event(alike, event, body, 1, 0, newest_first=True)
        row = row_of(known, place["queue"], event)
        is_unrouted = not row and place["queue"] == UNROUTED
        if self._restoring and is_unrouted and self._has_moved_on(known, [UNROUTED], event):
            return
        if row and self._restoring and row.state not in (*UNFINISHED, "unknown"):
            row.lost, row.created = STALE, 0
        elif (
            row
            and row.lost
            and (row.state != place["state"] or _has_other_time(row, event.due, place.get("at")))
        ):
            row.lost, row.created = STALE, self._rows.position
        else:
            row = row or self._rows.add_row(known, place["queue"], event)
            if place["state"] == "dead" and row.state != "dead":
                self._rows.add_failure(row, place)
                row.changed_at = place["at"]
            row.state = place["state"]
            self._rows.store(row, event.due, event.state)
            row.next_at = place["at"] if row.state == "retrying" else None
            row.created = self._rows.position if row.lost == ABSENT else row.created
            row.lost = None
        row.changed = self._rows.position
        self._rows.keep(row)

    def _restored(self, record: str, keys: list[list[Any]]) -> None:
        """A step of a restore. It is applied before any row is loaded."""
        if record != self._record:
            self.has_missed_events = True
            return
        self._rows.unmark(keys)
        self.restored.update(
            state if state in UNFINISHED else "withdrawn"
            for *_, state, lost in keys
            if (state in UNFINISHED) == (lost == ABSENT)
        )

    def _succeeded(self, now: int, report: dict[str, Any]) -> None:
        runner, zero = runner_of(report["by"]), now - report["clock"] * 1000
        for queue, runs in report["runs"].items():
            for event_id, topic, origin, attempt, started, seconds, *result in runs:
                if match := self._known.match(event_id, topic, queue, ACTIVE, origin):
                    known, row = match
                    if row.state != "succeeded":
                        row.attempt, row.seconds, row.runner = attempt, seconds, runner
                        row.started = int(zero + started * 1000)
                        row.result = result[0] if result else None
                    self._rows.move(known, row, "succeeded", now)

    def _changed(self, change: dict[str, Any]) -> None:
        state = "cancelled" if change["state"] == "deleted" else change["state"]
        subject, stored = (change["id"], change["topic"], change["queue"]), change.get("stored", {})
        is_revived = state == "waiting" and not (change.get("crashed") or "to" in change)
        was_dead = (
            is_revived or change["state"] == "deleted" or (state == "dead" and "to" in change)
        )
        origin = envelope.origin(change["due"], stored)
        is_cancel = change["state"] == "cancelled"
        match = self._known.match(*subject, ("dead",) if was_dead else ACTIVE, origin, is_cancel)
        if not match and "to" in change:  # an old snapshot repeats a move
            match = self._known.match(*subject[:2], change.pop("to"), UNFINISHED, origin)
        elif change["queue"] != UNROUTED and (rerouted := self._known.rerouted(*subject, origin)):
            match = self._rows.route_to(rerouted, change["queue"])
        if not match:
            return
        known, row = match
        if row.lost and state != row.state and (state in UNFINISHED or row.state not in UNFINISHED):
            return
        if (
            row.lost
            and state == row.state
            and _has_other_time(row, change["due"], change.get("next_at"))
        ):
            return
        if row.lost and is_revived and change["at"] < row.changed_at:
            return  # it has died and been retried again since
        is_given_back = change.get("copied") and row.state == "cancelled"  # by a merge's rollback
        if row.state in ENDED and state != row.state and not is_given_back:
            return  # an old snapshot has brought it back
        if not row.lost or state != row.state:
            if "error" in change and state != "succeeded":
                self._rows.add_failure(row, change)
            row.next_at = change.get("next_at", row.next_at if "to" in change else None)
            if state in UNFINISHED:
                self._rows.store(row, change["due"], stored)
        if state == "succeeded" and row.state != state:
            row.attempt, row.started, row.seconds, row.runner = attempt_of(change)
            row.result = change.get("result")
        frees_id = is_cancel and row.state != state
        self._rows.move(known, row, state, change["at"])
        if frees_id and not any(each.state in ACTIVE for each in known.rows):
            self._rows.forget_id(self._known[subject[:2]], change["at"])
        if "to" in change:
            self._rows.rename(known, row, change["to"])


def _has_other_time(row: DeliveryRow, due: int, next_at: int | None) -> bool:
    """Then it has been rescheduled, or has failed again."""
    return (
        row.due != due
        if row.state == "delayed"
        else row.state == "retrying" and row.next_at != next_at
    )
