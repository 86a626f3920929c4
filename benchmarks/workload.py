"""The events and handlers that every Python system runs. Needs only the standard library."""

import asyncio
import itertools
import json
import os
import socket
import time
from typing import Any

Data = dict[str, Any]

JOB: dict[str, Any] = json.loads(os.environ["BENCHMARK_JOB"])
URL: str = JOB["url"]
EVENT: Data = JOB["event"]
# What a worker's handler does, which also lets a peer use its best settings for each row.
WORK: str | None = JOB.get("work")
AT_ONCE: int = JOB["at_once"]
RESULTS: bool = JOB.get("results", False)
HANG_TIMEOUT_SECONDS = 2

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


def _failing(data: Data) -> None:
    _trivial(data)
    raise ValueError("a planned failure")


def _failing_anew(data: Data) -> None:
    try:
        _failing(data)
    except ValueError as error:
        raise LookupError(f"order {time.monotonic_ns()} has no address") from error


def _computing(data: Data) -> None:
    done_at = time.thread_time() + JOB["cpu_seconds"]
    while time.thread_time() < done_at:
        sum(range(1000))
    _trivial(data)


def _crowded(data: Data) -> None:
    """Marks the start of the first event, and of those that say when they were sent."""
    if next(_handled) == 1 or data["sent"] != EVENT["sent"]:
        mark(0, data["sent"])
    time.sleep(JOB["wait_seconds"])


def hang() -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.recv(1)


async def _atrivial(data: Data) -> None:
    _trivial(data)


async def _awaiting(data: Data) -> None:
    await asyncio.sleep(JOB["wait_seconds"])
    _trivial(data)


_HANDLERS = {
    "wait": _waiting,
    "fail": _failing,
    "fail-anew": _failing_anew,
    "compute": _computing,
    "crowd": _crowded,
}
handle = _HANDLERS.get(WORK or "", _trivial)
ahandle = _awaiting if WORK == "wait" else _atrivial
