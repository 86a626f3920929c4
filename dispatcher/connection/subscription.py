"""A pub/sub connection that keeps itself alive, and says when messages may have been missed."""

import logging
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from time import monotonic

import redis
from redis.connection import AbstractConnection

from ..model.errors import DispatcherError, Unavailable
from .endpoint import Endpoint
from .failures import FAILURES
from .receiver import Receiver
from .redis_py import cut, error_code, socket_of
from .server_checks import lacking
from .waker import Waker

log = logging.getLogger("dispatcher")

PING_AFTER_SECONDS = 8.0
PONG_WITHIN_SECONDS = 4.0
DOUBT_AFTER_SECONDS = 1.0
CONFIRMATIONS = (b"ssubscribe", b"subscribe", b"psubscribe")


class Subscription:
    """`on_message(name, data)` gets the channel, or the pattern that matched.

    `on_subscribed(name)` follows every confirmation, since pub/sub forgets what came before it.
    `on_refused(error)` follows a failure that waiting won't cure.
    All run in this subscription's own thread, unless `lend` gives each new connection to another
    to wait on. Its own then only reads what that one has left for a second.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        on_message: Callable[[str, bytes], None],
        on_subscribed: Callable[[str], None] = lambda name: None,
        *,
        sharded: Iterable[str] = (),
        plain: Iterable[str] = (),
        on_refused: Callable[[DispatcherError], None] = lambda error: None,
        lend: Callable[[Receiver], None] | None = None,
    ) -> None:
        self._endpoint = endpoint
        self._on_message = on_message
        self._on_subscribed = on_subscribed
        self._on_refused = on_refused
        self._lend = lend
        self._pid = os.getpid()
        self._patterns: set[str] = set()
        self._wanted = {
            "SSUBSCRIBE": set(sharded),
            "SUBSCRIBE": set(plain),
            "PSUBSCRIBE": self._patterns,
        }
        self._changes: deque[tuple[str, str]] = deque()
        self._waker: Waker | None = None
        self._connection: AbstractConnection | None = None
        self._receiver: Receiver | None = None
        self._closed = threading.Event()
        self._started = threading.Lock()
        self.healthy = False
        self.error: DispatcherError | None = None
        self._thread = threading.Thread(target=self._run, name="dispatcher-listen", daemon=True)

    def start(self) -> None:
        """Does nothing after the first time."""
        if self._started.acquire(blocking=False):
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self.healthy = False
        if connection := self._connection:
            cut(connection)
        self._wake()

    def read_now(self) -> None:
        """Passes on what has arrived, in the caller's thread."""
        if receiver := self._receiver:
            receiver.read()

    def add_pattern(self, glob: str) -> None:
        self._change("PSUBSCRIBE", glob)

    def remove_pattern(self, glob: str) -> None:
        self._change("PUNSUBSCRIBE", glob)

    def _change(self, verb: str, glob: str) -> None:
        self._changes.append((verb, glob))
        self._wake()

    def _wake(self) -> None:
        if waker := self._waker:
            waker.wake()

    def _apply_changes(self) -> Iterator[tuple[str, str]]:
        while self._changes:
            verb, glob = self._changes.popleft()
            (self._patterns.add if verb == "PSUBSCRIBE" else self._patterns.discard)(glob)
            yield verb, glob

    def _run(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause) and self._pid == os.getpid():
            began = monotonic()
            try:
                self._listen()
            except DispatcherError as error:
                self._fail(error)
            except FAILURES as error:
                self._fail(self._endpoint.refusal(error) or self._endpoint.unavailable(error))
            except Exception:
                log.exception("A subscription failed, and starts again")
            finally:
                connection, self._connection, self.healthy = self._connection, None, False
                if connection:
                    connection.disconnect()
            pause = 0.0 if monotonic() - began > 0.5 else min(pause * 2 + 0.01, 0.25)

    def _fail(self, error: DispatcherError) -> None:
        self.error = error
        if not isinstance(error, Unavailable):
            self._on_refused(error)

    def _listen(self) -> None:
        generation = self._endpoint.generation
        connection = self._connection = self._endpoint.connect(
            PONG_WITHIN_SECONDS, within=PONG_WITHIN_SECONDS / 2, to_work=True
        )
        with closing(Waker()) as waker:
            self._waker = waker
            deque(self._apply_changes(), maxlen=0)
            for verb, names in self._wanted.items():
                if names:
                    connection.send_command(verb, *names)
            try:
                self._read(connection, waker, generation)
            except redis.ResponseError as error:
                if not self._patterns or error_code(error) != "ERR":
                    raise
                need = "PSUBSCRIBE, which `listen` and `tail` need"
                raise lacking(self._endpoint.topology.label, need, error) from None

    def _read(self, connection: AbstractConnection, waker: Waker, generation: int) -> None:
        sources, pinged_at = select.poll(), 0.0
        sources.register(waker, select.POLLIN)
        with closing(Receiver(connection, self._dispatch, self._wake)) as receiver:
            self._receiver = receiver
            if self._lend:
                self._lend(receiver)
            else:
                sources.register(socket_of(connection), select.POLLIN)
            while not self._closed.is_set() and generation == self._endpoint.generation:
                for change in self._apply_changes():
                    receiver.send(*change)
                self._wait(sources, waker)
                if not receiver.read() and receiver.failure:
                    raise receiver.failure
                pinged_at = self._check_silence(receiver, pinged_at)

    def _wait(self, sources: "select.poll", waker: Waker) -> None:
        """Up to a second for Redis, or until it is woken."""
        ready = dict(sources.poll(1000))
        if self._pid != os.getpid():  # a greenlet outlives a fork
            raise redis.ConnectionError("The subscription is the parent process's")
        if waker.fileno() in ready:
            waker.clear()

    def _check_silence(self, receiver: Receiver, pinged_at: float) -> float:
        """Returns the time of the last ping."""
        now = monotonic()
        if pinged_at <= receiver.heard_at:
            if now - receiver.heard_at > PING_AFTER_SECONDS:
                receiver.send("PING")
                return now
        elif now - pinged_at > PONG_WITHIN_SECONDS:
            raise redis.TimeoutError("The subscription went silent")
        elif now - pinged_at > DOUBT_AFTER_SECONDS:
            self.healthy = False
        return pinged_at

    def _dispatch(self, reply: list[bytes]) -> None:
        kind, self.healthy = reply[0], not self._closed.is_set()
        if kind in (b"smessage", b"message", b"pmessage"):
            self._on_message(reply[1].decode(), reply[-1])
        elif kind in CONFIRMATIONS:
            self.error = None
            self._on_subscribed(reply[1].decode())
        elif kind == b"sunsubscribe":
            raise redis.ConnectionError("The namespace's slot moved")
