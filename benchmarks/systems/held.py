"""The bare loop at its fastest: one held connection with no timeout, in place of the pool."""

from .bare import publish, publish_many, work

__all__ = ["publish", "publish_many", "work"]
