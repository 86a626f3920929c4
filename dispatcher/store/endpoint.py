"""A namespace on a Redis: opening connections to it, and reading its errors."""

import threading
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import hiredis
import redis
from redis import exceptions
from redis.connection import AbstractConnection

from ..errors import ConfigError, DispatcherError, Full, InvalidEvent, Unavailable
from ..settings import Settings
from . import scripts
from .keys import CHANNELS, FORMAT, KEYS
from .topology import Options, topology_of

Argument = bytes | str | int | float
FAILURES = (redis.RedisError, exceptions.RedisClusterException, OSError)
# The server is there but can't serve yet, or is no longer the one to ask.
PASSING = {"ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "MOVED"}
PASSING |= {"NOREPLICAS", "READONLY", "TRYAGAIN", "UNBLOCKED"}


class Call(NamedTuple):
    """A script by name, or with no name a plain command. Each must be safe to send twice."""

    script: str | None
    arguments: Sequence[Argument] = ()
    keys: Sequence[str] = ()  # for a script outside the namespace's slot


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topology = topology_of(settings)
        self.prefix = f"{{{settings.namespace}}}:"
        self._channels = f"{self.prefix}{self.topology.database}:"
        self._opening = (b"1", self.prefix.encode(), self._channels.encode())
        # Rises when the primary may have changed, which subscriptions can't always tell.
        self.generation = 0

    def key(self, name: str, subject: str = "") -> str:
        return self.prefix + KEYS[name] + subject

    def channel(self, name: str, subject: str = "") -> str:
        return self._channels + CHANNELS[name] + subject

    def pack(self, call: Call, with_source: bool, timeout: float) -> list[bytes]:
        """The call, and WAIT after it if it must reach replicas."""
        name, arguments, keys = call
        if name is None:
            return [hiredis.pack_command(tuple(arguments))]
        script = scripts.load(name)
        verb = (b"EVAL", script.source) if with_source else (b"EVALSHA", script.sha)
        opening = (len(keys), *keys) if keys else self._opening
        commands = [hiredis.pack_command((*verb, *opening, *arguments))]
        if self.settings.replicas and name in scripts.PUBLISHING:
            wait = (b"WAIT", self.settings.replicas, max(int(timeout * 800), 1))
            commands.append(hiredis.pack_command(wait))
        return commands

    def confirm_copies(self, copies: int) -> None:
        if copies < (wanted := self.settings.replicas):
            raise redis.TimeoutError(f"{copies} of {wanted} replicas confirmed the write")

    def connect(self, timeout: float, within: float, key: str | None = None) -> AbstractConnection:
        """A thread does it, since name look-ups and handshakes have no overall timeout."""
        outcome: SimpleQueue[AbstractConnection | Exception] = SimpleQueue()

        def work() -> None:
            try:
                outcome.put(self.open(self.locate(timeout, key)))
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
        return {
            "connection_class": redis.Connection,
            **self.topology.locate(key or self.prefix, timeout),
            # These beat the URL's: our deadlines and resends depend on them.
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "protocol": 2,
            "decode_responses": False,
            "health_check_interval": 0,
            "retry_on_timeout": False,
            "driver_info": None,
        }

    def open(self, options: Options) -> AbstractConnection:
        """Connects, and refuses a Redis on which the promises can't hold."""
        options = dict(options)
        options.pop("max_connections", None)
        try:
            connection: AbstractConnection = options.pop("connection_class")(**options)
        except TypeError as error:
            raise ConfigError(f"The Redis URL has an unknown option: {error}") from None
        try:
            connection.send_command("INFO")
            self._vet(parse_info(connection.read_response()))
        except exceptions.NoPermissionError:
            pass
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _vet(self, info: dict[str, str]) -> None:
        label, version = self.topology.label, info.get("redis_version", "7")
        if int(version.split(".")[0]) < 7:
            raise ConfigError(
                f"Redis at {label} is version {version}. Use 7.0 or later, or Valkey."
            )
        policy = info.get("maxmemory_policy", "")
        evicts = policy.startswith("allkeys") and info.get("maxmemory") != "0"
        if evicts and not self.settings.allow_eviction:
            raise ConfigError(
                f"Redis at {label} has maxmemory-policy {policy}, so it can discard waiting "
                "events. Set maxmemory-policy noeviction (or volatile-*) on it, or set "
                "allow_eviction = true to accept the loss."
            )

    def refusal(self, error: Exception) -> DispatcherError | None:
        """The error to raise at once, or None if trying again may help."""
        label, code = self.topology.label, getattr(error, "status_code", None)
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return ConfigError(f"Redis at {label} refused the URL's user or password: {error}")
        if not isinstance(error, redis.ResponseError):
            return None
        if code in PASSING:
            self.generation += code in ("MOVED", "READONLY", "UNBLOCKED")
            return None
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
        return DispatcherError(f"Redis at {label} refused a command: {error}")

    def unavailable(self, error: Exception) -> Unavailable:
        hint = " Is `dispatcher up` running?" if self.settings.url == "private" else ""
        cause = str(error).rstrip(". ") or "no reply in time"
        return Unavailable(f"Redis at {self.topology.label} is unavailable: {cause}.{hint}")


def parse_info(reply: Any) -> dict[str, str]:
    lines = reply.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)
