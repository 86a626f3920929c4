"""Listens to a server's MONITOR for a bounded time."""

import math
import time
from collections.abc import Callable, Generator
from typing import Any

import redis

from dispatcher.errors import ConfigError, Unavailable
from dispatcher.paths import socket_path
from dispatcher.settings import Settings

from ..text import duration
from .log import LONGEST_LINE

LONGEST_SAMPLE_SECONDS = 600
# Redis keeps in its own memory, without limit, whatever a monitor hasn't read yet.
FURTHEST_BEHIND_SECONDS = 1.0


def sample(
    settings: Settings, seconds: float, notify: Callable[[str], None]
) -> Generator[str, None, None]:
    """The server's MONITOR lines. `notify` is told when they start, and why if they end early."""
    connection = _monitoring(settings)
    deadline = time.monotonic() + seconds
    least_delay = math.inf  # the difference between the two clocks
    try:
        notify(f"Sampling for {duration(seconds)}. Ctrl-C stops early.")
        while (left := deadline - time.monotonic()) > 0 and connection.can_read(left):
            line = connection.read_response()[:LONGEST_LINE].decode(errors="replace")
            yield line
            delay = time.monotonic() - float(line[: line.find(" ")])
            least_delay = min(least_delay, delay)
            if delay - least_delay > FURTHEST_BEHIND_SECONDS:
                notify("Stopped early: commands come faster than they can be read.")
                break
    except redis.RedisError:
        notify("Stopped early: the connection to Redis was lost.")
    finally:
        connection.disconnect()


def _monitoring(settings: Settings) -> Any:
    if not settings.url:
        raise ConfigError("Give --file for a saved log, or --url for a server to sample.")
    url = f"unix://{socket_path(settings, 'redis')}" if settings.url == "private" else settings.url
    connection: Any = redis.ConnectionPool.from_url(url).make_connection()
    try:
        connection.send_command("MONITOR")
        connection.read_response()
    except (redis.ResponseError, redis.AuthenticationError) as error:
        connection.disconnect()
        raise ConfigError(
            f"Redis refused MONITOR: {error}. Give --url for a user that may run it."
        ) from None
    except redis.RedisError as error:
        raise Unavailable(f"Can't reach Redis: {error}") from None
    return connection
