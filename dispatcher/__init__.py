"""Events on Redis that are handled at once and never lost."""

from .app import Dispatcher
from .errors import (
    ConfigError,
    DispatcherError,
    Full,
    InvalidEvent,
    Reject,
    RequestFailed,
    RequestTimeout,
    Retry,
    Unavailable,
)
from .event import Event
from .group import Group
from .units import Rate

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
    "Unavailable",
]
