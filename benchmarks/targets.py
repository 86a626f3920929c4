"""What each figure must reach, what it aims at, and how a run compares."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .catalog import (
    BARE,
    CELERY,
    FASTEST,
    GROUPMQ,
    IN_BULK,
    PEERS,
    PRODUCT,
    RELEASED,
    SYSTEMS,
    System,
)
from .rig import AT_ONCE, EVENT_BYTES, WAIT_SECONDS

# By figure, then by system and variant.
Samples = dict[str, dict[tuple[str, str], list[float]]]


@dataclass(frozen=True)
class Target:
    """Bounds that must all hold: times the best peer, the bare loop or the release, or a value."""

    peer: float | None = None
    bare: float | None = None
    released: float | None = None
    value: float | None = None


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    must: Target | None = None
    aim: Target | None = None
    lower_is_better: bool = False
    rival: Callable[[System], bool] = lambda peer: True


def _async_python(peer: System) -> bool:
    return peer.asynchronous and not peer.node


def _at_most(title: str, unit: str, must: float, aim: float | None = None) -> Figure:
    return Figure(title, unit, Target(value=must), Target(value=aim) if aim else None, True)


def _latency(title: str, must: float, aim: float) -> Figure:
    return Figure(title, "µs", Target(peer=must), Target(peer=aim), lower_is_better=True)


def _faster(title: str, must: float, aim: float | None = None, unit: str = "events/s") -> Figure:
    return Figure(title, unit, Target(released=must), Target(released=aim) if aim else None)


def _beside(
    peers: tuple[System, ...], title: str, must: Target | None, aim: Target | None = None
) -> Figure:
    return Figure(title, _RATE, must, aim, rival=lambda peer: peer in peers)


def _beside_hanging(title: str) -> Figure:
    return Figure(title, "ms", Target(value=50), None, True, lambda peer: peer is CELERY)


_RATE = "events/s"
_LIMIT = AT_ONCE / WAIT_SECONDS
FIGURES = {
    "drain": Figure("Drain a backlog", _RATE, Target(peer=8, bare=4), Target(peer=12)),
    "publish": Figure("Publish, one at a time", _RATE, Target(peer=1.6, bare=1), Target(peer=2)),
    "apublish": Figure(
        "Async publish, one at a time", _RATE, Target(peer=1.4), Target(peer=2), rival=_async_python
    ),
    "apublish-100": Figure(
        "Async publish, from 100 tasks", _RATE, Target(peer=3), Target(peer=6), rival=_async_python
    ),
    "publish-many": _beside(IN_BULK, "Publish in bulk", Target(peer=3), Target(peer=6)),
    "latency-p50": _latency("Idle latency, p50", 0.7, 0.4),
    "latency-p99": _latency("Idle latency, p99", 0.8, 0.5),
    "steady-p50": _latency("Latency at 1,000 a second, p50", 0.8, 0.5),
    "steady-p99": _latency("Latency at 1,000 a second, p99", 0.8, 0.5),
    "busy-p50": _latency("Latency at 4,000 a second, p50", 0.8, 0.5),
    "busy-p99": _latency("Latency at 4,000 a second, p99", 0.8, 0.5),
    "wait": Figure(
        "10 ms handlers, 100 at once",
        _RATE,
        Target(value=0.9 * _LIMIT),
        Target(value=0.97 * _LIMIT),
        rival=lambda peer: peer.runs_many_at_once,
    ),
    "redis-memory": _at_most(
        "Redis memory per waiting event", "bytes", EVENT_BYTES + 120, EVENT_BYTES + 60
    ),
    "one-at-a-time": _beside((GROUPMQ,), "One at a time, in order", Target(peer=2), Target(peer=5)),
    "ordered": _beside((GROUPMQ,), "In order, over 1,000 keys", None),
    "cores": Figure(
        "A burst of CPU-bound work", "% of all cores", Target(value=90), rival=lambda p: p is CELERY
    ),
    "beside-hanging": _beside_hanging("A quick handler's p99, as another hangs 5 times a second"),
    "beside-hanging-burst": _beside_hanging("A quick handler's p99, as 100 events hang at once"),
    "tasks": Figure(
        "Drain tasks, keeping results", _RATE, Target(peer=3), rival=lambda p: p.keeps_results
    ),
    "task-result": Figure(
        "From a call to its result, p50",
        "µs",
        Target(peer=0.5),
        lower_is_better=True,
        rival=lambda peer: peer.keeps_results,
    ),
    "few-tenants": _beside(FASTEST, "Drain 10 tenants, beside plain drains", Target(peer=4)),
    "many-tenants": _beside(FASTEST, "Drain 100,000 tenants, beside plain drains", Target(peer=2)),
    "tenant-script": _at_most("The longest script while doing so", "ms", 10),
    "quiet-tenant": _at_most(
        "A tenant's wait behind another's million, p99", "ms", 2000 * WAIT_SECONDS + 10
    ),
    "lone-event": _at_most("Redis calls for a lone event, 50 subscribers", "calls", 4, 2),
    "failures": _faster("Failed attempts, logged", 4, 10, "attempts/s"),
    "deaths": _faster("Dead letters, each with its own text and a cause", 4, 10, "attempts/s"),
    "emit": _faster("Drain, with one emit from each delivery", 2, 3),
    "group": _faster("Drain a group's members", 2, 3),
    "new-topics": _faster("Publish among 1,000 patterns, each topic new", 3),
    "known-topic": Figure("Publish among 1,000 patterns, to one topic", _RATE),
    "inbox": Figure("From PHP to a handler, p50", "µs", Target(released=0.5), None, True),
    # The allocator rounds 500 kB up.
    "copies": _at_most("A 500 kB event to 20 handlers, in Redis", "copies", 1.25),
    "peek": _at_most("Redis CPU for `peek --id` with 100,000 keys waiting", "ms", 10),
    "traffic": _faster("`traffic` on a 1 GB log", 3, unit="MB/s"),
    "redis-cpu-publish": Figure("Redis CPU per published event", "µs", lower_is_better=True),
    "redis-cpu-drain": Figure("Redis CPU per drained event", "µs", lower_is_better=True),
    "idle-commands": _at_most("An idle subscriber's Redis commands", "a second", 2, 0.5),
    "idle-cpu": _at_most("An idle subscriber's CPU", "% of a core", 0.5),
    "subscriber-memory": _at_most("Keeper and runner, peak resident memory", "MB", 100, 70),
    "subscriber-growth": _at_most("Its growth over ten million events", "MB", 5),
    "import": _at_most("Import time, beyond that of redis", "ms", 30),
}


@dataclass(frozen=True)
class Entry:
    system: str
    variant: str
    median: float
    samples: list[float]

    @property
    def label(self) -> str:
        system = SYSTEMS[self.system]
        note = self.variant or ("" if system.acknowledges else "no acks")
        return system.title + (f" ({note})" if note else "")


@dataclass(frozen=True)
class Verdict:
    """For one of this product's entries. None stands for a comparison that the run lacks."""

    variant: str
    times_best_peer: float | None
    times_bare: float | None
    times_released: float | None
    must: dict[str, bool | None]
    aim: dict[str, bool | None]


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # the best first
    best_peer: str | None
    missing_peers: list[str]  # any of which might have been the best
    verdicts: list[Verdict]


def compare(samples: Samples) -> dict[str, Comparison]:
    return {name: _compare(FIGURES[name], samples[name]) for name in FIGURES if name in samples}


def _compare(figure: Figure, samples: dict[tuple[str, str], list[float]]) -> Comparison:
    entries = [Entry(*who, median(values), values) for who, values in samples.items()]
    entries.sort(key=lambda entry: entry.median, reverse=not figure.lower_is_better)
    rivals = [peer.name for peer in PEERS if peer.acknowledges and figure.rival(peer)]
    best = next((entry for entry in entries if entry.system in rivals), None)
    bare = next((entry for entry in entries if entry.system == BARE.name), None)

    def judge(ours: Entry) -> Verdict:
        released = samples.get((RELEASED.name, ours.variant))
        reached = {
            "peer": ours.median / best.median if best else None,
            "bare": ours.median / bare.median if bare else None,
            "released": ours.median / median(released) if released else None,
            "value": ours.median,
        }

        def holds(value: float | None, bound: float) -> bool | None:
            if value is None:
                return None
            return value <= bound if figure.lower_is_better else value >= bound

        must, aim = (
            {kind: holds(reached[kind], bound) for kind, bound in bounds(target).items()}
            for target in (figure.must, figure.aim)
        )
        return Verdict(
            ours.variant, reached["peer"], reached["bare"], reached["released"], must, aim
        )

    present = {entry.system for entry in entries}
    return Comparison(
        entries,
        best_peer=best.system if best else None,
        missing_peers=[name for name in rivals if best and name not in present],
        verdicts=[judge(entry) for entry in entries if entry.system == PRODUCT.name],
    )


def bounds(target: Target | None) -> dict[str, float]:
    return {kind: bound for kind, bound in vars(target or Target()).items() if bound is not None}
