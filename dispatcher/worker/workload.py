"""What a runner has in hand: its room for more, and what has ended since its last call."""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import repeat, starmap
from time import monotonic
from typing import TypeVar

from ..store.claims import Claimed, Handover, Request, Run, Want, follows_another
from .context import WorkerContext
from .handler_state import SLOW_SECONDS, HandlerState
from .measures import Measures
from .pool import Pool
from .series import Series
from .shares import Shares
from .successes import MOST_WORK_PER_CALL, Success, as_outcomes
from .threads import ThreadPool

T = TypeVar("T")
MOST_JOBS_AHEAD, MOST_TENANT_TIMES, WORK_OF_A_FAILURE = 1000, 64, 2
GIVE_BACK_SECONDS, LOOK_AT_CPU_SECONDS = 0.1, 0.004


class Workload:
    """Only whoever has the fetcher's turn uses it."""

    def __init__(self, context: WorkerContext, release: str) -> None:
        self._context, self.measures = context, Measures(release)
        self.pools: list[Pool] = []
        self._home: dict[HandlerState, Pool] = {}
        self._spare_of: dict[Pool, Pool] = {}
        # Its home, or while that is full the spare one.
        self._pool_of: dict[HandlerState, Pool] = {}
        self._shares: dict[Pool, Shares] = {}
        self.busy: set[HandlerState] = set()
        self._fed: set[Pool] = set()
        self._fed_at: dict[HandlerState, float] = {}
        self._charged_at = monotonic()

    def start(self, homes: Mapping[HandlerState, Pool], spare_of: Mapping[Pool, Pool]) -> None:
        self._home, self._pool_of, self._spare_of = dict(homes), dict(homes), dict(spare_of)
        self.pools = [*spare_of.keys(), *spare_of.values()]
        self._shares = {pool: Shares() for pool in self.pools}

    @property
    def listening_pool(self) -> Pool | None:
        """Threads if there are any, since a blocked event loop mustn't hold their jobs up."""
        return max(self._spare_of, key=lambda pool: isinstance(pool, ThreadPool), default=None)

    @property
    def in_hand(self) -> int:
        return sum(pool.in_hand for pool in self.pools)

    @property
    def is_queueing(self) -> bool:
        return any(pool.in_hand > pool.size for pool in self.pools)

    def wake_workers(self, awake: Pool | None = None) -> None:
        """A worker of `awake` is about to look for a job, and one job needs no other."""
        while self._fed:
            if (pool := self._fed.pop()) is not awake or len(pool.queue) > 1:
                pool.wake_one()

    def give_back(self, now: float, everything: bool) -> None:
        """Jobs behind slow ones go back for other subscribers."""
        for pool in self.pools:
            if not pool.queue:
                continue
            with suppress(IndexError):
                stuck = now - pool.queue[0][3] > GIVE_BACK_SECONDS and pool.in_hand > pool.size
                if not (stuck or everything):
                    continue
                for handler in self.busy:
                    if self._pool_of[handler] is pool:
                        handler.mean_seconds = max(handler.mean_seconds, SLOW_SECONDS)
                # From the back, so that what stays in hand is the oldest.
                jobs = []
                with suppress(IndexError):
                    while True:
                        jobs.append(pool.queue.pop())
                for job in reversed(jobs):
                    self._context.give_back(job)

    def collect(
        self, request: Request, runs: dict[str, list[Run]], now: float
    ) -> list[HandlerState]:
        """Fills in what has ended. Returns the handlers that it was of."""
        elapsed, self._charged_at = now - self._charged_at, now
        ended = [each for each in list(self.busy) if self._collect(each, request, runs, elapsed)]
        outcomes, work = self._context.outcomes, 0
        while outcomes:
            work += outcomes[0].get("work", WORK_OF_A_FAILURE)
            if work > MOST_WORK_PER_CALL and request.outcomes:
                break
            request.outcomes.append(outcome := outcomes.popleft())
            if "began" in outcome:
                outcome["ago"] = int((now - outcome.pop("began")) * 1000)
        return ended

    def collect_progress(self, request: Request) -> None:
        progressed = self._context.progressed
        while progressed:
            (queue, ticket), event = progressed.popitem()
            reported = {
                name: event._state[name]
                for name in event._state.keys() & {"progress", "checkpoint"}
            }
            request.progress.append(reported | {"queue": queue, "ticket": ticket.decode()})

    def _collect(
        self, handler: HandlerState, request: Request, runs: dict[str, list[Run]], elapsed: float
    ) -> bool:
        # A slot appends its run last, so every run counted here has its outcome in place.
        ended = _take_all(handler.runs)
        if succeeded := _take_all(handler.succeeded):
            for each in _followers_in(succeeded) if handler.has_follower else ():
                succeeded.remove(each)
                handler.successes.append(Success(*each))
            if succeeded:
                request.succeeded[handler.queue] = [each[0].decode() for each in succeeded]
                runs[handler.queue] = [each[1] for each in succeeded]
        work = 0.0
        if successes := _take_all(handler.successes):
            outcomes = list(as_outcomes(handler.queue, successes))
            self._context.outcomes.extend(outcomes)
            work = sum(each["work"] for each in outcomes)
        is_slow = handler.mean_seconds >= SLOW_SECONDS
        if is_slow:  # as they run, since they may never end
            handler.time_used += handler.time_cost * handler.in_hand * elapsed
        if not ended:
            return False
        handler.most_per_call = int(MOST_WORK_PER_CALL * len(ended) / max(work, 0.001))
        while handler.claims:
            self.measures.add_waits(handler.queue, *handler.claims.pop())
        handler.in_hand -= len(ended)
        self._pool_of[handler].in_hand -= len(ended)
        if not handler.in_hand:
            self.busy.discard(handler)
            handler.has_follower = False
        if times := ended if min(ended) >= 0 else [seconds for seconds in ended if seconds >= 0]:
            handler.time_used += 0 if is_slow else handler.time_cost * sum(times)
            if handler.tenant_runs:
                request.tenant_times += _tenant_times(handler)
            if len(times) == len(ended):
                handler.learn(times)
            self.measures.add_runs(handler.queue, times)
        return True

    def wants(
        self, due: Collection[HandlerState], now: float, horizon: float, most_jobs: int
    ) -> tuple[list[Want], list[HandlerState]]:
        """What there is room for, and the handlers to look at again in a moment."""
        wants, computing = [], [each for each in due if self._is_computing(each, now)]
        free = [each for each in due if each not in computing] if computing else due
        for home, spare in self._spare_of.items():
            asking = [each for each in free if self._home[each] is home]
            for handler in asking:
                self._pool_of[handler] = self._pool_of[handler] if handler.in_hand else home
            wants += self._wants_of(home, asking, horizon, most_jobs)
            if not self.busy:
                continue
            # Handlers that fill every slot mustn't shut out one that has none.
            if spare.size and self._room_in(home, horizon) < 1:
                served = {want.queue for want in wants}
                for handler in asking:
                    if not (handler.in_hand or handler.queue in served):
                        self._pool_of[handler] = spare
            wants += self._wants_of(spare, asking, horizon, most_jobs, most_slots=1)
        return wants, computing

    def _room_in(self, pool: Pool, horizon: float) -> float:
        return pool.size - sum(
            h.in_hand * h.weight(horizon) for h in self.busy if self._pool_of[h] is pool
        )

    def _wants_of(
        self,
        pool: Pool,
        due: list[HandlerState],
        horizon: float,
        most_jobs: int,
        most_slots: int = 0,
    ) -> list[Want]:
        """`most_slots` limits each handler."""
        asking = [
            each
            for each in due
            if self._pool_of[each] is pool and not (most_slots and each.in_hand >= most_slots)
        ]
        if not asking:
            return []
        room = min(self._room_in(pool, horizon), most_slots * len(asking) or pool.size)
        most_jobs, wants = min(most_jobs, pool.size + MOST_JOBS_AHEAD - pool.in_hand), []
        for handler, jobs, slots in self._shares[pool].share_out(asking, room, most_jobs, horizon):
            # Or workers would stand idle through the calls that settle them.
            jobs = min(jobs, max(handler.most_per_call, slots, 1))
            if handler.may_compute:  # it doubles for as long as its jobs are seen to wait
                jobs, slots = (min(each, max(handler.in_hand, 1)) for each in (jobs, slots))
            wants.append(
                Want(
                    handler.queue, jobs, slots, handler.declared.batch_size or False, _cost(handler)
                )
            )
        return wants

    def next_look(self, handler: HandlerState, now: float) -> float:
        """Each look takes the GIL from a handler that computes, so they grow rarer."""
        return now + min(max((now - self._fed_at[handler]) / 2, LOOK_AT_CPU_SECONDS), 0.1)

    def _is_computing(self, handler: HandlerState, now: float) -> bool:
        """More of it would slow what is running, and an idle subscriber could have had it."""
        if not (handler.may_compute and handler.in_hand):
            return False
        pool = self._pool_of[handler]
        if now - self._fed_at[handler] < LOOK_AT_CPU_SECONDS or pool.queue:
            return True
        slots = sorted(
            (s for s, job in pool.running() if job[0] is handler), key=lambda s: -s.started
        )
        return any(map(pool.is_computing, slots[:4]))

    def go_on_with(self, series: Series) -> None:
        pool = self._pool_of[series.handler]
        series.handler.has_follower = True
        pool.queue.append(series.go_on())
        self._fed.add(pool)

    def end(self, series: Series, request: Request, runs: dict[str, list[Run]]) -> None:
        """Accounts for those before the one that it has reached."""
        handler, ran = series.handler, len(series.runs)
        request.series, handler.series_length = (handler.queue, series.reached), ran + 1
        if ran:
            runs[handler.queue], times = series.runs, [run[5] for run in series.runs]
            handler.claims.append((series.now_ms, series.tickets[1 : ran + 1]))
            handler.time_used += handler.time_cost * sum(times)
            self.measures.add_runs(handler.queue, times)

    def take_handover(self, handler: HandlerState, handover: Handover, since: float) -> None:
        pool = self._pool_of[handler] = self._home[handler]
        handler.most_attempts = handover.most_attempts
        self._count_in(handler, 1, [handover.ticket], handover.now_ms)
        pool.add(((handler, handover.ticket, handover.entry, since),))
        pool.wake_one()

    def take(self, handler: HandlerState, claimed: Claimed, since: float, now_ms: int) -> None:
        """`since` is when the jobs began to grow stale."""
        pool, tickets, entries = self._pool_of[handler], claimed.tickets, claimed.entries
        handler.most_attempts = claimed.most_attempts
        self._count_in(handler, 1 if handler.batched else len(tickets), tickets, now_ms)
        self._fed.add(pool)
        if handler.batched:
            pool.add([(handler, tickets[0], list(zip(tickets, entries, strict=True)), since)])
        else:
            pool.add(zip(repeat(handler), tickets, entries, repeat(since), strict=False))

    def _count_in(
        self, handler: HandlerState, jobs: int, tickets: list[bytes], now_ms: int
    ) -> None:
        self._fed_at[handler] = now = monotonic()
        if not self.busy:
            self._charged_at = now
        handler.in_hand += jobs
        self._pool_of[handler].in_hand += jobs
        self.busy.add(handler)
        handler.claims.append((now_ms, tickets))


def _take_all(items: deque[T]) -> list[T]:
    """Those that are there now. Other threads may be adding more."""
    return list(starmap(items.popleft, repeat((), len(items)))) if items else []


def _followers_in(succeeded: list[tuple[bytes, Run]]) -> list[tuple[bytes, Run]]:
    return [each for each in succeeded if follows_another(each[0])]


def _cost(handler: HandlerState) -> float:
    return (handler.usual_seconds or SLOW_SECONDS) * 1000


def _tenant_times(handler: HandlerState) -> list[tuple[str, str, int, float, float]]:
    """Of many tenants, those that took longest."""
    totals: dict[str, list[float]] = {}
    for tenant, seconds in _take_all(handler.tenant_runs):
        totals.setdefault(tenant, []).append(seconds)
    longest = sorted(((sum(runs), len(runs), t) for t, runs in totals.items()), reverse=True)
    return [
        (handler.queue, t, n, s * 1000, _cost(handler)) for s, n, t in longest[:MOST_TENANT_TIMES]
    ]
