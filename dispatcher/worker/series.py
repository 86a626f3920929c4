"""A runner's side of `store/lua/parts/delivery/series.lua`."""

from time import monotonic

from ..store.claims import Claimed, Run, series_place
from .handler_state import HandlerState

# Then a usual call looks at timers, priorities and other keys.
SERIES_SECONDS = 0.02
MOST_FOLLOWERS = 350


class Series:
    """Only whoever has the fetcher's turn uses it."""

    def __init__(
        self, handler: HandlerState, call: int, claimed: Claimed, since: float, now_ms: int
    ) -> None:
        self.handler, self.since, self.now_ms = handler, since, now_ms
        self.tickets, self.entries = claimed.tickets, claimed.entries
        self.reached = series_place(call, 1)
        self.runs: list[Run] = []  # of those before the one that it has reached

    def is_overdue(self) -> bool:
        return monotonic() > self.since + SERIES_SECONDS

    def can_go_on(self) -> bool:
        """Whether the one in hand has succeeded, and needs nothing more said of it."""
        handler = self.handler
        if len(self.runs) + 1 == len(self.tickets):
            return False
        if handler.runs and handler.successes:
            return not handler.successes[0].has_news
        return bool(handler.runs and handler.succeeded)

    def go_on(self) -> tuple[HandlerState, bytes, bytes, float]:
        """Returns the next job."""
        handler = self.handler
        run = handler.succeeded.pop()[1] if handler.succeeded else handler.successes.pop().run
        self.runs.append(run)
        handler.runs.pop()
        self.reached += 1
        return handler, self.tickets[len(self.runs)], self.entries[len(self.runs)], self.since


def followers_wanted(handler: HandlerState) -> int:
    """What its last series suggests, and no more than it has time for."""
    fitting = int(SERIES_SECONDS / 2 / handler.mean_seconds)
    return 0 if handler.batched else min(2 * handler.series_length - 1, fitting, MOST_FOLLOWERS)
