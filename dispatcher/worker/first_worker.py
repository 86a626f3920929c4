"""How a pool's first thread waits. It reads hand-overs itself, so that no other has to wake it."""

import os
import select
from collections import deque
from collections.abc import Sized
from threading import get_ident

from ..connection.receiver import Receiver
from ..connection.waker import Waker


class FirstWorker:
    """`wait` and `close` are for its own thread."""

    def __init__(self) -> None:
        self._waker = Waker()
        self._sources = select.poll()
        self._sources.register(self._waker, select.POLLIN)
        self._new: deque[Receiver] = deque(maxlen=1)
        self._receivers: dict[int, Receiver] = {}
        self._waiting_thread: int | None = None

    def listen_to(self, receiver: Receiver) -> None:
        self._new.append(receiver)
        self.interrupt_wait()

    def wake(self) -> bool:
        """Returns whether it was idle, and so will look at the queue."""
        if (thread := self._waiting_thread) and thread != get_ident():
            self.interrupt_wait()
        return thread is not None

    def interrupt_wait(self) -> None:
        self._waker.wake()

    def wait(self, queue: Sized, seconds: float | None) -> None:
        """For a job, for that long at most. It may return sooner."""
        self._waiting_thread = get_ident()
        for descriptor, _ in () if queue else self._sources.poll(seconds and seconds * 1000):
            if not (receiver := self._receivers.get(descriptor)):
                self._waker.clear()
                self._add_new()
            elif not receiver.read():
                self._remove(descriptor)
        self._waiting_thread = None

    def close(self) -> None:
        for descriptor in list(self._receivers):
            self._remove(descriptor)
        self._waker.close()

    def _add_new(self) -> None:
        receiver = self._new.pop() if self._new else None
        if receiver and (descriptor := receiver.new_descriptor()) is not None:
            self._receivers[descriptor] = receiver
            self._sources.register(descriptor, select.POLLIN)

    def _remove(self, descriptor: int) -> None:
        del self._receivers[descriptor]
        self._sources.unregister(descriptor)
        os.close(descriptor)
