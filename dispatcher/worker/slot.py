"""One attempt, from the stored entry to its outcome. Threads and tasks share all but the call."""

import os
from collections.abc import Sequence
from inspect import isasyncgen, isawaitable, iscoroutine, isgenerator
from time import monotonic
from typing import Any, TypeAlias, cast

from orjson import Fragment, loads

from ..model.current import ATTEMPT
from ..model.envelope import SETTLED_WITHOUT_LUA, origin
from ..model.errors import TaskFailed
from ..model.event import Event
from ..model.status import RESULT_NOT_KEPT
from ..model.steering import Reject
from ..model.task_signature import Misfit
from ..store.claims import Outcome, needs_its_entry
from . import outcomes, reporting
from .context import Job, WorkerContext
from .handler_state import HandlerState
from .shared_status import WORK, SharedStatus
from .successes import success

Events: TypeAlias = Sequence[tuple[bytes, Event | None]]
# Results that certainly leave nothing to run.
PLAIN_RESULTS = frozenset((type(None), bool, int, float, str, list, dict, Fragment))
NEVER_AWAITED = "The handler returned something that nothing awaits. Await it in an `async def`."
NEVER_ITERATED = (
    "The handler returned a generator, whose body never ran. Use event.emit, not yield."
)


class Stale(Exception):
    """The job goes back unstarted."""


class NothingToRun(Exception):
    """Every entry of the batch has its outcome already."""


class Slot:
    def __init__(self, number: int, context: WorkerContext) -> None:
        self.number, self._context = number, context
        self._memory, self._numbers = context.status.memory, context.status.numbers
        self._offset = SharedStatus.offset(number)
        self._time_at = self._offset // 8
        self.variables = context.variables.copy()
        self.variables.run(ATTEMPT.set, self)
        self.job: Job | None = None
        self.argument: Any = None
        self.started = 0.0
        self.sentry_scope: Any = None
        self._batch: list[tuple[bytes, Event]] = []
        self._converting: Event | None = None  # so that the log can name one that was invalid
        self.interrupted = False
        self.stopped_at: str | None = None  # its stack, once the job has been told to stop
        self.aborted: Job | None = None  # an operator, and not the timeout, stops this one
        self.abandoned = False  # it wouldn't stop, so the runner won't wait for it

    def begin(self, job: Job) -> Any:
        """Returns the handler's argument."""
        handler, ticket, entry, asked_at = job
        self.started = started = monotonic()
        if started - asked_at > self._context.stale_seconds:
            raise Stale
        self.job = job
        WORK.pack_into(self._memory, self._offset, started, handler.index, ticket)
        self.argument = argument = (
            self._read_batch(handler, entry)
            if handler.batched
            else self._read(handler, ticket, entry)
        )
        return argument

    @property
    def timed_from(self) -> float:
        """Its start, unless it has been given time back."""
        return self._numbers[self._time_at]

    def time_from(self, job: Job, moment: float) -> None:
        if self.job is job:
            self._numbers[self._time_at] = moment

    def _read(self, handler: HandlerState, ticket: bytes, entry: bytes) -> Event:
        try:
            event: Event = Event(loads(entry), handler.context, ticket)
            if type(event._due) is not int or (event._state and type(event._state) is not dict):
                raise ValueError
        except (ValueError, TypeError):
            raise outcomes.Unreadable("the stored entry isn't an event") from None
        if handler.convert:
            self._converting = event
            event.data = handler.convert(event.data)
            self._converting = None
        return event

    def _read_batch(self, handler: HandlerState, entries: list[tuple[bytes, bytes]]) -> list[Event]:
        self._batch = []
        for ticket, entry in entries:
            try:
                self._batch.append((ticket, self._read(handler, ticket, entry)))
            except Exception as error:
                self._fail(handler, [(ticket, None)], outcomes.failed(error, 1), error)
        if not self._batch:
            raise NothingToRun
        return [event for _, event in self._batch]

    def end(self, job: Job, argument: Any, result: object, error: BaseException | None) -> None:
        if self.interrupted and os.getpid() != self._context.pid:
            # A handler's forked child has come back here, and mustn't go on to other jobs.
            code = error.code if isinstance(error, SystemExit) else error
            os._exit(code if isinstance(code, int) else code is not None)
        self._numbers[self._time_at], self.argument = 0.0, None
        handler, started = job[0], self.started
        seconds = monotonic() - started
        if (
            error is None
            and type(result) in PLAIN_RESULTS
            and not (self.interrupted or handler.batched)
        ):
            if argument.emitted or argument._state:
                self._succeed(handler, job[1], argument, result, seconds)
                _close(handler, argument, seconds)
            else:
                run = (argument.id, argument.topic, argument._due, 1, started, seconds)
                handler.succeeded.append((job[1], run))
                argument.emitted = None
        elif isinstance(error, Stale):
            return self._context.give_back(job)
        else:
            events, self._batch = self._batch if handler.batched else [(job[1], argument)], []
            try:
                self._conclude(job, events, result, error, seconds)
            except Exception as trouble:  # an exception that can't even be described
                outcome = outcomes.failure(type(error or trouble).__name__)
                for ticket, _ in events:
                    self._context.add_outcome(handler, ticket, outcome)
        handler.runs.append(seconds)

    def _conclude(
        self, job: Job, events: Events, result: Any, error: BaseException | None, seconds: float
    ) -> None:
        handler, stack, aborted = job[0], self.stopped_at, self.aborted is job
        self.interrupted, self.stopped_at, self.aborted, self.abandoned = False, None, None, False
        if error is None and type(result) not in PLAIN_RESULTS:
            error = _left_to_run(result)
        if stack is not None and aborted:
            for ticket, _ in events:
                self._context.add_outcome(handler, ticket, {"kind": "returned"})
        elif stack is not None:
            # Even if it returned: it may have swallowed the interruption and skipped its work.
            outcome = outcomes.timed_out(handler.declared.timeout, stack, len(events))
            timeout = TimeoutError(outcome["error"]).with_traceback(
                error.__traceback__ if error else None
            )
            self._fail(handler, events, outcome, timeout)
        elif error is not None:
            retry_on = None if self._converting else handler.declared.retry_on  # it never ran
            outcome = outcomes.failed(error, len(events), retry_on)
            self._fail(handler, events, outcome, error)
        else:
            one_each = handler.batched and isinstance(result, list) and len(result) == len(events)
            for index, (ticket, event) in enumerate(events):
                self._succeed(
                    handler, ticket, event, result[index] if one_each else result, seconds
                )
        for _, event in events:
            if event:
                _close(handler, event, seconds / len(events))
        self.sentry_scope = None

    def _succeed(
        self, handler: HandlerState, ticket: bytes, event: Any, result: object, seconds: float
    ) -> None:
        state = event._state or {}
        attempt = event.attempt if "attempts" in state else 1
        since = origin(event._due, state) if state else event._due
        run = (event.id, event.topic, since, attempt, self.started, seconds)
        if (
            not event.emitted
            and SETTLED_WITHOUT_LUA.issuperset(state)
            and not needs_its_entry(ticket)
        ):
            return handler.succeeded.append((ticket, run))
        try:
            told = success(
                handler.queue, ticket, event, run, result, handler.context.max_event_size
            )
        except Exception as error:
            return self._fail(handler, [(ticket, event)], outcomes.failed(error, 1), error)
        if told.error or (told.result and type(result) is Misfit):  # its caller won't get it
            why = (told.error or "").removeprefix(RESULT_NOT_KEPT) or cast(Misfit, result).why
            self._context.on_error(TaskFailed(f"{handler.name} ran to its end, but: {why}"))
        handler.successes.append(told)

    def _fail(
        self, handler: HandlerState, events: Events, outcome: Outcome, error: BaseException
    ) -> None:
        outcome["began"], outcome["took"] = self.started, int((monotonic() - self.started) * 1e6)
        outcome["most_attempts"] = handler.most_attempts
        for ticket, event in events:
            event = event or self._converting
            final = reporting.gives_up(handler, event, outcome)
            reporting.report(handler, event, outcome, error, final, self.sentry_scope)
            if final or not outcome.get("asked"):
                self._context.on_error(error)
            self._context.add_outcome(handler, ticket, outcome)
        self._converting = None


def _close(handler: HandlerState, event: Event, seconds: float) -> None:
    event.emitted = None
    if event._state and "tenant" in event._state:
        handler.tenant_runs.append((event._state["tenant"], seconds))


def _left_to_run(result: object) -> Reject | None:
    """Success means that the handler's body ran."""
    if iscoroutine(result):
        result.close()
    if isawaitable(result):
        return Reject(NEVER_AWAITED)
    return Reject(NEVER_ITERATED) if isgenerator(result) or isasyncgen(result) else None
