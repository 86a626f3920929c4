"""Asking the record. The commands, the dashboard and `app.events` all ask through `Record`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import datetime
from itertools import chain, islice
from typing import Any, Self, Unpack

import orjson
import sqlalchemy as sql
from sqlalchemy import Row

from ..model import envelope
from ..model.errors import ConfigError, DispatcherError, suggestion
from ..model.settings import Settings
from ..model.units import Duration
from ..store.operator import UNROUTED, Operator
from . import schema, trimming
from .database import Database, RecordUnavailable, in_chunks, read_fact
from .filters import Filters
from .schema import ACTIVE, PER_MILLISECOND, deliveries, events, failures
from .selection import Selection, milliseconds
from .settings import place_of
from .views import Attempt, ErrorGroup, Mark, RecordedDelivery, RecordedEvent, moment

MOST_TRACED, MOST_RUNNING = 10_000, 5_000
# After a loss, its producer would resend an event that was forgotten sooner.
KEPT_BY_PRODUCERS_SECONDS = 2.0
ROWS_COME_WITHIN_SECONDS = 10.0
NOT_YET_SEARCHABLE = (
    "The record has saved a burst of events that can't be searched yet. "
    "A running subscriber, or `dispatcher drain`, makes them so."
)
When = datetime | Duration | str
Running = set[tuple[str, str | None, str]]  # handler, topic, id


class NoRecord(ConfigError):
    """This host has no record to read. The message says why, and where one is."""


class Record:
    """Safe to share between threads. Raises `NoRecord`, and `RecordUnavailable` from any call."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.database = settings, Database(settings)
        if not (self.database.exists() and self._has_begun()):
            self.close()
            raise NoRecord(self._why_absent())

    def _has_begun(self) -> bool:
        with self.database.transaction() as connection:
            return read_fact(connection, "names") is not None

    def _why_absent(self) -> str:
        if not self.database.options.enabled:
            return "The record is turned off, by enabled = false in [record]."
        return self.kept_elsewhere() or (
            f"There is no record at {self.database.label} yet, or this user can't read it. "
            "`subscribe`, `up` and `drain` keep one."
        )

    def kept_elsewhere(self) -> str | None:
        """Says so if another record is being kept, and this one isn't."""
        with closing(Operator(self.settings, deadline=1.0)) as operator, suppress(DispatcherError):
            recorders = operator.journal().recorders
            latest = recorders[0].silent_seconds if recorders else 0
            places = [each.place for each in recorders if each.silent_seconds < latest + 150]
            if places and place_of(self.settings) not in places:
                return (
                    f"The record is being kept at {places[0]}. Ask there, or share one between "
                    "hosts by setting url in [record] to a PostgreSQL database."
                )
        return None

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(
        self, *, oldest_first: bool = False, **filters: Unpack[Filters]
    ) -> Iterator[RecordedEvent]:
        """Newest first, as they are found."""
        return islice(chain.from_iterable(self.pages(filters, oldest_first)), filters.get("limit"))

    def pages(
        self, filters: Filters, oldest_first: bool = False, words: str = ""
    ) -> Iterator[list[RecordedEvent]]:
        """What each short step finds, even if that is nothing. `limit` bounds only a step."""
        selection, state = self.select(filters, words=words), filters.get("state")
        selection.limit = None
        pages = map(self._describe, selection.pages(self.database, oldest_first))
        if state not in (*ACTIVE, "running"):
            return pages
        names = self.names()
        own = {names.get(queue, queue) for queue in selection.queues}

        def is_in_state(event: RecordedEvent) -> bool:
            """Only Redis knows which are running."""
            handlers = {each.handler for each in event.deliveries if each.state == state}
            return bool(handlers & own if own else handlers)

        return (list(filter(is_in_state, page)) for page in pages)

    def trace(self, event_id: str | None = None, *, key: str | None = None) -> list[RecordedEvent]:
        """Those events, all that they caused and, for an id, its causes. Oldest first."""
        if (event_id is None) == (key is None):
            raise ConfigError("Trace either an id or a key.")
        found: dict[int, Row[Any]] = {}

        def add(column: sql.Column[str], values: set[str]) -> list[Row[Any]]:
            new = []
            for chunk in in_chunks(values):
                query = sql.select(events).where(column.in_(chunk)).order_by(events.c.number.desc())
                with self.database.transaction() as connection:
                    rows = connection.execute(query.limit(MOST_TRACED - len(found))).all()
                new += [row for row in rows if found.setdefault(row.number, row) is row]
            return new

        subject = {schema.storable(str(key if event_id is None else event_id))}
        roots = add(events.c.key if event_id is None else events.c.id, subject)
        effects = roots = roots or ([] if event_id is None else add(events.c.group_id, subject))
        while effects:
            causes = {each for row in effects for each in (row.id, row.group_id) if each}
            effects = add(events.c.cause, causes)
        while event_id is not None and roots:
            roots = add(events.c.id, {row.cause for row in roots if row.cause})
        return self._describe([found[number] for number in sorted(found)])

    def count(self, **filters: Unpack[Filters]) -> int:
        return self.count_selected(self.select(filters))

    def count_selected(self, selection: Selection) -> int:
        matching = sql.select(events.c.number).where(*selection.where()).limit(selection.limit)
        with self.database.transaction() as connection:
            return (
                connection.scalar(sql.select(sql.func.count()).select_from(matching.subquery()))
                or 0
            )

    def counts(self, step_seconds: float, **filters: Unpack[Filters]) -> dict[datetime, int]:
        """Events published in each step, by its start, oldest first. Empty steps are left out."""
        step = max(int(step_seconds * 1000), 1)
        index = (events.c.number // (step * PER_MILLISECOND)).label("step")
        query = sql.select(index, sql.func.count()).where(*self.select(filters).where())
        with self.database.transaction() as connection:
            rows = connection.execute(query.group_by("step").order_by("step"))
            return {moment(number * step): count for number, count in rows}

    def errors(
        self, handler: str | None = None, *, since: When | None = None, limit: int = 50
    ) -> list[ErrorGroup]:
        """Failed attempts, grouped. The largest group is first."""
        alike = (failures.c.queue, failures.c.kind, failures.c.place)
        attempts, at = sql.func.count(), failures.c.at
        figures = (attempts, sql.func.count(failures.c.event.distinct()))
        query = sql.select(*alike, *figures, sql.func.min(at), sql.func.max(at)).group_by(*alike)
        if handler is not None:
            query = query.where(failures.c.queue.in_(self.queues_of(handler)))
        if since is not None:
            query = query.where(at >= milliseconds(since, "since"))
        examples = sql.select(failures.c.error, failures.c.traceback, events.c.id).join_from(
            failures, events, failures.c.event == events.c.number
        )
        names, found = self.names(), []
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(attempts.desc()).limit(limit)).all()
            for queue, kind, place, tries, distinct, first, last in rows:
                same = (
                    column == value
                    for column, value in zip(alike, (queue, kind, place), strict=True)
                )
                if latest := connection.execute(examples.where(at == last, *same)).first():
                    name, times = names.get(queue, queue), (moment(first), moment(last))
                    found.append(ErrorGroup(name, kind, place, tries, distinct, *times, *latest))
        return found

    def emissions(self, **filters: Unpack[Filters]) -> set[tuple[str, str, frozenset[str]]]:
        """Of the matching events that have a cause: its topic, their topic, and who may have
        emitted them. An event is emitted in the step that stores its handler's outcome.
        """
        causes = events.alias()
        then = sql.select(sql.func.aggregate_strings(deliveries.c.queue, "\n")).where(
            deliveries.c.event == causes.c.number,
            deliveries.c.changed_at == events.c.number // PER_MILLISECOND,
        )
        query = sql.select(causes.c.topic, events.c.topic, then.scalar_subquery()).distinct()
        query = query.where(causes.c.id == events.c.cause, *self.select(filters).where())
        names = self.names()
        with self.database.transaction() as connection:
            return {
                (cause, topic, frozenset(names.get(q, q) for q in (queues or "").splitlines()))
                for cause, topic, queues in connection.execute(query)
            }

    def marks(self, since: When | None = None) -> list[Mark]:
        """Gaps, losses and restores, oldest first."""
        start = 0 if since is None else milliseconds(since, "since")
        query = sql.select(schema.marks).where(schema.marks.c.at >= start)
        with self.database.transaction() as connection:
            return [
                Mark(row.kind, moment(row.at), row.since and moment(row.since), row.text)
                for row in connection.execute(query.order_by(schema.marks.c.at))
            ]

    def forget(self, **filters: Unpack[Filters]) -> Iterator[int]:
        """Erases the matching events that are finished. Yields how many, step by step."""
        if all(value is None for name, value in filters.items() if name != "limit"):
            raise ConfigError("Say which events to forget, with a filter such as a key.")
        self.await_rows()
        return self._erase(self.select(filters))

    def pending_positions(self) -> list[int]:
        """Of what is saved, but is yet to be found by any question. See `pending`."""
        with self.database.transaction() as connection:
            return sorted(connection.scalars(sql.select(schema.pending.c.position)))

    def await_rows(self) -> None:
        """Until all that is saved by now can be found, for as long as a recorder is at it."""
        awaited, moved_at = set(self.pending_positions()), time.monotonic()
        while awaited:
            if time.monotonic() - moved_at > ROWS_COME_WITHIN_SECONDS:
                raise RecordUnavailable(f"{NOT_YET_SEARCHABLE} Nothing was changed.")
            time.sleep(0.05)
            if (left := awaited.intersection(self.pending_positions())) != awaited:
                awaited, moved_at = left, time.monotonic()

    def _erase(self, selection: Selection) -> Iterator[int]:
        try:
            for page in filter(None, selection.pages(self.database, oldest_first=True)):
                age = time.time() - page[-1].number / PER_MILLISECOND / 1000
                time.sleep(min(max(KEPT_BY_PRODUCERS_SECONDS - age, 0), KEPT_BY_PRODUCERS_SECONDS))
                with self.database.transaction() as connection:
                    among = events.c.number.in_([row.number for row in page])
                    erased = trimming.erase(connection, among)
                yield erased
        finally:
            self.database.erase_remnants()

    def select(
        self, filters: Mapping[str, Any], queues: Sequence[str] = (), words: str = ""
    ) -> Selection:
        if filters.get("handler") is not None:
            queues = self.queues_of(filters["handler"])
        running = self._running(queues or self.names()) if filters.get("state") == "running" else ()
        return Selection(filters, queues, [event_id for _, _, event_id in running], words)

    def names(self) -> dict[str, str]:
        """Each queue's current name. Retired ones stay."""
        with self.database.transaction() as connection:
            return read_fact(connection, "names") or {}

    def queues_of(self, handler: str) -> list[str]:
        """As elsewhere, a handler's name may be given without its app's."""
        names = {UNROUTED: UNROUTED} | self.names()
        exact = [queue for queue, name in names.items() if handler in (name, queue)]
        short = [queue for queue, name in names.items() if name.endswith(f".{handler}")]
        if not exact and len(meant := {names[queue] for queue in short}) != 1:
            advice = suggestion(handler, meant or names.values())
            raise ConfigError(f"The record has no one handler called {handler[:80]!r}. {advice}")
        return exact or short

    def _running(self, queues: Any) -> Running:
        """Claims aren't journaled. Without Redis, what is running shows as waiting."""
        names = self.names()
        running: Running = set()
        with closing(Operator(self.settings, deadline=1.0)) as operator, suppress(DispatcherError):
            for handler in operator.status({names.get(queue, queue) for queue in queues}).handlers:
                held = operator.deliveries(handler.name, "running") if handler.running else ()
                running |= {(handler.name, one.topic, one.id) for one in islice(held, MOST_RUNNING)}
        return running

    def _describe(self, page: Sequence[Row[Any]]) -> list[RecordedEvent]:
        if not page:
            return []
        rows: dict[int, list[Row[Any]]] = defaultdict(list)
        failed: dict[tuple[int, str, int], list[Attempt]] = defaultdict(list)
        with self.database.transaction() as connection:
            for numbers in in_chunks(event.number for event in page):
                query = sql.select(deliveries).where(deliveries.c.event.in_(numbers))
                for row in connection.execute(query.order_by("event", "replay", "queue")):
                    rows[row.event].append(row)
                query = sql.select(failures).where(failures.c.event.in_(numbers))
                for row in connection.execute(query.order_by("at", "attempt")):
                    outcome = "crashed" if row.crashed else "failed"
                    attempt = _attempt(row, outcome, row.at, row.error, row.traceback, row.place)
                    failed[row.event, row.queue, row.replay].append(attempt)
        names = self.names()
        active = {row.queue for each in rows.values() for row in each if row.state in ACTIVE}
        running = self._running(active) if active else set()

        def delivery(event: Row[Any], row: Row[Any]) -> RecordedDelivery:
            name = names.get(row.queue, row.queue)
            is_running = row.state in ACTIVE and (name, event.topic, event.id) in running
            return _delivery(row, name, is_running, failed[row.event, row.queue, row.replay])

        return [_event(each, [delivery(each, row) for row in rows[each.number]]) for each in page]


def _event(row: Row[Any], its_deliveries: list[RecordedDelivery]) -> RecordedEvent:
    read = envelope.read(envelope.entry(0, {}, row.body.encode()))
    assert read, "only readable events are recorded"
    return RecordedEvent(
        id=read.id,
        topic=read.topic,
        key=read.key,
        tenant=row.tenant,
        data=read.data,
        headers=read.headers,
        published_at=moment(row.number // PER_MILLISECOND),
        caused_by=row.cause,
        deliveries=its_deliveries,
        group=row.group_id,
        data_omitted=bool(row.omitted),
        number=row.number,
    )


def _delivery(row: Row[Any], name: str, running: bool, failed: list[Attempt]) -> RecordedDelivery:
    state = "running" if running else row.state
    if state == "delayed" and row.due <= time.time() * 1000:
        state = "waiting"
    next_at = {"delayed": row.due, "retrying": row.next_at}.get(state)
    success = [_attempt(row, "succeeded", row.changed_at)] if state == "succeeded" else []
    return RecordedDelivery(
        handler=name,
        state=state,
        attempts=failed + success,
        changed_at=moment(row.changed_at),
        next_at=moment(next_at) if next_at else None,
        replayed_at=moment(row.replay) if row.replay > 0 else None,
        result=orjson.loads(row.result) if row.result else None,
    )


def _attempt(row: Row[Any], outcome: Any, ended: int, *error: str | None) -> Attempt:
    subscriber, host, pid, release = orjson.loads(row.runner) if row.runner else [None] * 4
    started = moment(row.started or ended)
    return Attempt(
        row.attempt, outcome, started, row.seconds, subscriber, host, pid, release, *error
    )
