"""From a URL to the address of the primary that holds a key."""

from typing import Any
from urllib.parse import quote

import redis

from ..errors import ConfigError
from ..settings import Settings

Options = dict[str, Any]


class Topology:
    """One server: redis://, rediss://, unix:// or "private"."""

    def __init__(self, url: str) -> None:
        self.options: Options = dict(redis.connection.parse_url(url))
        self.database: int = self.options.get("db", 0)
        # Safe to show: it has no credentials.
        self.label: str = self.options.get("path") or "{}:{}".format(
            self.options.get("host", "localhost"), self.options.get("port", 6379)
        )

    def locate(self, key: str, timeout: float) -> Options:
        """Arguments for a redis-py connection, `connection_class` among them."""
        return self.options


def topology_of(settings: Settings) -> Topology:
    url = settings.url
    if not url:
        raise ConfigError(
            "No Redis URL is set. Run `dispatcher init` for a private Redis, or set DISPATCHER_URL "
            "or `url` in dispatcher.toml, such as redis://localhost:6379/0."
        )
    if url == "private":
        from ..paths import socket_path

        url = "unix://" + quote(str(socket_path(settings, "redis")))
    try:
        return Topology(url)
    except ValueError:
        # redis-py's own message may quote part of a password.
        raise ConfigError(
            "The Redis URL isn't valid. Use redis://[user:password@]host:port/0, rediss://, "
            'unix:///path or "private", and percent-encode any / ? # or @ in the password.'
        ) from None
