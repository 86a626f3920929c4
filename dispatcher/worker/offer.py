"""An idle runner's side of `store/lua/parts/delivery/handover.lua`."""

from collections import deque
from collections.abc import Mapping

from ..store.claims import Handover, Request
from .handler_state import HandlerState

# Redis lets an offer stand for twice as long, and takes a hand-over back when it is twice as old.
RENEW_AFTER_SECONDS, FRESH_SECONDS = 30.0, 1.0
CLOSE_TOGETHER_SECONDS = 0.05


class Offer:
    """Only whoever has the fetcher's turn uses it, but any thread may add to `messages`."""

    def __init__(self) -> None:
        self.messages: deque[bytes] = deque()
        self.accepted = 0  # the call whose offer was last taken up
        self.is_unconfirmed = False
        self._accepted_at = 0.0
        self._call = 0  # that made the one which stands
        self._made_at = self._redis_clock = 0.0
        self._announced: Mapping[str, HandlerState] | None = None

    def stands(self, call: int, asked_at: float, now_ms: int) -> None:
        """Redis's clock read `now_ms` no earlier than `asked_at`."""
        self._call, self._made_at, self._redis_clock = call, asked_at, now_ms / 1000 - asked_at

    @property
    def is_standing(self) -> bool:
        return bool(self._call)

    def needs_renewing(self, now: float) -> bool:
        return self.is_standing and now - self._made_at > RENEW_AFTER_SECONDS

    def answer(self) -> tuple[Handover, float] | None:
        """The next message, and when it was sent at the earliest, if it is for the offer that
        stands. Redis takes back any other at the next call."""
        handover = Handover.read(self.messages.popleft())
        if not self._call or handover.call != self._call:
            return None
        self._call = 0
        return handover, handover.now_ms / 1000 - self._redis_clock

    def accept(self, handover: Handover, now: float) -> bool:
        """Returns whether it came close behind the last."""
        self.accepted, self.is_unconfirmed = handover.call, True
        before, self._accepted_at = self._accepted_at, now
        return now - before < CLOSE_TOGETHER_SECONDS

    def add_to(
        self,
        request: Request,
        serving: Mapping[str, HandlerState],
        known: Mapping[str, HandlerState],
    ) -> None:
        """Each call ends the offer that stands, and confirms what was accepted."""
        request.accepted, self._call, self.is_unconfirmed = self.accepted, 0, False
        if request.offers and self._announced is not serving:
            self._announced = serving
            request.serves = {
                queue: (handler.declared.batch_size or 0) if queue in serving else -1
                for queue, handler in known.items()
            }
