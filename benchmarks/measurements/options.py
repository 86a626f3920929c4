"""Order, failures, emits, groups, tasks, patterns, the inbox, fan-out and many subscribers."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import takewhile
from statistics import median
from typing import Any

from ..catalog import GROUPMQ, HERE, System
from ..rig import Rig
from .basics import Figures, publish, waits_in, waits_to_start, work_through

ORDERED = {"ordered": True}
LARGE_BYTES, LARGE_EVENTS, FAN_OUT = 500_000, 20, 20
SUBSCRIBERS, LONE_EVENTS, LONE_GAP_SECONDS = 50, 200, 0.02


def drain_with(rig: Rig, system: System, figure: str, backlog: int, **job: Any) -> Figures:
    yield figure, "", work_through(rig, system, min(backlog, system.backlog), **job)[0]


def one_at_a_time(rig: Rig, system: System) -> Figures:
    ways = {"one key": {"keys": 1, "options": ORDERED}}
    if system is not GROUPMQ:
        ways["max_running=1"] = {"options": {"max_running": 1}}
        ways["one key, async"] = ways["one key"] | {"style": "async"}
    for variant, job in ways.items():
        yield "one-at-a-time", variant, work_through(rig, system, 20_000, **job)[0]


def task_result(rig: Rig, system: System) -> Figures:
    warm_up, count = 1000 if system.node else 50, rig.size(300)
    rig.run(system, "fill", count=1, results=True)
    with rig.start(system, "work", work="latency", mark_every=1, results=True) as worker:
        worker.wait_for(1)
        worker.wait_until_idle()
        marks = rig.run(system, "call", count=warm_up + count, gap_seconds=0.003, results=True)
    yield "task-result", "", median(waits_in(marks[warm_up:]))


def patterns(rig: Rig, system: System) -> Figures:
    for figure, new in (("new-topics", True), ("known-topic", False)):
        rig.redis.flushall()
        yield from publish(rig, system, figure, "publish", patterns=1000, new_topics=new)


def inbox(rig: Rig, system: System) -> Figures:
    php = ["php", str(HERE / "inbox.php")]
    yield "inbox", "", median(waits_to_start(rig, system, rig.size(300), 0.01, php))


def copies(rig: Rig, system: System) -> Figures:
    def used_after(count: int) -> int:
        rig.run(system, "fill", count=count, bytes=LARGE_BYTES, fan_out=FAN_OUT, journaled=False)
        time.sleep(0.1)  # for Redis to free the producer's buffers
        return int(rig.info()["used_memory"])

    before = used_after(1)
    yield "copies", "", (used_after(LARGE_EVENTS) - before) / LARGE_EVENTS / LARGE_BYTES


def lone_event(rig: Rig, system: System) -> Figures:
    """The calls of all clients, the publish included, less those of as long a time at rest."""
    count = rig.size(LONE_EVENTS)
    rig.run(system, "fill", count=1)
    with ExitStack() as stack:
        first = stack.enter_context(rig.start(system, "work", work="latency"))
        others = [
            stack.enter_context(rig.start(system, "work", first.folder, work="latency"))
            for _ in range(rig.size(SUBSCRIBERS) - 1)
        ]
        first.wait_for(1)
        while (first.folder / "log").read_text().count(" serves ") <= len(others):
            if any(each.process.poll() is not None for each in (first, *others)):
                raise first.failure("lost a subscriber")
            time.sleep(0.5)
        time.sleep(2)

        def trickle() -> None:
            pace = {"warm_up": 0, "rest_seconds": 0, "gap_seconds": LONE_GAP_SECONDS}
            rig.run(system, "trickle", count=count, **pace)
            first.wait_for(1 + count)

        calls, seconds = _calls_during(rig, trickle)
        at_rest, _ = _calls_during(rig, lambda: time.sleep(seconds))
    yield "lone-event", "", (calls - at_rest) / count


def _calls_during(rig: Rig, act: Callable[[], object]) -> tuple[int, float]:
    with rig.redis.monitor() as monitor:
        began = time.monotonic()
        act()
        seconds = time.monotonic() - began
        rig.redis.echo("done")
        commands = takewhile(lambda each: each["command"] != "ECHO done", monitor.listen())
        return sum(each["client_type"] != "lua" for each in commands), seconds
