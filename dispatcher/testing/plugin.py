"""The pytest plugin."""

from collections.abc import Iterator

import pytest


@pytest.fixture
def dispatcher_redis() -> Iterator[str]:
    """An empty, real Redis that every Dispatcher uses for this test. Its value is the URL."""
    from .server import throwaway_redis

    with throwaway_redis() as url:
        yield url
