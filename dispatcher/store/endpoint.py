"""A namespace on a Redis: opening connections to it, and reading its errors."""

import re
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha1
from queue import Empty, SimpleQueue
from typing import NamedTuple

import hiredis
import redis
from redis import exceptions
from redis.connection import AbstractConnection

from ..errors import ConfigError, DispatcherError, Full, InvalidEvent, Unavailable
from ..settings import Settings
from . import scripts, vetting
from .keys import CHANNELS, FORMAT, KEYS
from .topology import Options, timed, topology_of

Argument = bytes | str | int | float
FAILURES = (redis.RedisError, exceptions.RedisClusterException, OSError)
# The server is there but can't serve yet, or is no longer the one to ask.
PASSING = {"ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "MOVED"}
PASSING |= {"NOREPLICAS", "READONLY", "TRYAGAIN", "UNBLOCKED"}
TLS_REFUSALS = re.compile(r"\[SSL[:\]].*(certificate|unknown.ca|PEM lib|key.values)", re.IGNORECASE)


class TooFewCopies(redis.RedisError):
    pass


@dataclass(slots=True)
class Call:
    """A script by name, or with no name a plain command. Each must be safe to send twice."""

    script: str | None
    arguments: Sequence[Argument] = ()
    keys: Sequence[str] = ()  # for a script outside the namespace's slot


class Server(NamedTuple):
    """What an address led to. Either part is empty if Redis wouldn't say."""

    run: str  # its `run_id` and the database: a restart changes it
    born: str  # of the store: a restart keeps it, and so does a copy


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topology = topology_of(settings)
        self.prefix = f"{{{settings.namespace}}}:"
        self._channels = f"{self.prefix}{self.topology.database}:"
        self._usual: dict[str | None, tuple[Argument, ...]] = {}  # openings, by script
        # Rises when the primary may have changed, which subscriptions can't always tell.
        self.generation = 0
        # Told of each connection that will work on the namespace.
        self.on_server: Callable[[Server], None] | None = None

    def key(self, name: str, subject: str = "") -> str:
        return self.prefix + KEYS[name] + subject

    def channel(self, name: str, subject: str = "") -> str:
        return self._channels + CHANNELS[name] + subject

    def pack(self, call: Call, with_source: bool, timeout: float) -> list[bytes]:
        """The call. If it must reach replicas, a mark and WAIT follow."""
        name = call.script
        if with_source or call.keys:
            opening = self._opening(name, with_source, call.keys)
        else:
            opening = self._usual.get(name) or self._usual.setdefault(name, self._opening(name))
        commands = [hiredis.pack_command(opening + tuple(call.arguments))]
        if self.settings.replicas and name in scripts.PUBLISHING:
            wait = (b"WAIT", self.settings.replicas, max(int(timeout * 800), 1))
            commands += map(hiredis.pack_command, (self._opening("mark", True), wait))
        return commands

    def _opening(
        self, script: str | None, with_source: bool = False, keys: Sequence[str] = ()
    ) -> tuple[Argument, ...]:
        """What comes before a call's arguments."""
        if script is None:
            return ()
        source = scripts.load(script, self.topology.database)
        sha = sha1(source, usedforsecurity=False).hexdigest()
        # Like the prefix, the added key never exists, so no script starts in a migrating slot.
        keys = (*keys, f"{keys[-1]}:absent") if keys else (self.prefix,)
        return (*(("EVAL", source) if with_source else ("EVALSHA", sha)), str(len(keys)), *keys)

    def confirm_copies(self, copies: int) -> None:
        if copies < (wanted := self.settings.replicas):
            raise TooFewCopies(f"{copies} of {wanted} replicas confirmed the write")

    def connect(
        self, timeout: float, within: float, key: str | None = None, *, to_work: bool = False
    ) -> AbstractConnection:
        """A thread does it, since name look-ups and handshakes have no overall timeout."""
        outcome: SimpleQueue[AbstractConnection | Exception] = SimpleQueue()
        key = key or self.prefix

        def work() -> None:
            try:
                options = self.locate(timeout, key)
                self.topology.tether(outcome, key, options, _stop_waiting)
                connection = self._open(options, key, to_work)
                self.topology.tether(connection, key, options, cut)
                outcome.put(connection)
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=work, name="dispatcher-connect", daemon=True).start()
        try:
            connection = outcome.get(timeout=max(within, 0))
        except Empty:
            raise redis.TimeoutError("Timeout connecting") from None
        if isinstance(connection, Exception):
            raise connection
        return connection

    def locate(self, timeout: float, key: str | None = None) -> Options:
        return timed(self.topology.locate(key or self.prefix), timeout)

    def options_of(self, connection: AbstractConnection) -> Options:
        """The arguments for another connection to the same server."""
        options = timed(self.topology.options, connection.socket_timeout or 0)
        del options["connection_class"]
        if isinstance(connection, redis.Connection):
            options |= {"host": connection.host, "port": connection.port}
        return options

    def _open(self, options: Options, key: str, to_work: bool) -> AbstractConnection:
        """Connects and vets. A connection that only looks on may go to a replica, as any user."""
        options, label = dict(options), self.topology.label
        connection: AbstractConnection = options.pop("connection_class")(**options)
        try:
            info = vetting.read_info(connection)
            vetting.vet_server(info, label, self.settings.allow_eviction)
            if to_work:
                vetting.vet_role(info)
            if to_work and "username" in options:
                vetting.vet_rules(connection, label, self.prefix, self.topology.database)
            if to_work and key == self.prefix and self.on_server:
                self.on_server(self._identify(connection, info.get("run_id")))
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _identify(self, connection: AbstractConnection, run_id: str | None) -> Server:
        born = b""
        with suppress(redis.ResponseError):
            connection.send_command("HGET", self.key("facts"), "born")
            born = connection.read_response() or b""
        return Server(f"{run_id}/{self.topology.database}" if run_id else "", born.decode())

    def refusal(self, error: Exception) -> DispatcherError | None:
        """The error to raise at once, or None if trying again may help."""
        label, code = self.topology.label, getattr(error, "status_code", None)
        said = _text(error)
        if isinstance(error, exceptions.AuthenticationError):
            return ConfigError(f"Redis at {label} refused the URL's user or password: {said}.")
        if isinstance(error, exceptions.NoPermissionError):
            return ConfigError(f"The URL's user lacks an ACL rule on Redis at {label}: {said}.")
        if not isinstance(error, redis.ResponseError):
            advice = "Check the URL's ssl_ca_certs, ssl_certfile and ssl_keyfile."
            refused = TLS_REFUSALS.search(said)
            return ConfigError(f"TLS with {label} failed: {said}. {advice}") if refused else None
        if code == "MOVED" and not self.topology.follows_redirects:
            return ConfigError(f"Redis at {label} is in a Cluster. Use redis+cluster://{label}.")
        if code in PASSING:
            self.generation += code in ("MOVED", "READONLY", "UNBLOCKED")
            return None
        if code == "CROSSSLOT":  # only an adopted list has keys outside the namespace
            return ConfigError(
                "On a Cluster, an adopted list's name can have a } only to close a hash tag, as in "
                "{shop}:jobs. Rename the list. Its entries were left as they are."
            )
        if code == "OOM":
            return Full(f"Redis at {label} is full. Let subscribers catch up, or raise maxmemory.")
        if code == "INVALID":
            return InvalidEvent(f"{str(error).removeprefix('INVALID ')}.")
        if code == "FORMAT":
            return ConfigError(
                f"The namespace {self.settings.namespace} at {label} has format "
                f"{str(error).split()[1]}, and this version reads format {FORMAT}. "
                "Upgrade redis-dispatcher."
            )
        return DispatcherError(f"Redis at {label} refused a command: {said}")

    def unavailable(self, error: Exception) -> Unavailable:
        hint = " Is `dispatcher up` running?" if self.settings.url == "private" else ""
        cause = _text(error) or "no reply in time"
        if getattr(error, "status_code", None) in ("ASK", "MOVED", "TRYAGAIN"):
            cause = "the slot is moving to another node"
        return Unavailable(f"Redis at {self.topology.label} is unavailable: {cause}.{hint}")


def _text(error: Exception) -> str:
    # Redis quotes an unknown command's arguments, which may be a password or an event.
    return str(error).partition(", with args beginning")[0].rstrip(". ")


def cut(connection: AbstractConnection) -> None:
    """Fails its reads and writes, from any thread. After `disconnect` it would quietly reopen."""
    if held := connection._sock:
        with suppress(OSError):
            socket.socket.shutdown(held, socket.SHUT_RDWR)  # TLS's own would drop the encryption


def _stop_waiting(outcome: SimpleQueue[AbstractConnection | Exception]) -> None:
    outcome.put(redis.ConnectionError("The primary has moved"))
