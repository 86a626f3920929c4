"""The rows that one transaction adds or changes."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

import orjson
import sqlalchemy as sql
from sqlalchemy import Connection

from ..model.envelope import Envelope
from ..store.operator import UNROUTED
from . import schema
from .database import Database
from .known_events import KnownEvent, free_replay
from .numbering import Numbering
from .schema import (
    ABSENT,
    ACTIVE,
    DELIVERY_BYTES,
    EVENT_BYTES,
    PER_MILLISECOND,
    UNFINISHED,
    DeliveryRow,
    deliveries,
    events,
    failures,
    storable,
)
from .trimming import add_to_size

GROUP_OUTCOMES = {
    "succeeded": "succeeded",
    "dead": "dead",
    "expired": "expired",
    "cancelled": "expired",
}
# What a restore needs of a finished delivery's state. The rest may be users' data.
KEPT_AT_THE_END = ("tracked", "unique", "was_unique", "merged")
_UNMARK = (
    sql.update(deliveries)
    .where(
        *(
            deliveries.c[name] == sql.bindparam(f"its_{name}")
            for name in ("event", "queue", "replay")
        )
    )
    .values(
        created=sql.case(
            (deliveries.c.lost == sql.literal_column(str(ABSENT)), sql.bindparam("now")),
            else_=deliveries.c.created,
        ),
        changed=sql.bindparam("at"),
        lost=sql.null(),
    )
)
_FORGET_ID = (
    sql.update(events)
    .where(events.c.number == sql.bindparam("its_number"))
    .values(dedupe_until=sql.bindparam("at"))
)
as_tuple = attrgetter(*(each.name for each in fields(DeliveryRow)))


class Rows:
    """`position` is that of the journal's record which is being applied."""

    def __init__(
        self, database: Database, connection: Connection, numbering: Numbering, restoring: bool
    ) -> None:
        self._database, self._connection = database, connection
        self._numbering, self._restoring = numbering, restoring
        self._events: list[tuple[Any, ...]] = []
        self._rows: dict[DeliveryRow, None] = {}
        self._failures: list[tuple[Any, ...]] = []
        self._forgotten: list[tuple[int, int]] = []
        self._groups: dict[str, tuple[Any, ...]] = {}
        self._size = self.position = self.now = 0

    def save(self) -> None:
        insert, connection = self._database.insert, self._connection
        insert(connection, events, self._events)
        if self._forgotten:
            self._database.run_many(connection, _FORGET_ID, self._forgotten)
        insert(connection, deliveries, list(map(as_tuple, self._rows)), replace=True)
        insert(connection, failures, self._failures)
        insert(connection, schema.groups, list(self._groups.values()), replace=True)
        add_to_size(connection, self._size)

    def keep(self, row: DeliveryRow) -> None:
        self._rows[row] = None

    def unmark(self, keys: list[list[Any]]) -> None:
        """At once: they are no longer lost."""
        at = self.position
        rows = [(at, at, event, queue, replay) for event, queue, replay, _, _ in keys]
        self._database.run_many(self._connection, _UNMARK, rows)

    def numbers_with(self, event_id: str, body: str) -> set[int]:
        query = sql.select(events.c.number).where(events.c.id == event_id, events.c.body == body)
        unsaved = (number for number, *_, its_body in self._events if its_body == body)
        return {*self._connection.scalars(query), *unsaved}

    def add_event(
        self,
        alike: list[KnownEvent],
        event: Envelope,
        body: str,
        copies: int,
        dedupe_for: int,
        newest_first: bool = False,
    ) -> KnownEvent:
        state, published = event.state, event.published
        number = self._numbering.next(published, newest_first)
        tenant, cause, group = _labels(state) if state else (None, None, None)
        size = EVENT_BYTES + len(body.encode()) + 2 * len(event.id) + DELIVERY_BYTES * copies
        until = published + dedupe_for if dedupe_for else None
        self._size += size
        self._events.append(
            (
                number,
                event.id,
                event.topic,
                event.key,
                tenant,
                cause,
                group,
                until,
                size,
                None,
                body,
            )
        )
        known = KnownEvent(number, group is not None, until)
        alike.append(known)
        return known

    def add_row(self, known: KnownEvent, queue: str, event: Envelope) -> DeliveryRow:
        state, at = event.state, self.position
        replay = int(state.get("replayed", 0))
        since = replay or known.number // PER_MILLISECOND
        name = "delayed" if event.due > since and not replay else "waiting"
        if state.get("merged", queue) != queue:  # that queue's own delivery may be found later
            replay = free_replay(known, queue, replay or -1)
        row = DeliveryRow(known.number, queue, replay, name, event.due, _json(state), at, at, since)
        known.rows.append(row)
        self._rows[row] = None
        return row

    def forget_id(self, alike: list[KnownEvent], at: int) -> None:
        """A cancel frees the id, whichever use Redis remembered it for."""
        for known in alike:
            if (known.dedupe_until or 0) > at:
                known.dedupe_until = at
                self._forgotten.append((at, known.number))

    def move(self, known: KnownEvent, row: DeliveryRow, state: str, at: int) -> None:
        if state != row.state or state in ACTIVE:
            row.changed_at = at
        if known.grouped and not row.counted and row.replay <= 0:
            row.counted = GROUP_OUTCOMES.get(state)
        if row.stored and state not in UNFINISHED:
            stored = orjson.loads(row.stored)
            row.due = stored.get("published", row.due)  # so it is restored before its id's next use
            row.stored = _json({name: stored[name] for name in KEPT_AT_THE_END if name in stored})
        row.state, row.changed, row.lost = state, self.position, None
        self._rows[row] = None

    def route_to(self, known: KnownEvent, queue: str) -> tuple[KnownEvent, DeliveryRow]:
        """An event that had no handler gains a delivery for each that it now has."""
        row = next((each for each in known.rows if each.queue == UNROUTED), known.rows[0])
        if row.queue == UNROUTED:
            self.rename(known, row, queue)
            return known, row
        # A snapshot that has the event as unrouted makes this delivery too.
        times = row.created, self.position, self.now
        row = DeliveryRow(known.number, queue, 0, "waiting", row.due, row.stored, *times)
        known.rows.append(row)
        return known, row

    def rename(self, known: KnownEvent, row: DeliveryRow, queue: str) -> None:
        def its(table: sql.Table) -> list[sql.ColumnElement[bool]]:
            return [table.c[name] == getattr(row, name) for name in ("event", "queue", "replay")]

        replay = free_replay(known, queue, row.replay)
        self._connection.execute(sql.delete(deliveries).where(*its(deliveries)))
        if row.queue != UNROUTED:
            moving = sql.update(failures).where(*its(failures))
            self._connection.execute(moving.values(queue=queue, replay=replay))
        row.queue, row.replay = queue, replay

    def add_failure(self, row: DeliveryRow, change: dict[str, Any]) -> None:
        error, traceback, place = (
            storable(change[name]) if change.get(name) else None
            for name in ("error", "traceback", "place")
        )
        size = schema.FAILURE_BYTES + len(error or "") + len(traceback or "")
        self._size += size
        kind, crashed = (error or "").partition(":")[0][:100], bool(change.get("crashed"))
        about = (row.event, row.queue, row.replay, change["at"], crashed, kind, place, size)
        self._failures.append((*about, *attempt_of(change), error or "", traceback))

    def keep_group(self, group: dict[str, Any]) -> None:
        name = storable(group["id"])
        if self._restoring:
            recorded = sql.select(schema.groups.c.fields).where(schema.groups.c.id == name)
            before = orjson.loads(self._connection.scalar(recorded) or "{}")
            group = max(
                group,
                before,
                key=lambda each: (
                    int(each.get("count", -1)),
                    len(each.keys() & {"sealed", "ended"}),
                ),
            )
        is_open = "summary" in group and "ended" not in group
        self._groups[name] = (name, _json(group), is_open, self.position, self.now)

    def store(self, row: DeliveryRow, due: int, state: dict[str, Any]) -> None:
        if state.get("lane"):  # rows are restored by `due`, and this one comes first of its key
            state = {"published": due} | state
            due = state["published"] - 1
        # Its death released its key, which a snapshot may still have as held.
        before = orjson.loads(row.stored or "{}")
        held = [before["unique"], self.position] if "unique" in before else before.get("was_unique")
        if held and "unique" not in state:
            state = state | {"was_unique": held}
        row.due, row.stored = due, _json(state)


def _labels(state: dict[str, Any]) -> list[str | None]:
    names = ("tenant", "cause", "group")
    return [storable(str(state[name])) if name in state else None for name in names]


def attempt_of(change: dict[str, Any]) -> tuple[int | None, int | None, float | None, str | None]:
    started, by = change.get("started"), change.get("by")
    return (
        change.get("attempt"),
        started and int(started),
        change.get("seconds"),
        by and runner_of(by),
    )


def runner_of(by: dict[str, Any]) -> str:
    return orjson.dumps(
        [by.get(name) for name in ("subscriber", "host", "pid", "release")]
    ).decode()


def _json(value: object) -> str | None:
    return orjson.dumps(value).decode() if value else None
