"""Where `def` handlers run."""

import ctypes
import logging
import threading
from collections.abc import Callable
from functools import partial
from inspect import iscoroutine
from queue import Empty, SimpleQueue
from time import monotonic, process_time, thread_time

from ..connection.receiver import Receiver
from . import cpu
from .context import Job, WorkerContext
from .first_worker import FirstWorker
from .handler_state import SLOW_SECONDS
from .pool import FAN_OUT, Acknowledge, Pool, format_frames, thread_frames
from .slot import Slot

log = logging.getLogger("dispatcher")

IDLE_SECONDS = 10.0


class Interrupted(BaseException):
    """Raised in a handler's thread to stop it. `except Exception` doesn't catch it."""


class ThreadPool(Pool):
    def __init__(self, size: int, first_slot: int, context: WorkerContext) -> None:
        super().__init__(size, first_slot, context)
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._threads: dict[int, threading.Thread] = {}
        # By slot: a slow job, and the CPU time of its process and its thread as it began.
        self._cpu_at_start: dict[int, tuple[bytes, float, float]] = {}
        self._interrupting = threading.Lock()
        self._first: FirstWorker | None = None
        self._closed = False

    def begin_listening(self) -> Callable[[Receiver], None]:
        self._first = FirstWorker()
        self._add_slot()
        return self._first.listen_to

    def _start_worker(self, slot: Slot) -> None:
        name = f"dispatcher-{slot.number}"
        self._threads[slot.number] = threading.Thread(
            target=self._work, args=[slot], name=name, daemon=True
        )
        self._threads[slot.number].start()

    def wake_one(self) -> None:
        if not (self._first and self._first.wake()) and self._wake_ups.empty():
            self._wake_ups.put(None)

    def close(self) -> None:
        self._closed = True
        if self._first:
            self._first.interrupt_wait()
        for _ in self.slots:
            self._wake_ups.put(None)
        ends_at = monotonic() + 2
        for number, thread in self._threads.items() if self._context.on_thread_idle else ():
            if not self.slots[number].job:
                thread.join(max(ends_at - monotonic(), 0))

    def _work(self, slot: Slot) -> None:
        thread = threading.get_ident()
        self._context.status.set_thread(slot.number, thread, threading.get_native_id())
        queue, wake_fetcher, fresh_variables = (
            self.queue,
            self._context.wake_fetcher,
            slot.variables.copy,
        )
        first = self._first if slot.number == self._first_slot else None
        wait = partial(self._listen, first) if first else self._sleep
        while self._wait_for_work(wait):
            if len(queue) > 1:
                self._wake_others()
            while queue:
                try:
                    job = queue.popleft()
                except IndexError:
                    break
                handler = job[0]
                if handler.mean_seconds >= SLOW_SECONDS:
                    self._cpu_at_start[slot.number] = (job[1], process_time(), thread_time())
                argument = result = failure = None
                try:
                    try:
                        argument = slot.begin(job)
                        variables = fresh_variables()
                        result = variables.run(handler.call, argument)
                        if result is not None and iscoroutine(result):  # under a plain decorator
                            result = variables.run(handler.await_on_loop, result)
                    finally:
                        slot.job = None
                        if slot.interrupted:
                            # An exception that is still on its way mustn't reach the next job.
                            with self._interrupting:
                                _raise_in(thread, None)
                except BaseException as error:
                    slot.job, failure = None, error
                slot.end(job, argument, result, failure)
                if self.in_hand == 1 and not queue:
                    if not self._context.go_on_with_series():
                        self._context.fetch_for(self)
                elif len(queue) <= self.low_water:
                    wake_fetcher()
        if first:
            first.close()
        self._let_go_of_resources()

    def _wake_others(self) -> None:
        if self._first:
            self._first.wake()
        for _ in range(min(len(self.queue) - 1, FAN_OUT) - self._wake_ups.qsize()):
            self._wake_ups.put(None)

    def _wait_for_work(self, wait: Callable[[float | None], bool]) -> bool:
        """`wait` returns False if that many seconds have passed. Returns whether to go on."""
        if not wait(IDLE_SECONDS if self._context.on_thread_idle else None):
            self._let_go_of_resources()
            wait(None)
        return not self._closed

    def _listen(self, first: FirstWorker, seconds: float | None) -> bool:
        ends_at = seconds and monotonic() + seconds
        while not (self.queue or self._closed):
            if ends_at and monotonic() >= ends_at:
                return False
            first.wait(self.queue, ends_at and max(ends_at - monotonic(), 0))
        return True

    def _sleep(self, seconds: float | None) -> bool:
        try:
            self._wake_ups.get(timeout=seconds)
        except Empty:
            return False
        return True

    def _let_go_of_resources(self) -> None:
        for clean_up in self._context.on_thread_idle:
            try:
                clean_up()
            except Exception:
                log.exception("An idle thread's clean-up failed")

    def is_computing(self, slot: Slot) -> bool:
        return cpu.is_runnable(self._context.pid, self._threads[slot.number].native_id or 0)

    def seconds_taken_from(self, slot: Slot) -> float:
        ticket, process_seconds, own_seconds = self._cpu_at_start.get(slot.number, (b"", 0, 0))
        if not (job := slot.job) or ticket != job[1]:
            return 0.0
        own = cpu.thread_seconds(self._threads[slot.number].ident or 0) - own_seconds
        all_threads = process_time() - process_seconds
        # One that has had far less than its share was waiting for something other than the GIL.
        elapsed = monotonic() - slot.started
        competed = own * 3 * len(self.slots) >= all_threads > elapsed / 8
        return elapsed * (1 - own / all_threads) if competed and len(self.running()) > 1 else 0.0

    def stack(self, slot: Slot) -> str:
        return format_frames(thread_frames(self._threads[slot.number].ident or 0))

    def interrupt(self, slot: Slot, job: Job, acknowledge: Acknowledge) -> None:
        stack = self.stack(slot)
        with self._interrupting:
            # The flag goes up before the look, and the worker looks at it after it lets go.
            slot.interrupted = True
            if slot.job is not job:
                return
            slot.stopped_at = stack
            _raise_in(self._threads[slot.number].ident or 0, Interrupted)
        acknowledge(stack, False)


def _raise_in(thread: int, exception: type[BaseException] | None) -> None:
    """It arrives when the thread next runs Python, so a blocked call returns first."""
    raised = ctypes.py_object(exception) if exception else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), raised)
