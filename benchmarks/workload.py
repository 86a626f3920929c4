"""The events and handlers that every Python system runs. Needs only the standard library."""

import asyncio
import itertools
import json
import os
import time
from typing import Any

Data = dict[str, Any]

JOB: dict[str, Any] = json.loads(os.environ["BENCHMARK_JOB"])
URL: str = JOB["url"]
EVENT: Data = JOB["event"]
# "drain", "latency" or "wait" in a worker, so that a peer can use its best settings for each.
WORK: str | None = JOB.get("work")
AT_ONCE: int = JOB["at_once"]

_handled = itertools.count(1)
_mark_every: int = JOB.get("mark_every", 1)
_marks = os.open(JOB["marks"], os.O_WRONLY | os.O_APPEND)


def now() -> int:
    """Microseconds on a clock that all processes share, always with as many digits."""
    return int(EVENT["sent"]) + time.monotonic_ns() // 1000


def mark(count: int, sent: int = 0) -> None:
    os.write(_marks, b"[%d,%d,%d]\n" % (count, now(), sent))


def _trivial(data: Data) -> None:
    if (count := next(_handled)) % _mark_every == 0:
        mark(count, data["sent"])


def _waiting(data: Data) -> None:
    time.sleep(JOB["wait_seconds"])
    _trivial(data)


async def _atrivial(data: Data) -> None:
    _trivial(data)


async def _awaiting(data: Data) -> None:
    await asyncio.sleep(JOB["wait_seconds"])
    _trivial(data)


handle, ahandle = (_waiting, _awaiting) if WORK == "wait" else (_trivial, _atrivial)
