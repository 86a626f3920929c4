"""Repairs what supervisord can't: its own death, programs it gave up on, and hung subscribers."""

from .repairs import watch

__all__ = ["watch"]
