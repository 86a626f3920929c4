"""What a runner's slots and its fetcher share."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..model.event import Event
from ..store.claims import Outcome
from .handler_state import HandlerState
from .shared_status import SharedStatus

# A handler, a ticket, its entry (for a batch, a list of both), and when it was asked for.
Job: TypeAlias = tuple[HandlerState, bytes, Any, float]


def tickets_of(job: Job) -> list[bytes]:
    return [ticket for ticket, _ in job[2]] if job[0].batched else [job[1]]


@dataclass
class WorkerContext:
    status: SharedStatus
    wake_fetcher: Callable[[], None]
    # For a pool's only busy worker, whose job has ended: it queues the next of a series, if it
    # can, or makes the fetcher's next call itself.
    go_on_with_series: Callable[[], bool]
    fetch_for: Callable[[Any], None]
    # A job older than this may belong to someone else by now. Negative once nothing may start.
    stale_seconds: float
    outcomes: deque[Outcome] = field(default_factory=deque)
    # Events whose progress has yet to be stored, by queue and ticket.
    progressed: dict[tuple[str, bytes], Event] = field(default_factory=dict)
    # Each job starts in a copy, so that context variables don't pass from one event to the next.
    variables: Context = field(default_factory=copy_context)
    on_thread_idle: Sequence[Callable[[], None]] = ()
    on_error: Callable[[BaseException], None] = lambda error: None
    pid: int = field(default_factory=os.getpid)

    def add_outcome(self, handler: HandlerState, ticket: bytes, outcome: Outcome) -> None:
        self.outcomes.append(outcome | {"queue": handler.queue, "ticket": ticket.decode()})

    def give_back(self, job: Job) -> None:
        for ticket in tickets_of(job):
            self.add_outcome(job[0], ticket, {"kind": "returned"})
        job[0].runs.append(-1.0)

    def note_progress(self, queue: str, event: Event) -> None:
        was_empty = not self.progressed
        self.progressed[queue, event._ticket] = event
        if was_empty:
            self.wake_fetcher()
