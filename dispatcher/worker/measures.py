"""Waits and run times, for the history. They go to Redis a few times a second."""

from collections import defaultdict
from collections.abc import Sequence

from ..store import history
from ..store.claims import due_ms

EVERY_SECONDS = 0.1
# For a call of their own. It is longer, so that a flow of events never needs one.
WHEN_IDLE_SECONDS, WHEN_BUSY_SECONDS = 0.2, 5.0


class Measures:
    def __init__(self, release: str) -> None:
        self._release = release
        self.unsent = defaultdict[str, dict[str, int]](dict)  # by queue
        self._sent_at = 0.0

    def add_waits(self, queue: str, claimed_at_ms: int, tickets: Sequence[bytes]) -> None:
        for at, stands_for in history.sampled(tickets):
            waited = (claimed_at_ms - due_ms(tickets[at])) / 1000
            history.add_time(self.unsent[queue], "wait", waited, stands_for)

    def add_runs(self, queue: str, seconds: list[float]) -> None:
        history.add_runs(self.unsent[queue], self._release, seconds)

    def may_wait(self, now: float) -> bool:
        """For a later call, if one is likely."""
        return now < self._sent_at + EVERY_SECONDS

    def need_a_call_at(self, is_busy: bool) -> float:
        return self._sent_at + (WHEN_BUSY_SECONDS if is_busy else WHEN_IDLE_SECONDS)

    def take(self, now: float) -> dict[str, dict[str, int]]:
        taken, self.unsent, self._sent_at = self.unsent, defaultdict(dict), now
        return dict(taken)
