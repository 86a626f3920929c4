"""What was published, beside what the handlers say they did."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..supervision.tail import Tail


class Entry(NamedTuple):
    at: float
    subscriber_pid: int


@dataclass(frozen=True)
class Tally:
    published: int
    handled: int
    lost: int
    repeated: int  # runs beyond an event's first, whether or not that one finished


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file, self._tail = file, Tail(())
        self.published: dict[str, float] = {}
        self._entries: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))

    def entries(self, what: str, event_id: str) -> list[Entry]:
        self._read()
        return self._entries[what][event_id]

    def _read(self) -> None:
        for line in self._tail.lines(self._file):
            what, event_id, at, pid = line.split()
            self._entries[what][event_id].append(Entry(float(at), int(pid)))

    def published_between(self, start: float, end: float) -> list[str]:
        return [event_id for event_id, at in self.published.copy().items() if start <= at <= end]

    def waits(self, event_ids: list[str]) -> list[float] | None:
        """Seconds from each one's publish to its handling, once all have been handled."""
        self._read()
        handled = self._entries["handled"]
        if not all(handled[each] for each in event_ids):
            return None
        return [handled[each][0].at - self.published[each] for each in event_ids]

    def tally(self) -> Tally:
        self._read()
        started, handled = self._entries["started"], self._entries["handled"]
        done = sum(bool(handled[each]) for each in self.published)
        return Tally(
            published=len(self.published),
            handled=done,
            lost=len(self.published) - done,
            repeated=sum(max(len(started[e]), len(handled[e]), 1) - 1 for e in self.published),
        )
