"""Where `async def` handlers run."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from sys import getrefcount
from threading import get_ident
from time import monotonic
from typing import Any
from weakref import getweakrefcount

from ..connection.receiver import Receiver
from .context import Job, WorkerContext
from .event_loop import EventLoop
from .pool import FAN_OUT, Acknowledge, Pool, format_frames, thread_frames
from .slot import Slot


class TaskPool(Pool):
    # Handlers that never wait must still let the loop's other tasks run.
    JOBS_BETWEEN_YIELDS = 200

    def __init__(self, size: int, first_slot: int, context: WorkerContext, loop: EventLoop) -> None:
        super().__init__(size, first_slot, context)
        self._loop, self._thread = loop.loop, loop.thread
        self._idle: list[asyncio.Future[None]] = []
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._turned_at = monotonic()
        self._closed = False
        self._descriptors: set[int] = set()  # of the connections that it listens to
        self._looked_at = monotonic()
        self._blocked_for: dict[int, tuple[bytes, float]] = {}  # by slot: its ticket, and seconds

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """A claim's reply can come after the loop has closed. Its jobs go back with the runner."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)

    def turned_at(self) -> float:
        self._note_blocking()
        self._soon(lambda: setattr(self, "_turned_at", monotonic()))
        return self._turned_at

    def _note_blocking(self) -> None:
        """A loop that hasn't turned since the last look is held by the task that is running."""
        now, looked_at, running = monotonic(), self._looked_at, self.running()
        self._looked_at = now
        if self._turned_at < looked_at:
            for slot, job in running:
                if not self.is_computing(slot):
                    waited = self.seconds_taken_from(slot) + now - looked_at
                    self._blocked_for[slot.number] = (job[1], waited)

    def seconds_taken_from(self, slot: Slot) -> float:
        ticket, seconds = self._blocked_for.get(slot.number, (b"", 0.0))
        return seconds if (job := slot.job) and job[1] == ticket else 0.0

    def _start_worker(self, slot: Slot) -> None:
        thread = self._thread
        self._context.status.set_thread(slot.number, thread.ident or 0, thread.native_id or 0)
        self._soon(self._start_task, slot)

    def _start_task(self, slot: Slot) -> None:
        variables = slot.variables.copy()
        self._tasks[slot.number] = self._loop.create_task(
            self._work(slot, variables), context=variables
        )

    def begin_listening(self) -> Callable[[Receiver], None]:
        return partial(self._soon, self._listen_to)

    def _listen_to(self, receiver: Receiver) -> None:
        if self._closed or (descriptor := receiver.new_descriptor()) is None:
            return

        def read() -> None:
            if not receiver.read():
                self._stop_listening({descriptor})

        self._descriptors.add(descriptor)
        self._loop.add_reader(descriptor, read)

    def _stop_listening(self, descriptors: set[int]) -> None:
        for descriptor in descriptors & self._descriptors:
            self._descriptors.remove(descriptor)
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

    def wake_one(self) -> None:
        if get_ident() == self._thread.ident:
            return self._release_one()
        self._soon(self._release_one)

    def _release_one(self) -> None:
        while self._idle:
            if not (waiter := self._idle.pop()).done():
                return waiter.set_result(None)

    def close(self) -> None:
        self._closed = True
        self._soon(self._stop_listening, self._descriptors)

    async def _work(self, slot: Slot, variables: Context) -> None:
        queue, wake_fetcher, task = self.queue, self._context.wake_fetcher, self._tasks[slot.number]
        holders = getrefcount(task) + getweakrefcount(task)
        while not self._closed:
            for _ in range(min(len(queue) - 1, FAN_OUT)):
                self._release_one()
            for _ in range(self.JOBS_BETWEEN_YIELDS):
                try:
                    job = queue.popleft()
                except IndexError:
                    break
                argument = result = failure = None
                try:
                    argument = slot.begin(job)
                    result = await job[0].call(argument)
                except BaseException as error:
                    failure = error
                slot.job = None
                slot.end(job, argument, result, failure)
                # A series holds the loop for a round trip, but no other job is in hand meanwhile.
                goes_on = self.in_hand == 1 and self._context.go_on_with_series()
                if not goes_on and len(queue) <= self.low_water:
                    wake_fetcher()
                # A task for each job would be too slow. A new one takes the slot if the handler
                # kept hold of this one, and so could cancel a later job, or changed its context.
                if getrefcount(task) + getweakrefcount(task) > holders or (
                    len(variables) > 1 and _differs(variables, slot.variables)
                ):
                    return self._start_task(slot)
                if goes_on or task.cancelling():
                    break
            await self._rest(task)

    async def _rest(self, task: asyncio.Task[None]) -> None:
        """Also absorbs any cancellation that was aimed at the last job."""
        try:
            if self.queue or task.cancelling():
                await asyncio.sleep(0)
            else:
                self._idle.append(waiter := self._loop.create_future())
                await waiter
        except asyncio.CancelledError:
            pass
        while task.uncancel():
            pass

    def is_computing(self, slot: Slot) -> bool:
        """A blocking call holds the loop as surely as computing does."""
        coroutine: Any = self._tasks[slot.number].get_coro()
        return bool(coroutine.cr_running)

    def stack(self, slot: Slot) -> str:
        if self.is_computing(slot):
            return format_frames(thread_frames(self._thread.ident or 0))
        frames = []
        awaited: Any = self._tasks[slot.number].get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
            awaited = awaited.cr_await
        return format_frames(frames)

    def interrupt(self, slot: Slot, job: Job, acknowledge: Acknowledge) -> None:
        stack = self.stack(slot)

        def cancel() -> None:
            if slot.job is job:
                slot.interrupted, slot.stopped_at = True, stack
                self._tasks[slot.number].cancel()
                acknowledge(stack, False)

        if self.is_computing(slot):
            acknowledge(stack, True)
        self._soon(cancel)


def _differs(variables: Context, original: Context) -> bool:
    return len(variables) != len(original) or any(
        variables[name] is not value for name, value in original.items()
    )
