"""Events on Redis that are handled at once and never lost."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    ConfigError,
    DispatcherError,
    Full,
    InvalidEvent,
    Reject,
    RequestFailed,
    RequestTimeout,
    Retry,
    SpoolFull,
    Unavailable,
)
from .units import Rate

if TYPE_CHECKING:
    from .app import Dispatcher
    from .event import Event
    from .group import Group
else:
    # Every pytest run imports this package for its plugin, and shouldn't pay for redis-py.
    def __getattr__(name: str) -> object:
        module = {"Dispatcher": "app", "Event": "event", "Group": "group"}.get(name)
        if not module:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{module}", __name__), name)


__all__ = [
    "ConfigError",
    "Dispatcher",
    "DispatcherError",
    "Event",
    "Full",
    "Group",
    "InvalidEvent",
    "Rate",
    "Reject",
    "RequestFailed",
    "RequestTimeout",
    "Retry",
    "SpoolFull",
    "Unavailable",
]
