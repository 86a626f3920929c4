"""The HTTP door: `dispatcher ingest`, or `Door(app)` mounted in any ASGI application."""

from .door import Door
from .settings import IngestSettings

__all__ = ["Door", "IngestSettings"]
