"""Which of a runner's handlers have work in Redis, and from when."""

from collections import deque
from collections.abc import Collection, Mapping
from math import inf
from time import monotonic

from ..store.claims import Claimed, Want
from .handler_state import HandlerState


class Agenda:
    """Only whoever has the fetcher's turn changes it, but any thread may add to `woken`."""

    def __init__(self) -> None:
        self.serving: Mapping[str, HandlerState] = {}  # by queue; replaced, never changed
        self.woken: deque[HandlerState] = deque()
        self.due_at: dict[HandlerState, float] = {}

    def serve(self, handlers: Collection[HandlerState]) -> None:
        self.serving = {handler.queue: handler for handler in handlers}

    def has_backlog(self, handler: HandlerState) -> bool:
        return self.due_at.get(handler, inf) <= monotonic() + 0.1

    def expect(self, handler: HandlerState, in_seconds: float, now: float) -> None:
        self.due_at[handler] = now + in_seconds if in_seconds else 0.0

    def note_wake_ups(self) -> None:
        while self.woken:
            self.due_at[self.woken.popleft()] = 0.0

    def note_claim(self, handler: HandlerState, want: Want, claimed: Claimed, now: float) -> None:
        if claimed.more_in_seconds is None:
            self.due_at.pop(handler, None)
        else:
            # A limited handler needs a whole slot, which may be a moment coming.
            least = 0.0 if want.slots or claimed.tickets else 0.005
            self.expect(handler, max(claimed.more_in_seconds, least), now)

    def due(self, now: float) -> list[HandlerState]:
        """It forgets those among them that are no longer served."""
        due = [handler for handler, at in self.due_at.items() if at <= now]
        for handler in [each for each in due if each.queue not in self.serving]:
            del self.due_at[handler]
            due.remove(handler)
        return due
