"""A pub/sub connection that keeps itself alive, and says when messages may have been missed."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

import redis
from redis.connection import AbstractConnection

from ..errors import DispatcherError
from .endpoint import FAILURES, Endpoint

log = logging.getLogger("dispatcher")

PING_AFTER_SECONDS = 8.0
PONG_WITHIN_SECONDS = 4.0
CONFIRMATIONS = (b"ssubscribe", b"subscribe", b"psubscribe")


class Subscription:
    """`on_message(name, data)` gets the channel, or the pattern that matched.

    `on_subscribed(name)` follows every confirmation, since pub/sub forgets what came before it.
    Both run in this subscription's own thread.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        on_message: Callable[[str, bytes], None],
        on_subscribed: Callable[[str], None] = lambda name: None,
        *,
        sharded: Iterable[str] = (),
        plain: Iterable[str] = (),
    ) -> None:
        self._endpoint = endpoint
        self._on_message = on_message
        self._on_subscribed = on_subscribed
        self._patterns: set[str] = set()
        self._wanted = {
            "SSUBSCRIBE": set(sharded),
            "SUBSCRIBE": set(plain),
            "PSUBSCRIBE": self._patterns,
        }
        self._connection: AbstractConnection | None = None
        self._sending = threading.RLock()
        self._closed = threading.Event()
        self.healthy = False
        self.error: DispatcherError | None = None
        self._thread = threading.Thread(target=self._run, name="dispatcher-listen", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._disconnect()

    def add_pattern(self, glob: str) -> None:
        with self._sending:
            self._patterns.add(glob)
            self._send("PSUBSCRIBE", glob)

    def remove_pattern(self, glob: str) -> None:
        with self._sending:
            self._patterns.discard(glob)
            self._send("PUNSUBSCRIBE", glob)

    def _send(self, *command: str) -> None:
        # On a closed connection redis-py would reconnect, with no subscriptions.
        if self._connection and self._connection.is_connected:
            with suppress(*FAILURES):  # the reader meets the same failure
                self._connection.send_command(*command)

    def _disconnect(self) -> None:
        with self._sending:
            connection, self._connection, self.healthy = self._connection, None, False
        if connection:
            connection.disconnect()

    def _run(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            began = monotonic()
            try:
                self._listen()
            except DispatcherError as error:
                self.error = error
            except FAILURES as error:
                self.error = self._endpoint.refusal(error) or self._endpoint.unavailable(error)
            except Exception:
                # Closing a connection under its reader surfaces as anything.
                if not self._closed.is_set():
                    log.exception("A subscription failed, and starts again")
            finally:
                self._disconnect()
            pause = 0.0 if monotonic() - began > 0.05 else min(pause * 2 + 0.01, 0.25)

    def _listen(self) -> None:
        generation = self._endpoint.generation
        connection = self._endpoint.connect(PONG_WITHIN_SECONDS, within=PONG_WITHIN_SECONDS / 2)
        with self._sending:
            self._connection = connection
            for verb, names in self._wanted.items():
                if names:
                    self._send(verb, *names)
        heard_at, pinged_at = monotonic(), None
        while not self._closed.is_set() and generation == self._endpoint.generation:
            if not connection.is_connected:
                raise redis.ConnectionError("Connection closed")
            if connection.can_read(timeout=1.0):
                self._dispatch(connection.read_response())
                heard_at, pinged_at = monotonic(), None
            elif pinged_at is None and monotonic() - heard_at > PING_AFTER_SECONDS:
                pinged_at = monotonic()
                with self._sending:
                    self._send("PING")
            elif pinged_at is not None and monotonic() - pinged_at > PONG_WITHIN_SECONDS:
                raise redis.TimeoutError("The subscription went silent")

    def _dispatch(self, reply: list[bytes]) -> None:
        kind = reply[0]
        if kind in (b"smessage", b"message", b"pmessage"):
            self._on_message(reply[1].decode(), reply[-1])
        elif kind in CONFIRMATIONS:
            self.healthy, self.error = True, None
            self._on_subscribed(reply[1].decode())
        elif kind == b"sunsubscribe":
            raise redis.ConnectionError("The namespace's slot moved")
