"""A handler as one runner serves it."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from inspect import iscoroutine
from typing import Any

from ..model.event import Context
from ..model.handler import Handler
from ..model.typed import converter_for
from ..store.claims import Run
from .successes import Success

Middlewares = Sequence[Callable[[Any], AbstractContextManager[None]]]
# Beyond this, nothing is claimed ahead of a free slot.
SLOW_SECONDS = 0.05
# A run that is shorter than this can't keep a core from its neighbours.
LEAST_COMPUTING_SECONDS = 0.01


class HandlerState:
    def __init__(
        self,
        index: int,
        declared: Handler,
        context: Context,
        middlewares: Middlewares,
        await_on_loop: Callable[[Any], Any],
    ) -> None:
        self.index, self.declared, self.context = index, declared, context
        self.name, self.batched = declared.name, bool(declared.batch_size)
        self.queue = declared.name  # until the store says
        self.most_attempts: int = declared.declaration["attempts"]
        self.is_limited = any(map(declared.declaration.get, ("ordered", "max_running")))
        self.convert = converter_for(declared.function)
        self.await_on_loop = await_on_loop
        self.call = self._wrapped(middlewares) if middlewares else declared.function

        # Slots append to these, and the fetcher takes from them.
        self.succeeded: deque[tuple[bytes, Run]] = deque()  # they need nothing but letting go
        self.successes: deque[Success] = deque()  # these need more
        self.runs: deque[float] = deque()  # seconds; negative for a job that never started
        self.tenant_runs: deque[tuple[str, float]] = deque()

        # The fetcher's own.
        self.in_hand = 0
        self.most_per_call = sys.maxsize  # that one call can settle, to judge by its last jobs
        self.series_length = 1  # how many its last series ran
        self.has_follower = False  # of a series, among those in hand
        self.claims: list[tuple[int, list[bytes]]] = []  # when, and tickets whose waits to measure
        self.mean_seconds = SLOW_SECONDS  # no more than twice that
        self.usual_seconds: float | None = None
        self.time_used, self.time_cost, self.last_call = 0.0, 1.0, 0  # see `shares`
        # While it may be CPU-bound, it gets more work only when what it has is waiting.
        self.may_compute = True

    def weight(self, horizon: float) -> float:
        """The share of a slot that one job takes, so that quick ones are claimed by the hundred."""
        mean = self.mean_seconds
        return 1.0 if mean >= SLOW_SECONDS else mean / (mean + horizon)

    def learn(self, runs: Sequence[float]) -> None:
        mean = max(sum(runs) / len(runs), 1e-6)
        # Slower is believed at once. Quicker takes a few rounds, or a large sample.
        first = self.usual_seconds is None
        trust = 1.0 if mean > self.mean_seconds or len(runs) >= 8 else 0.5
        self.mean_seconds += (min(mean, 2 * SLOW_SECONDS) - self.mean_seconds) * trust
        self.usual_seconds = mean if first else ((self.usual_seconds or 0) * 3 + mean) / 4
        if self.usual_seconds < LEAST_COMPUTING_SECONDS:
            self.may_compute = False

    def _wrapped(self, middlewares: Middlewares) -> Callable[[Any], Any]:
        function = self.declared.function

        def entered(argument: object) -> ExitStack:
            with ExitStack() as stack:
                for middleware in middlewares:
                    stack.enter_context(middleware(argument))
                return stack.pop_all()

        def call(argument: object) -> Any:
            with entered(argument):
                result = function(argument)
                return self.await_on_loop(result) if iscoroutine(result) else result

        async def acall(argument: object) -> Any:
            with entered(argument):
                return await function(argument)

        return acall if self.declared.is_async else call
