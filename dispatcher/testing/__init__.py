"""For your own tests. pytest loads this package on every run, so it imports nothing until asked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .events import Published, capture, make_event
    from .server import throwaway_redis

__all__ = ["Published", "capture", "make_event", "throwaway_redis"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    module = "server" if name == "throwaway_redis" else "events"
    return getattr(import_module(f"{__name__}.{module}"), name)
