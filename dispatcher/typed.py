"""`Event[Model]`: turning an event's data into the type that its handler asks for."""

from collections.abc import Callable
from typing import Any


def converter_for(function: Callable[..., Any]) -> Callable[[Any], Any] | None:
    """What to apply to each event's data, if anything. It raises `Reject` for invalid data."""
    return None
