"""Giving recorded events to one handler again, no faster than it takes them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import orjson
import sqlalchemy as sql
from sqlalchemy import Row

from ..connection.background import await_future, in_thread
from ..connection.endpoint import Argument
from ..model.errors import ConfigError, Full
from ..model.ids import Sender
from ..model.settings import Settings
from ..store.journal import Journal
from ..store.operator import Operator
from .record import Record
from .schema import ACTIVE, PER_MILLISECOND, deliveries, events
from .selection import matching

LOOK_EVERY_SECONDS = 0.01
# A live event waits behind about this much replayed work at most.
AHEAD_SECONDS = 0.1
MOST_AT_ONCE, MOST_BYTES = 1000, 2**20
# The rest of `maxmemory` is left to live events.
MOST_MEMORY_USED = 0.7


class Replay:
    """`state` and `error` refer to this handler's own deliveries. Later events aren't included."""

    def __init__(self, record: Record, handler: str, filters: Mapping[str, Any]) -> None:
        self._record = record
        record.await_rows()
        with closing(Operator(record.settings)) as operator:
            self.handler = operator.resolve(handler)
            status = operator.status([self.handler])
        with closing(Journal(record.settings)) as journal:
            self._queue = journal.queue_of(self.handler)
        self._began = int(status.now * 1000)
        own = any(filters.get(name) is not None for name in ("state", "error"))
        self._selection = selection = record.select(filters, [self._queue] if own else [])
        selection.last = min(selection.last, (self._began + 1) * PER_MILLISECOND - 1)
        its = (deliveries.c.event == events.c.number, deliveries.c.queue == self._queue)
        topics = (matching(pattern) for each in status.handlers for pattern in each.topics)
        selection.conditions += [
            sql.or_(*topics, sql.exists().where(*its).correlate(events)),
            ~sql.exists().where(*its, deliveries.c.state.in_(ACTIVE)).correlate(events),
            events.c.omitted.is_(None),
        ]
        self._origins: dict[tuple[str, str], int] = {}
        self.sent = 0
        self.last_sent: int | None = None  # its number, from which `after=` carries on

    def count(self) -> int:
        return self._record.count_selected(self._selection)

    def run(self) -> Iterator[int]:
        """Yields the count so far, also while it waits. It is safe to stop at any yield."""
        rows = chain.from_iterable(self._selection.pages(self._record.database, oldest_first=True))
        settings, sender, row = self._record.settings, Sender(), next(rows, None)
        with closing(Operator(settings)) as operator, closing(Journal(settings)) as journal:
            at_once, sent_at = 1, time.monotonic()
            while row:
                if (room := self._room(operator, at_once)) == 0:
                    time.sleep(LOOK_EVERY_SECONDS)
                else:
                    is_quick = time.monotonic() - sent_at < AHEAD_SECONDS
                    at_once = min(at_once * 2, MOST_AT_ONCE) if is_quick else max(at_once // 2, 1)
                    step: list[Row[Any]] = []
                    size = 0
                    while row and len(step) < room and size < MOST_BYTES:
                        step.append(row)
                        size, row = size + len(row.body), next(rows, None)
                    sent_at = time.monotonic()
                    self._send(journal, sender, step)
                yield self.sent

    def _room(self, operator: Operator, at_once: int) -> int:
        """A handler that isn't running gets everything that fits, since no wait would help."""
        handlers, server = operator.status([self.handler]).handlers, operator.server()
        is_served = any(each.subscribers and not each.paused for each in handlers)
        if server.max_memory and (server.used_memory or 0) > server.max_memory * MOST_MEMORY_USED:
            if is_served:
                return 0
            raise Full(
                f"Redis is over {MOST_MEMORY_USED:.0%} full, and nothing runs {self.handler}. "
                f"The replay stopped after {self.sent:,} events."
            )
        if not is_served:
            return MOST_AT_ONCE
        (handler,) = handlers
        # Those behind a key count only while the key moves.
        still = handler.paused_waiting + (0 if handler.running else handler.behind_keys)
        return at_once if handler.waiting - still <= at_once // 2 else 0

    def _send(self, journal: Journal, sender: Sender, rows: Sequence[Row[Any]]) -> None:
        arguments: list[Argument] = []
        for row in rows:
            # The record tells the uses of an id apart by origin, and two can share a millisecond.
            published, name = row.number // PER_MILLISECOND, (row.id, row.topic)
            self._origins[name] = max(published + self._began, self._origins.get(name, 0) + 1)
            state = {"published": published, "replayed": self._origins[name] - published}
            state |= {
                name: row._mapping[name] for name in ("tenant", "cause") if row._mapping[name]
            }
            arguments += orjson.dumps(state), row.body
        passed = published + self._began
        self._origins = {name: at for name, at in self._origins.items() if at >= passed}
        sender.next_id("replay")
        if not journal.call("replay", self._queue, sender.name, sender.stamp, *arguments):
            raise ConfigError(f"{self.handler} was retired or merged during the replay.")
        self.sent, self.last_sent = self.sent + len(rows), rows[-1].number


def replay(
    settings: Settings,
    handler: str,
    filters: Mapping[str, Any],
    is_stopped: Callable[[], bool] = lambda: False,
) -> int:
    with Record(settings) as record:
        job = Replay(record, handler, filters)
        for _ in job.run():
            if is_stopped():
                break
        return job.sent


async def areplay(settings: Settings, handler: str, filters: Mapping[str, Any]) -> int:
    """Cancelling it stops the replay."""
    stopping = threading.Event()
    running = in_thread(lambda: replay(settings, handler, filters, stopping.is_set))
    try:
        await await_future(running)
    finally:
        stopping.set()
    return running.result()
