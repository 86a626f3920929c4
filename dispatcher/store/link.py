"""Performs calls within a deadline, resending as needed. `async_link` is its twin.

An operation is a generator that yields steps and is sent their results, so that its logic is
written once. A step is a `Call`, or a function that blocks.
"""

import os
from collections.abc import Callable, Generator
from time import monotonic, sleep
from typing import Any, TypeAlias, TypeVar

from redis.connection import AbstractConnection
from redis.exceptions import NoScriptError

from ..errors import DispatcherError
from .endpoint import FAILURES, Call, Endpoint

T = TypeVar("T")
Operation: TypeAlias = Generator[Call | Callable[[], Any], Any, T]
MOST_IDLE_CONNECTIONS = 64


class Patience:
    """How long a link waits, and what it does after a failure."""

    def __init__(self, endpoint: Endpoint, deadline: float, most_failures: int = 10**6) -> None:
        self.endpoint = endpoint
        self.deadline = deadline
        # Half, so that a connection that died silently leaves time for a fresh one.
        self.timeout = deadline / 2
        self.most_failures = most_failures

    def pause_after(self, error: Exception, failures: int, ends_at: float) -> float:
        """Seconds to wait before the resend. Raises if there is to be none."""
        if refusal := self.endpoint.refusal(error):
            raise refusal from None
        pause = min(0.01 * (failures - 1) ** 2, 0.2)
        if failures >= self.most_failures or monotonic() + pause + self.deadline / 25 > ends_at:
            raise self.endpoint.unavailable(error) from None
        return pause

    def time_left(self, ends_at: float) -> float:
        return max(min(self.timeout, ends_at - self.deadline / 50 - monotonic()), 0.001)


class Link(Patience):
    """Safe to share between threads and across a fork. `key` picks another slot's server."""

    def __init__(
        self,
        endpoint: Endpoint,
        deadline: float,
        most_failures: int = 10**6,
        key: str | None = None,
    ) -> None:
        super().__init__(endpoint, deadline, most_failures)
        self._key = key
        self._idle: list[AbstractConnection] = []
        self._pid = os.getpid()

    def perform(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    result = self.call(step) if isinstance(step, Call) else step()
                except DispatcherError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value

    def call(self, call: Call) -> Any:
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        ends_at, failures = monotonic() + self.deadline, 0
        while True:
            try:
                return self._try(call, ends_at, fresh=failures > 0)
            except FAILURES as error:
                failures += 1
                # Whatever broke one connection has probably broken the others.
                self.close()
                sleep(self.pause_after(error, failures, ends_at))

    def _try(self, call: Call, ends_at: float, fresh: bool) -> Any:
        try:
            connection, wait = self._idle.pop(), self.time_left(ends_at) if fresh else None
        except IndexError:
            connection = self.endpoint.connect(self.timeout, self.time_left(ends_at), self._key)
            wait = self.time_left(ends_at)
        try:
            try:
                reply = self._exchange(connection, call, False, wait)
            except NoScriptError:
                if self.endpoint.settings.replicas:
                    connection.disconnect()  # WAIT's reply is still to come
                reply = self._exchange(connection, call, True, self.time_left(ends_at))
        except BaseException:
            # An unread reply would reach the next caller.
            connection.disconnect()
            raise
        if len(self._idle) < MOST_IDLE_CONNECTIONS:
            self._idle.append(connection)
        return reply

    def _exchange(
        self, connection: AbstractConnection, call: Call, with_source: bool, wait: float | None
    ) -> Any:
        commands = self.endpoint.pack(call, with_source, wait or self.timeout)
        connection.send_packed_command(commands, False)
        # Passing a timeout costs two system calls, so the usual case leaves the socket's own.
        reply = connection.read_response(timeout=wait) if wait else connection.read_response()
        if len(commands) > 1:
            self.endpoint.confirm_copies(connection.read_response(timeout=wait or self.timeout))
        return reply

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()
