"""A thread that repeats one step, and outwaits Redis."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from .model.errors import DispatcherError, Unavailable

log = logging.getLogger("dispatcher")


class Sleep:
    """One thread's, which any other may end. A wake-up that comes first ends the next at once."""

    def __init__(self) -> None:
        self._wake_ups: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        if self._wake_ups.empty():
            self._wake_ups.put(None)

    def for_at_most(self, seconds: float) -> None:
        with suppress(Empty):
            self._wake_ups.get(timeout=max(seconds, 0))


class PeriodicTask:
    """`step` returns the seconds until it should run again. `wake` runs it sooner."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._name, self._step = name, step
        self._sleep = Sleep()
        self.wake = self._sleep.wake
        self._stopped = False
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name=f"dispatcher-{name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, wait_seconds: float = 0.0) -> None:
        self._stopped = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join(wait_seconds)

    def _run(self) -> None:
        while not self._stopped:
            try:
                pause = self._step()
            except Exception as error:
                if type(error) is not type(self.error):
                    unexpected = not isinstance(error, DispatcherError)
                    log.warning("The %s is held up: %s", self._name, error, exc_info=unexpected)
                self.error, pause = error, 0.1 if isinstance(error, Unavailable) else 1.0
            else:
                if self.error:
                    log.info("The %s has resumed", self._name)
                self.error = None
            if not self._stopped:
                self._sleep.for_at_most(pause)
