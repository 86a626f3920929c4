"""Holds the lease, reconciles, and hears its runners. It runs no user code."""

import logging
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

from ..model.errors import DispatcherError
from ..model.settings import Settings
from ..reconciler import Reconciler
from ..reconciler.sweeper import Departure, Lease
from ..record.recording import Recording
from ..store.operator import Operator
from . import liveness
from .child import KILLED, Child, ChildProcess
from .plan import SHARED, Plan, Profile
from .questions import Questions, Stacks
from .runners import Runners

log = logging.getLogger("dispatcher")

LOOK_EVERY_SECONDS = 0.1
# For the lifespan's clean-up and the interpreter's exit.
TIME_TO_EXIT_SECONDS = 10.0


class Keeper:
    """`stop` and `reload` may be called from a signal handler or another thread."""

    def __init__(
        self,
        settings: Settings,
        only: tuple[str, ...] = (),
        launch: Callable[[Plan], Child] = ChildProcess,
    ) -> None:
        self._settings = settings
        self.id = os.urandom(6).hex()
        self.description: dict[str, Any] = {
            "subscriber": self.id,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "concurrency": settings.concurrency,
            "started_at": time.time(),
        }
        self._notes: dict[str, Any] = {
            "stopping": False,
            "reloads": 0,
            "reload_error": None,
            "isolated": {},
        }
        self._is_winding_down = False
        self._runners = Runners(
            settings, only, launch, lambda: self.description | self._notes, self._on_reload
        )
        self.reconciler: Reconciler | None = None
        self.make_recording: Callable[[Settings], Recording | None] = Recording
        self.recording: Recording | None = None
        self._errands: deque[Callable[[], None]] = deque()
        self._questions = Questions()
        self._unreported: deque[dict[str, Any]] = deque(maxlen=1000)
        self.before_serving: Callable[[], None] = lambda: None
        self.outlives_failed_first_start = False
        self.grace = settings.grace  # for running handlers, once it is stopping
        self.stop_at = math.inf
        self.looked_at = monotonic()

    def stop(self) -> None:
        """Running handlers get their grace. Asked again, it stops at once."""
        now = monotonic()
        self.grace = min(self.grace, self._settings.grace) if now < self.stop_at else 0
        self.stop_at = now if now < self.stop_at else -math.inf

    def reload(self) -> None:
        self._runners.wants_reload = True

    @property
    def profile(self) -> Profile | None:
        return self._runners.profile

    @property
    def ready(self) -> bool:
        child = self._runners.serving()
        return bool(
            child and child.status.pulse().connected and self.reconciler and self.reconciler.healthy
        )

    @property
    def caught_up(self) -> bool:
        """Whether every source of events but the queues themselves is empty."""
        child = self._runners.serving()
        return bool(
            child
            and child.status.pulse().caught_up
            and self.reconciler
            and self.reconciler.caught_up
            and (not self.recording or self.recording.caught_up)
        )

    def run(self) -> None:
        """Until stopped. Raises if the first runner can't start."""
        self._runners.outlives_failed_first_start = self.outlives_failed_first_start
        try:
            while self.look():
                pass
        finally:
            for child in self._runners:
                child.kill()
            if self.reconciler:
                self.reconciler.stop()
            if self.recording:
                self.recording.stop()

    def look(self) -> bool:
        """One round. Returns False when there is nothing left to keep."""
        self.looked_at = now = monotonic()
        runners, reconciler = self._runners, self.reconciler
        while self._errands:
            self._errands.popleft()()
        if now >= self.stop_at:
            self._wind_down(now)
        for child in runners:
            self._tend(child, now)
        if reconciler:
            self._questions.answer(reconciler.maintenance)
        if now < self.stop_at:
            runners.keep_serving(now, bool(reconciler and reconciler.healthy))
            self._pass_on_news()
        elif not runners:
            return False
        pipes = [child.pipe for child in runners if not child.hung_up]
        pause = 0.005 if any(child.hung_up for child in runners) else LOOK_EVERY_SECONDS
        wait(
            pipes,
            min(pause, max(self.stop_at - monotonic(), 0.005)) if now < self.stop_at else pause,
        )
        return True

    def _wind_down(self, now: float) -> None:
        if not self._is_winding_down:
            self._is_winding_down = True
            limit = f"up to {self.grace:g} s" if self.grace < math.inf else "until their timeouts"
            log.info("Stopping. Running handlers get %s", limit)
        # So that one which is shown as stopping starts nothing more, unless a runner is stuck.
        have_heard = all(child.has_retired or not child.ready_at for child in self._runners)
        if not self._notes["stopping"] and (have_heard or now > self.stop_at + 1):
            self._note(stopping=True)
        for child in self._runners:
            if not child.store_id:
                child.retire(within=0)
            elif self.grace < math.inf:
                grace = self.grace if child.status.running() else max(self.grace, 2)
                child.retire(within=self.stop_at + grace - now)
            elif child.status.running() and not child.done:
                child.retire()
                child.kill_at = math.inf
            else:
                child.retire(within=max(self._settings.grace, 2))

    def _pass_on_news(self) -> None:
        if (reasons := self._runners.isolation.reasons) != self._notes["isolated"]:
            self._note(isolated=reasons)
        # Only a runner has the app's Sentry. In the app's own process the log line reaches it.
        while self._unreported and (child := self._runners.serving()):
            dead = self._unreported.popleft()
            if child.killable:
                child.send("report", dead)

    def _tend(self, child: Child, now: float) -> None:
        ending, runners = child.ending(), self._runners
        for kind, *details in child.messages():
            getattr(self, f"_on_{kind}")(child, *details)
        if ending:
            return self._after_end(child, ending, now)
        if child.profile and child.ready_at and not child.done:
            for name in runners.overruns[child].enforce(now):
                runners.isolation.isolate(
                    name, "it didn't stop when it was told to", child.profile.names, now
                )
            liveness.check(child, now, self._settings.max_memory)
            if (
                child.killable
                and child.plan.role == SHARED
                and not (child.needs_replacing or child.retiring)
            ):
                self._replace_if_gil_is_held(child, child.profile.names, now)
        if monotonic() >= child.kill_at and not child.killed:
            child.kill()

    def _replace_if_gil_is_held(self, child: Child, served: list[str], now: float) -> None:
        if len(served) > 1 and (name := liveness.holds_the_gil(child, now)):
            self._runners.isolation.isolate(name, "it holds the GIL", served, now)
            child.needs_replacing = True

    def _on_retired(self, child: Child) -> None:
        child.has_retired = True

    def _on_loaded(self, child: Child, profile: Profile) -> None:
        known = self.profile and self.profile.settings
        if known and (known.url, known.namespace) != (
            profile.settings.url,
            profile.settings.namespace,
        ):
            child.failure = "The Redis URL or the namespace has changed. That takes a restart."
            return child.kill()
        child.profile = profile
        if not self.reconciler:
            self._runners.profile = profile
            self.before_serving()
            self.reconciler = Reconciler(
                profile.settings,
                self.id,
                lambda reply: self._errands.append(partial(self._after_sweep, reply)),
                lambda asked: self._errands.append(
                    partial(self._questions.ask, asked, self._runners)
                ),
            )
            self.reconciler.start()
            self.recording = self.make_recording(profile.settings)
        if self.recording:
            self.recording.start()
        child.left_out = self._runners.left_out_of(child)
        child.send("go", child.left_out)

    def _on_joined(self, child: Child, store_id: str, queues: list[str]) -> None:
        assert self.reconciler and child.profile
        child.store_id, child.queues = store_id, queues
        self.reconciler.sweeper.leases[child.plan.id] = Lease(
            child.profile.settings.lease, lambda: int(child.status.pulse().accepted)
        )
        self.reconciler.sweeper.subscriber = (child.profile.app, self.id)
        self._note()

    def _on_ready(self, child: Child) -> None:
        assert self.reconciler and child.profile
        is_first = not self._runners.has_served
        self._runners.on_ready(child)
        if child.profile is self.profile:
            self.reconciler.adopt(child.profile.adoptions)
        if is_first and log.isEnabledFor(logging.INFO):
            threading.Thread(
                target=_log_loss_window, args=[child.profile.settings], daemon=True
            ).start()

    def _on_done(self, child: Child) -> None:
        child.done = child.retiring = True
        abandoned = bool(child.status.running())
        child.kill_at = monotonic() + (1.0 if abandoned else TIME_TO_EXIT_SECONDS)

    def _on_failed(self, child: Child, failure: str) -> None:
        child.failure = failure

    def _on_interrupted(
        self, child: Child, slot: int, ticket: str, stack: str, blocks: bool
    ) -> None:
        self._runners.overruns[child].acknowledge(slot, ticket, stack, blocks)

    def _on_extended(self, child: Child, slot: int, ticket: str) -> None:
        self._runners.overruns[child].note_extension(slot, ticket)

    def _on_aborting(self, child: Child, slot: int, ticket: str) -> None:
        self._runners.overruns[child].note_abort(slot, ticket)

    def _on_computing(self, child: Child, name: str, has_backlog: bool) -> None:
        runners = self._runners
        if child.killable and child.profile and not (child.plan.alone or child.retiring):
            all_ready = all(each.ready_at for each in runners)
            runners.isolation.note_computing(
                name, child.plan.role, has_backlog, child.profile.names, all_ready, monotonic()
            )

    def _on_stacks(self, child: Child, question: str, stacks: Stacks) -> None:
        self._questions.hear(question, child, stacks)

    def _on_behind(self, child: Child) -> None:
        log.error("Redis has forgotten recent writes, so some deliveries may run again")
        child.retire()

    def _on_lost(self, child: Child, store_id: str | None) -> None:
        if store_id == child.store_id and not child.killed:
            log.error("Runner %d lost its lease; its deliveries belong to others now", child.pid)
            child.retire(within=0)
            child.kill()
        elif not child.retiring:
            log.error("Redis came back empty. Declaring the handlers again")
            child.retire()

    def _on_reload(self, failure: str | None) -> None:
        self._note(reloads=self._notes["reloads"] + 1, reload_error=failure and failure[-4000:])

    def _after_sweep(self, reply: dict[str, Any]) -> None:
        for child in self._runners:
            if child.plan.id in reply["lost"]:
                self._on_lost(child, reply.get("store_id"))
            for runner_id, ticket in reply["aborts"]:
                if runner_id == child.plan.id:
                    child.send("abort", ticket)
        self._unreported += reply["dead"]
        if reply["quarantined"] and monotonic() < self.stop_at:
            self._runners.run_quarantined(reply["quarantined"])

    def _after_end(self, child: Child, ending: str, now: float) -> None:
        crashed, stopping = (
            bool(child.ready_at and not (child.done or child.killed)),
            now >= self.stop_at,
        )
        was_cut = stopping and child.killed and (child.running_at_its_end() or not child.done)
        outcomes = self._runners.overruns[child].outcomes(
            ending if crashed else None, self.grace if was_cut else None
        )
        names = [child.handler(index)[0] for index in outcomes]
        if crashed and child.profile:
            log.error(
                "Runner %d %s while running: %s", child.pid, ending, ", ".join(names) or "nothing"
            )
            is_shared = child.plan.role == SHARED and len(names) > 1
            for outcome in (each for own in outcomes.values() for each in own.values()):
                outcome["parted"] = is_shared
            # More processes are no answer to the out-of-memory killer, unless it comes again.
            at_once = is_shared and ending != KILLED
            self._runners.isolation.note_crash(names, child.profile.names, at_once, now)
        elif was_cut and names:
            log.warning(
                "The stop cut short what was running of %s. It will run again", ", ".join(names)
            )
        if child.profile and self.reconciler:
            by_queue = {child.queues[index]: each for index, each in outcomes.items()}
            self.reconciler.sweeper.depart(Departure(child.plan.id, by_queue, stopping))
            self.reconciler.sweeping.wake()
        self._runners.remove(child, ending)

    def _note(self, **fields: object) -> None:
        self._notes = self._notes | fields
        if self.reconciler:
            for child in self._runners:
                self.reconciler.sweeper.note(child.plan.id, self._notes)
            self.reconciler.sweeping.wake()


def _log_loss_window(settings: Settings) -> None:
    operator = Operator(settings)
    with suppress(DispatcherError):
        label = operator.endpoint.topology.label
        log.info("If Redis at %s crashes, it can lose %s", label, operator.server().loss_window)
    operator.close()
