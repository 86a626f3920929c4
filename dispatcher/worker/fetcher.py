"""Keeps a runner's pools fed: one call at a time settles what has ended and claims more."""

import logging
import math
import threading
from collections.abc import Callable, Collection
from time import monotonic
from typing import Any

from ..connection.subscription import Subscription
from ..model.errors import DispatcherError
from ..periodic import Sleep
from ..store.claims import (
    Claimed,
    Claims,
    Handover,
    LeaseLost,
    Outcome,
    Reply,
    Request,
    Run,
    follows_another,
)
from ..store.namespace import Namespace
from .agenda import Agenda
from .context import WorkerContext
from .handler_state import HandlerState
from .offer import START_WITHIN_SECONDS, Offer
from .pool import Pool
from .series import Series, followers_wanted
from .shared_status import SharedStatus
from .successes import MOST_WORK_PER_CALL
from .unsettled import Unsettled
from .workload import GIVE_BACK_SECONDS, Workload

log = logging.getLogger("dispatcher")

# A runner that is ending waits this long for Redis to take what it has refused.
LONGEST_REFUSAL_SECONDS = 60.0
MOST_JOBS_PER_CALL = 500
NO_SERIES_SECONDS = 5.0  # after one met an error
IDLE_SECONDS, PROGRESS_EVERY_SECONDS = 5.0, 0.1


class Fetcher:
    """`tell` carries "lost" and "behind" to the runner, from any thread."""

    def __init__(
        self,
        endpoint: Namespace,
        runner_id: str,
        alone: bool,
        by: dict[str, Any],
        status: SharedStatus,
        tell: Callable[..., None],
    ) -> None:
        self._runner_id, self._alone, self._tell = runner_id, alone, tell
        self._lease_ms = round(endpoint.settings.lease * 1000)
        self.claims, self._sleep = Claims(endpoint, by), Sleep()
        self.wake = self._sleep.wake
        self.context = WorkerContext(
            status, self.wake, self._go_on_here, self._step_here, endpoint.settings.lease / 3
        )
        self.workload = Workload(self.context, endpoint.settings.release or "")
        self._unsettled = Unsettled()
        self._of_queue: dict[str, HandlerState] = {}
        self._agenda, self._offer = Agenda(), Offer(status)
        self.has_backlog = self._agenda.has_backlog
        self._series: Series | None = None
        self._calls = 0
        self._round_trip = 0.001
        # A call whose reply never came is sent again, unchanged.
        self._pending: tuple[Request, dict[str, list[Run]]] | None = None
        self._turn = threading.Lock()
        self._wakes_at = self._progress_at = self._series_from = 0.0
        self._needs_sweep = self._settling = self._lost = self._closed = False
        self._got_any = False  # in the last reply
        self._is_measuring = False  # the call in hand has measures, which a stop waits a second for
        self._stopped_at = math.inf
        self.claiming = True
        self.turned_at = monotonic()
        self._error: Exception | None = None
        self._endpoint = endpoint
        self._subscription = Subscription(
            endpoint, self._on_wake_up, self._sweep_soon, sharded=[endpoint.channel("wake")]
        )
        self._handovers: Subscription | None = None

    def start(self, handlers: Collection[HandlerState]) -> None:
        self._of_queue = {handler.queue: handler for handler in handlers}
        if self._alone:
            self._agenda.due_at = dict.fromkeys(self._agenda.serving.values(), 0.0)
        elif pool := self.workload.listening_pool:
            self._handovers = Subscription(
                self._endpoint,
                self._on_handover,
                self._sweep_soon,
                sharded=[self._endpoint.channel("runner", self._runner_id)],
                lend=pool.begin_listening(),
            )
            self._handovers.start()
        self._subscription.start()
        threading.Thread(target=self._run, name="dispatcher-fetcher", daemon=True).start()

    def serve(self, handlers: Collection[HandlerState]) -> None:
        """From now on it claims for these only."""
        self._agenda.serve(handlers)
        if self._of_queue:
            self._sweep_soon()

    def stop_starting(self) -> None:
        self.claiming, self._stopped_at = False, min(self._stopped_at, monotonic())
        if not self._lost:
            self.context.stale_seconds = -1.0
        self.wake()

    def close(self) -> None:
        self._closed = True
        self._subscription.close()
        if self._handovers:
            self._handovers.close()
        self.wake()

    @property
    def connected(self) -> bool:
        return self._subscription.healthy and not self._error

    @property
    def has_more(self) -> bool:
        return bool(self._agenda.due_at)

    def unsettled(self) -> int:
        """Jobs in hand, plus one while Redis has yet to confirm what has ended."""
        unconfirmed = self.context.outcomes or self.context.progressed or self._settling
        stopping_for = monotonic() - self._stopped_at
        refused = self._unsettled and stopping_for < LONGEST_REFUSAL_SECONDS
        unsent = (self.workload.measures.unsent or self._is_measuring) and 0 <= stopping_for < 1
        return self.workload.in_hand + (not self._lost and bool(unconfirmed or refused or unsent))

    def _sweep_soon(self, channel: str = "") -> None:
        self._needs_sweep = True
        self.wake()

    def _on_wake_up(self, channel: str, message: bytes) -> None:
        queues = message.decode(errors="replace").split()
        if f"!{self._runner_id}" in queues:
            return self._sweep_soon()  # the next call confirms the loss
        woken = [handler for queue in queues if (handler := self._agenda.serving.get(queue))]
        if not woken or self._alone:
            return
        self._agenda.woken.extend(woken)
        if self.workload.busy:
            return self.wake()
        self._step_here()

    def _go_on_here(self) -> bool:
        if not (self._series and self._turn.acquire(blocking=False)):
            return False
        try:
            return self._go_on_with_series()
        finally:
            self._turn.release()

    def _undisturbed_series(self) -> Series | None:
        """The one in hand, while it has time left and there is nothing else to say."""
        context, series = self.context, self._series
        has_news = self._agenda.woken or self._needs_sweep or context.outcomes or context.progressed
        return None if has_news or not (series and self.claiming) or series.is_overdue() else series

    def _awaits_series(self) -> bool:
        """If so, a call would only cut it short."""
        series = self._undisturbed_series()
        return bool(series and not series.handler.runs and self._pause())

    def _go_on_with_series(self) -> bool:
        if not ((series := self._undisturbed_series()) and series.can_go_on()):
            return False
        try:
            if not self.claims.confirm(self._runner_id, series.handler.queue, series.reached + 1):
                return False
        except Exception:  # as from a full Redis; a usual call works there, or says what is wrong
            self._series_from = monotonic() + NO_SERIES_SECONDS
            return False
        self.workload.go_on_with(series)
        return True

    def _step_here(self, awake: Pool | None = None) -> None:
        """A thread that would only wait for the fetcher makes the call, to save switching."""
        if self._pending or self._error or not self._turn.acquire(blocking=False):
            return self.wake()
        try:
            self._step()
            self.workload.wake_workers(awake)
            context = self.context
            if (
                self._agenda.woken
                or self._pending
                or self._offer.messages
                or context.outcomes
                or any(at <= self.turned_at for at in self._agenda.due_at.values())
                or monotonic() + self._pause() < self._wakes_at
            ):
                self.wake()
        finally:
            self._turn.release()

    def _on_handover(self, channel: str, message: bytes) -> None:
        if self._pending or not self._turn.acquire(False):
            self._offer.messages.append(message)
            return self.wake()
        try:
            self._accept_handover(message)
        finally:
            self._turn.release()

    def _accept_handover(self, message: bytes) -> None:
        """Redis takes back any that is refused, at the next call."""
        handler = self._agenda.serving.get((handover := Handover(message)).queue)
        if handler and self.claiming and (sent_at := self._offer.accept(handover)) is not None:
            since = sent_at + min(START_WITHIN_SECONDS - self.context.stale_seconds, 0)
            self.workload.take_handover(handler, handover, since)
        elif handover.call == self._calls:
            self._sweep_soon()

    def _run(self) -> None:
        while not self._closed:
            with self._turn:
                self._go_on_with_series()
                while not self._awaits_series() and self._step() and not self._closed:
                    pass
                self.workload.wake_workers()
                pause = 0.1 if self._error else self._pause()
                self._wakes_at = monotonic() + pause
            self._sleep.for_at_most(pause)
        self.claims.close()

    def _pause(self) -> float:
        now = monotonic()
        # What is due already waits for a free slot, and that wakes the fetcher.
        coming = [at for at in self._agenda.due_at.values() if at > self.turned_at]
        if self.context.progressed:
            coming.append(self._progress_at)
        if self._unsettled:
            coming.append(self._unsettled.again_at)
        if self.workload.measures.unsent and not self._lost:
            coming.append(self.workload.measures.need_a_call_at(bool(self.workload.busy)))
        is_queueing = self._series or self.workload.is_queueing
        longest = GIVE_BACK_SECONDS / 5 if is_queueing else IDLE_SECONDS
        return max(min([*coming, now + longest]) - now, 0)

    def _step(self) -> bool:
        """One call, if there is anything to say. Returns whether it went through."""
        self.turned_at = now = monotonic()
        sweeping = self._needs_sweep and not self._pending
        try:
            if sweeping:
                self.workload.wake_workers()
                self._sweep()
            self._pending = pending = self._pending or self._next_request(
                now, even_if_empty=sweeping
            )
            if not pending:
                self.workload.wake_workers()
                return False
            # A worker that took the GIL before the call was sent would leave Redis idle.
            reply = self.claims.settle_and_claim(*pending, self.workload.wake_workers)
        except LeaseLost as lost:
            self._lost, self.claiming, self._pending = True, False, None
            self._tell("lost", lost.store_id)
            return True
        except Exception as error:
            self.workload.wake_workers()
            if not self._error and not self._closed:
                unexpected = not isinstance(error, DispatcherError)
                log.warning("Claiming is held up: %s", error, exc_info=unexpected)
            self._error, self._needs_sweep = error, True
            return False
        self._round_trip += (min(monotonic() - now, 0.02) - self._round_trip) / 8
        self._accept(pending[0], reply, now)
        self._pending = self._error = None
        self._settling = self._is_measuring = False
        return True

    def _sweep(self) -> None:
        self._needs_sweep = False
        # If the subscription went silent, so has the idle connection, and finding out is slow.
        self.claims.close()
        for queue, seconds in self.claims.due().items():
            if (handler := self._agenda.serving.get(queue)) and not self._alone:
                self._agenda.expect(handler, seconds, monotonic())

    def _next_request(
        self, now: float, even_if_empty: bool
    ) -> tuple[Request, dict[str, list[Run]]] | None:
        if self._handovers and self._offer.is_standing:  # or a wake-up could overtake one
            self._handovers.read_now()
        while self._offer.messages:
            self._accept_handover(self._offer.messages.popleft())
        request = Request(self._runner_id, self._calls + 1, self._lease_ms, self._alone)
        workload, outcomes, runs = self.workload, self.context.outcomes, dict[str, list[Run]]()
        self._settling = bool(workload.busy or outcomes or self.context.progressed)
        if not self._lost:
            workload.give_back(now, everything=not self.claiming)
        # Settling may free a slot or a key, and asking now saves waiting for the wake-up.
        ended = workload.collect(request, runs, now)
        if not self._offer.was_taken_up or any(each.is_limited for each in ended):
            self._agenda.woken.extend(ended)
        # A checkpoint must be stored before the failure that follows it.
        if self.context.progressed and (request.outcomes or now >= self._progress_at):
            workload.collect_progress(request)
            self._progress_at = now + PROGRESS_EVERY_SECONDS
        if self._unsettled:
            self._unsettled.add_to(request, now)
        self._agenda.note_wake_ups()
        # A crash repeats what has ended and waits for a later call, so that stays small.
        if self.claiming and sum(map(_least_work_in, list(outcomes))) <= MOST_WORK_PER_CALL:
            self._ask_for_more(request, now)
        self._settling = bool(request.succeeded or request.outcomes or request.progress)
        is_idle = self.claiming and not (self._alone or workload.busy or outcomes)
        renews = is_idle and self._offer.needs_renewing(now)
        is_overdue = self._series and self._series.is_overdue()
        has_news = self._settling or request.wants or is_overdue
        if workload.measures.unsent and self._measures_are_due(request, bool(has_news), now):
            self._is_measuring = has_news = True
            request.measures = workload.measures.take(now)
        if self._lost or not (has_news or even_if_empty or renews):
            return None
        if series := self._series:
            self._series = None
            workload.end(series, request, runs)
        if is_idle and len(request.wants) == 1 and now > self._series_from:
            request.wants[0].followers = followers_wanted(self._of_queue[request.wants[0].queue])
        self._calls, request.offers = request.call, is_idle
        self._offer.add_to(request, self._agenda.serving, self._of_queue)
        return request, runs

    def _measures_are_due(self, request: Request, has_news: bool, now: float) -> bool:
        """While more work keeps coming, they go with a call now and then."""
        measures, is_busy = self.workload.measures, bool(self.workload.busy)
        if has_news:
            more_may_come = self._offer.was_taken_up or (self._got_any and request.wants)
            return not (more_may_come and measures.may_wait(now))
        return now >= measures.need_a_call_at(is_busy) or not self.claiming

    def _ask_for_more(self, request: Request, now: float) -> None:
        due = self._agenda.due(now)
        if self._unsettled:
            due = [each for each in due if each.queue not in self._unsettled]
        if self.context.outcomes:  # a batch can't be made smaller
            due = [each for each in due if not each.batched]
        if self._alone:  # one delivery at a time
            due = [] if self.workload.busy else due[:1]
        if due:
            # While outcomes wait for the next call, it takes no more than it settles.
            most = _deliveries_in(request.outcomes) if self.context.outcomes else MOST_JOBS_PER_CALL
            horizon = 0.005 + 2 * self._round_trip
            request.wants, computing = self.workload.wants(due, now, horizon, most)
            for handler in computing:
                self._agenda.due_at[handler] = self.workload.next_look(handler, now)
            for want in request.wants if self._alone else ():
                want.most = want.slots = 1

    def _accept(self, request: Request, reply: Reply, asked_at: float) -> None:
        now, self._got_any = monotonic(), False
        # After a freeze, a reply may have waited in its socket for longer than the lease.
        since = asked_at if now - asked_at > self.context.stale_seconds else now
        for want, claimed in zip(request.wants, reply.claimed, strict=True):
            handler = self._of_queue[want.queue]
            handler.last_call = request.call
            self._agenda.note_claim(handler, want, claimed, now)
            if claimed.tickets:
                if follows_another(claimed.tickets[-1]):
                    self._series = Series(handler, request.call, claimed, since, reply.now_ms)
                    claimed = Claimed(*claimed[:2], claimed.tickets[:1], claimed.entries[:1])
                self.workload.take(handler, claimed, since, reply.now_ms)
                self._got_any = True
        if request.offers and not self._got_any:
            self._offer.stands(request.call, asked_at, reply.now_ms)
        if reply.errors:
            self._unsettled.keep(request, reply.errors, now)
        if reply.forgot:
            self._tell("behind")


def _deliveries_in(outcomes: list[Outcome]) -> int:
    return sum(len(each["tickets"]) if "tickets" in each else 1 for each in outcomes)


def _least_work_in(outcome: Outcome) -> float:
    return float(min(outcome.get("work", 1), _deliveries_in([outcome])))
