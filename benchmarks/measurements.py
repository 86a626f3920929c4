"""How each figure is measured. Every system goes through the same functions."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median, quantiles

from .catalog import BULLMQ, PRODUCT, System
from .rig import AT_ONCE, NOT_TIMED, Child, Mark, Rig

PUBLISH_SECONDS = 0.4
LATENCY_EVENTS = 300
LATENCY_GAP_SECONDS = 0.003
WAITING_EVENTS = 6000
STORED_EVENTS = 5000
IDLE_SECONDS = 20
SOAK_EVENTS = 10_000_000
SOAK_WAVES = 20

# A figure's name, its variant ("" if it has only one) and its value.
Figures = Iterator[tuple[str, str, float]]


def drain(rig: Rig, system: System) -> Figures:
    for style in _styles(system):
        rate, redis_cpu = _work_through(rig, system, "drain", style, system.backlog)
        yield "drain", style, rate
        yield "redis-cpu-drain", style, redis_cpu


def wait(rig: Rig, system: System) -> Figures:
    backlog = min(system.backlog, WAITING_EVENTS * (2 if system.node else 1))
    for style in _styles(system):
        yield "wait", style, _work_through(rig, system, "wait", style, backlog)[0]


def publish(rig: Rig, system: System, figure: str, do: str, tasks: int = 1) -> Figures:
    before = rig.redis_cpu_seconds()
    warm, last = rig.run(
        system, do, tasks=tasks, warm_up_seconds=system.warm_up_seconds, seconds=PUBLISH_SECONDS
    )
    yield figure, "", _per_second(warm, last)
    if figure == "publish":
        yield "redis-cpu-publish", "", (rig.redis_cpu_seconds() - before) / last.done * 1e6


def latency(rig: Rig, system: System) -> Figures:
    warm_up = 5000 if system.node else 50
    rig.run(system, "fill", count=1)
    with rig.start(system, "work", work="latency", mark_every=1) as worker:
        worker.wait_for(1)
        rig.run(
            system,
            "trickle",
            warm_up=warm_up,
            rest_seconds=2 * system.warm_up_seconds,
            count=LATENCY_EVENTS,
            gap_seconds=LATENCY_GAP_SECONDS,
        )
        marks = worker.wait_for(1 + warm_up + LATENCY_EVENTS)
    waits = [mark.at - mark.sent for mark in marks if mark.sent != NOT_TIMED]
    yield "latency-p50", "", median(waits)
    yield "latency-p99", "", quantiles(waits, n=100, method="inclusive")[98]


def redis_memory(rig: Rig, system: System) -> Figures:
    def used_after(count: int) -> int:
        rig.run(system, "fill", count=count)
        time.sleep(0.1)  # for Redis to free the producer's buffers
        return int(rig.info()["used_memory"])

    # The first events pay for scripts and empty structures, which no later event does.
    before = used_after(200)
    yield "redis-memory", "", (used_after(STORED_EVENTS) - before) / STORED_EVENTS


def idle(rig: Rig, system: System) -> Figures:
    def reading(worker: Child) -> tuple[int, float]:
        cpu_seconds = sum(sum(each.cpu_times()[:2]) for each in worker.family())
        return rig.info()["total_commands_processed"], cpu_seconds

    for handlers, variant in ((1, "1 handler"), (500, "500 handlers")):
        rig.redis.flushall()
        rig.run(system, "fill", count=1, handlers=handlers)
        with rig.start(system, "work", work="drain", handlers=handlers) as worker:
            worker.wait_for(1)
            # That event's history is rolled up once, as its minute ends.
            time.sleep(62 - time.time() % 60)
            commands, cpu_seconds = reading(worker)
            time.sleep(IDLE_SECONDS)
            later_commands, later_cpu_seconds = reading(worker)
            # A subscriber that has stopped working would be the quietest of all.
            rig.run(system, "fill", count=1, handlers=handlers)
            worker.wait_for(2)
        # One of the commands is the first reading's own.
        yield "idle-commands", variant, (later_commands - commands - 1) / IDLE_SECONDS
        yield "idle-cpu", variant, (later_cpu_seconds - cpu_seconds) / IDLE_SECONDS * 100


def subscriber_memory(rig: Rig, system: System) -> Figures:
    wave = SOAK_EVENTS // SOAK_WAVES
    peaks: list[int] = []
    with rig.start(system, "work", work="drain", mark_every=wave) as worker:

        def weigh() -> None:
            peaks[-1] = max(peaks[-1], sum(each.memory_info().rss for each in worker.family()))

        for number in range(1, SOAK_WAVES + 1):
            peaks.append(0)
            with rig.start(system, "fill", count=wave):
                worker.wait_for(number * wave, meanwhile=weigh)
            weigh()
    yield "subscriber-memory", "", max(peaks) / 2**20
    yield "subscriber-growth", "", (max(peaks[-2:]) - max(peaks[:2])) / 2**20


def import_time(rig: Rig, system: System) -> Figures:
    def milliseconds(statement: str) -> float:
        code = f"from time import perf_counter as t; at = t(); {statement}; print(t() - at)"
        command = [sys.executable, "-c", code]
        return 1000 * float(subprocess.check_output(command, cwd=rig.folder, env=rig.environ))

    for _ in range(5):
        ours = milliseconds("from dispatcher import Dispatcher")
        yield "import", "", ours - milliseconds("import redis")


def _styles(system: System) -> tuple[str, ...]:
    """A peer runs the kind of handler that it is fastest with, and this product runs both."""
    return ("def", "async") if system is PRODUCT else ("",)


def _work_through(
    rig: Rig, system: System, work: str, style: str, backlog: int
) -> tuple[float, float]:
    """Events a second after the first fifth, and Redis's microseconds for each event."""
    rig.redis.flushall()
    rig.run(system, "fill", count=backlog, style=style)
    before = rig.redis_cpu_seconds()
    with rig.start(system, "work", work=work, style=style, mark_every=backlog // 5) as worker:
        first, *_, last = worker.wait_for(backlog)
        return _per_second(first, last), (rig.redis_cpu_seconds() - before) / backlog * 1e6


def _per_second(first: Mark, last: Mark) -> float:
    return (last.done - first.done) / (last.at - first.at) * 1e6


@dataclass(frozen=True)
class Row:
    measure: Callable[[Rig, System], Figures]
    applies_to: Callable[[System], bool] = lambda system: True
    every_round: bool = True
    long: bool = False


def _ours(system: System) -> bool:
    return system is PRODUCT


ROWS = {
    "drain": Row(drain),
    "publish": Row(partial(publish, figure="publish", do="publish")),
    "apublish": Row(
        partial(publish, figure="apublish", do="apublish"),
        lambda system: system.asynchronous and not system.node,
    ),
    "apublish-100": Row(
        partial(publish, figure="apublish-100", do="apublish", tasks=AT_ONCE),
        lambda system: system.asynchronous,
    ),
    "publish-many": Row(
        partial(publish, figure="publish-many", do="publish_many"),
        lambda system: system in (PRODUCT, BULLMQ),
    ),
    "latency": Row(latency),
    "wait": Row(wait, lambda system: system.runs_many_at_once),
    "redis-memory": Row(redis_memory, every_round=False),
    "import": Row(import_time, _ours, every_round=False),
    "idle": Row(idle, _ours, every_round=False, long=True),
    "subscriber-memory": Row(subscriber_memory, _ours, every_round=False, long=True),
}
