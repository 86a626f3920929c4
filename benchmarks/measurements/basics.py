"""Publishing, draining and latency, and what they cost."""

import time
from collections.abc import Iterator
from statistics import median, quantiles
from typing import Any

from ..catalog import PRODUCT, RELEASED, System
from ..rig import NOT_TIMED, Child, Mark, Rig

PUBLISH_SECONDS = 0.4
WAITING_EVENTS = 6000
STORED_EVENTS = 5000
IDLE_SECONDS = 20
SOAK_EVENTS = 10_000_000
SOAK_WAVES = 20

# A figure's name, its variant ("" if it has only one) and its value.
Figures = Iterator[tuple[str, str, float]]


def drain(rig: Rig, system: System) -> Figures:
    for style in _styles(system):
        rate, redis_cpu = work_through(rig, system, system.backlog, style=style)
        yield "drain", style, rate
        yield "redis-cpu-drain", style, redis_cpu


def wait(rig: Rig, system: System) -> Figures:
    backlog = min(system.backlog, WAITING_EVENTS * (2 if system.node else 1))
    for style in _styles(system):
        yield "wait", style, work_through(rig, system, backlog, "wait", style=style)[0]


def publish(rig: Rig, system: System, figure: str, do: str, tasks: int = 1, **job: Any) -> Figures:
    before = rig.redis_cpu_seconds()
    warm, last = rig.run(
        system,
        do,
        tasks=tasks,
        warm_up_seconds=system.warm_up_seconds,
        seconds=PUBLISH_SECONDS,
        **job,
    )
    yield figure, "", _per_second(warm, last)
    if figure == "publish":
        yield "redis-cpu-publish", "", (rig.redis_cpu_seconds() - before) / last.done * 1e6


def latency(rig: Rig, system: System, figure: str, gap_seconds: float, events: int) -> Figures:
    for style in _styles(system):
        waits = waits_to_start(rig, system, rig.size(events), gap_seconds, style=style)
        yield f"{figure}-p50", style, median(waits)
        yield f"{figure}-p99", style, p99(waits)


def waits_to_start(
    rig: Rig,
    system: System,
    count: int,
    gap_seconds: float,
    producer: list[str] | None = None,
    **job: Any,
) -> list[int]:
    """Microseconds from each publish call to its handler's start, on a worker at rest."""
    warm_up = 5000 if system.node else 50
    rig.redis.flushall()
    rig.run(system, "fill", count=1, **job)
    with rig.start(system, "work", work="latency", mark_every=1, **job) as worker:
        worker.wait_for(1)
        worker.wait_until_idle()
        pace = {"gap_seconds": gap_seconds, "rest_seconds": 2 * system.warm_up_seconds}
        rig.run(system, "trickle", command=producer, warm_up=warm_up, count=count, **pace, **job)
        return waits_in(worker.wait_for(1 + warm_up + count))


def waits_in(marks: list[Mark]) -> list[int]:
    return [mark.at - mark.sent for mark in marks if mark.sent != NOT_TIMED]


def p99(values: list[int]) -> float:
    return quantiles(values, n=100, method="inclusive")[98]


def redis_memory(rig: Rig, system: System) -> Figures:
    def used_after(count: int) -> int:
        rig.run(system, "fill", count=count, journaled=False)
        time.sleep(0.1)  # for Redis to free the producer's buffers
        return int(rig.info()["used_memory"])

    # The first events pay for scripts and empty structures, which no later event does.
    before = used_after(200)
    yield "redis-memory", "", (used_after(STORED_EVENTS) - before) / STORED_EVENTS


def idle(rig: Rig, system: System) -> Figures:
    def reading(worker: Child) -> tuple[int, float]:
        return rig.info()["total_commands_processed"], worker.cpu_seconds()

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
    wave = rig.size(SOAK_EVENTS) // SOAK_WAVES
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
        return 1000 * float(rig.output(system, "-c", code))

    for _ in range(5):
        ours = milliseconds("from dispatcher import Dispatcher")
        yield "import", "", ours - milliseconds("import redis")


def _styles(system: System) -> tuple[str, ...]:
    """A peer runs the kind of handler that it is fastest with, and this product runs both."""
    return ("def", "async") if system in (PRODUCT, RELEASED) else ("",)


def work_through(
    rig: Rig, system: System, backlog: int, work: str = "drain", **job: Any
) -> tuple[float, float]:
    """Events a second after the first fifth, and Redis's microseconds for each event."""
    backlog = rig.size(backlog)
    rig.redis.flushall()
    rig.run(system, "fill", count=backlog, **{"batch": backlog} if job.get("group") else {}, **job)
    before = rig.redis_cpu_seconds()
    # Failing work may move to another process, whose count starts again.
    mark_every = 1 if work.startswith("fail") else backlog // 5
    with rig.start(system, "work", work=work, mark_every=mark_every, **job) as worker:
        marks = worker.wait_for(backlog)
        rate = _per_second(marks[len(marks) // 5 - 1], marks[-1])
        return rate, (rig.redis_cpu_seconds() - before) / backlog * 1e6


def _per_second(first: Mark, last: Mark) -> float:
    return (last.done - first.done) / (last.at - first.at) * 1e6
