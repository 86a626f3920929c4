"""The fetcher's sleep between calls."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic

LOOK_EVERY_SECONDS = 0.005


class Sleep:
    """Waking a thread delays a handler's start. So in a flow of quick jobs it sleeps lightly, and
    looks for itself whether it is needed."""

    def __init__(self) -> None:
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self.light_until = 0.0
        self.is_light = False

    def wake(self) -> None:
        if self._wake_ups.empty():
            self._wake_ups.put(None)

    def until(self, moment: float, is_needed: Callable[[], bool]) -> None:
        """It also ends as it ceases to be light."""
        while (now := monotonic()) < moment:
            # In this order, so that whoever needs it is either seen here or sees that it won't be.
            was_light, self.is_light = self.is_light, now < self.light_until
            if is_needed() or (was_light and not self.is_light):
                return
            with suppress(Empty):
                longest = LOOK_EVERY_SECONDS if self.is_light else inf
                return self._wake_ups.get(timeout=min(moment - now, longest))
