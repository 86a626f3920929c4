"""The ``[dashboard]`` table, which both ``dispatcher up`` and ``dispatcher dashboard`` read."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DashboardSettings:
    enabled: bool = True
    """Whether ``dispatcher up`` starts the dashboard, given the ``web`` extra."""
    host: str = "127.0.0.1"
    port: int = 8787
    password: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
