"""Slots, and the jobs that wait for them. `threads` and `tasks` are its two kinds."""

import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from time import monotonic
from types import FrameType

from ..connection.receiver import Receiver
from .context import Job, WorkerContext
from .slot import Slot

# Tells the keeper the stack of the job that was stopped, and whether it blocks the event loop.
Acknowledge = Callable[[str, bool], None]
# A worker that wakes to a queue wakes this many more, so quick jobs disturb only a few.
FAN_OUT = 3
OUR_FOLDER = str(Path(__file__).parent)


class Pool:
    def __init__(self, size: int, first_slot: int, context: WorkerContext) -> None:
        self.size, self._first_slot, self._context = size, first_slot, context
        self.queue: deque[Job] = deque()
        self.slots: dict[int, Slot] = {}
        self.low_water = size
        self.in_hand = 0

    def add(self, jobs: Iterable[Job]) -> None:
        self.queue.extend(jobs)
        self.low_water = max(self.size, len(self.queue) // 2)
        while len(self.slots) < self.in_hand and len(self.slots) < self.size:
            self._add_slot()

    def _add_slot(self) -> None:
        slot = Slot(self._first_slot + len(self.slots), self._context)
        self.slots[slot.number] = slot
        self._start_worker(slot)

    def begin_listening(self) -> Callable[[Receiver], None]:
        """Returns what lends a connection to the thread that would run its hand-overs."""
        raise NotImplementedError

    def running(self) -> list[tuple[Slot, Job]]:
        return [(slot, job) for slot in list(self.slots.values()) if (job := slot.job)]

    def turned_at(self) -> float:
        return monotonic()

    def seconds_taken_from(self, slot: Slot) -> float:
        """How long its job has waited for the GIL or the event loop, which neighbours held."""
        return 0.0

    def _start_worker(self, slot: Slot) -> None:
        raise NotImplementedError

    def wake_one(self) -> None:
        raise NotImplementedError

    def is_computing(self, slot: Slot) -> bool:
        """Whether its job keeps others from running just now."""
        raise NotImplementedError

    def stack(self, slot: Slot) -> str:
        raise NotImplementedError

    def interrupt(self, slot: Slot, job: Job, acknowledge: Acknowledge) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def thread_frames(thread: int) -> list[FrameType]:
    innermost = sys._current_frames().get(thread)
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def format_frames(frames: list[FrameType]) -> str:
    """From the handler's own on."""
    ours = [at for at, frame in enumerate(frames) if frame.f_code.co_name == "_work"]
    ours = [at for at in ours if frames[at].f_code.co_filename.startswith(OUR_FOLDER)]
    theirs = frames[ours[-1] + 1 :] if ours else frames
    return "".join(traceback.StackSummary.extract((f, f.f_lineno) for f in theirs).format())
