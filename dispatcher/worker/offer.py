"""An idle runner's side of `store/lua/parts/delivery/handover.lua`."""

from collections import deque
from collections.abc import Mapping
from time import monotonic

from ..store.claims import Handover, Request
from .handler_state import HandlerState
from .shared_status import ACCEPTED, SharedStatus

RENEW_AFTER_SECONDS = 30.0  # Redis lets an offer stand for twice as long
# The oldest hand-over that is taken, and that is started. Soon after, a keeper may give it back.
TAKE_WITHIN_SECONDS, START_WITHIN_SECONDS = 1.0, 1.5


class Offer:
    """Only whoever has the fetcher's turn uses it, but any thread may add to `messages`."""

    def __init__(self, status: SharedStatus) -> None:
        self._numbers = status.numbers
        self.messages: deque[bytes] = deque()
        self.was_taken_up = False  # since the last call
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

    def accept(self, handover: Handover) -> float | None:
        """Returns when it was sent at the earliest, unless it is too old or isn't for the offer
        that stands. The keeper sees that it was taken before the job can start."""
        if handover.call != self._call:
            return None
        self._call, sent_at = 0, handover.now_ms / 1000 - self._redis_clock
        if monotonic() - sent_at > TAKE_WITHIN_SECONDS:
            return None
        self._numbers[ACCEPTED], self.was_taken_up = handover.call, True
        return sent_at

    def add_to(
        self,
        request: Request,
        serving: Mapping[str, HandlerState],
        known: Mapping[str, HandlerState],
    ) -> None:
        """Each call ends the offer that stands, and confirms what was accepted."""
        request.accepted, self._call, self.was_taken_up = int(self._numbers[ACCEPTED]), 0, False
        if request.offers and self._announced is not serving:
            self._announced = serving
            request.serves = {
                queue: (handler.declared.batch_size or 0) if queue in serving else -1
                for queue, handler in known.items()
            }
