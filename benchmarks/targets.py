"""What each figure must reach, what it aims at, and how a run compares."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .catalog import BARE, BULLMQ, PEERS, PRODUCT, SYSTEMS, System
from .rig import AT_ONCE, EVENT_BYTES, WAIT_SECONDS

# By figure, then by system and variant.
Samples = dict[str, dict[tuple[str, str], list[float]]]


@dataclass(frozen=True)
class Target:
    """Bounds that must all hold: times the best peer, times the bare loop, or in the unit."""

    peer: float | None = None
    bare: float | None = None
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


_RATE = "events/s"
_LIMIT = AT_ONCE / WAIT_SECONDS
FIGURES = {
    "drain": Figure("Drain a backlog", _RATE, Target(peer=5, bare=4), Target(peer=10)),
    "publish": Figure("Publish, one at a time", _RATE, Target(peer=2, bare=1), Target(bare=1.3)),
    "apublish": Figure(
        "Async publish, one at a time", _RATE, Target(peer=1), Target(peer=2), rival=_async_python
    ),
    "apublish-100": Figure(
        "Async publish, from 100 tasks", _RATE, Target(peer=3), Target(peer=6), rival=_async_python
    ),
    "publish-many": Figure(
        "Publish in bulk", _RATE, Target(peer=3), Target(peer=6), rival=lambda peer: peer is BULLMQ
    ),
    "latency-p50": Figure("Idle latency, p50", "µs", Target(peer=1), Target(peer=0.5), True),
    "latency-p99": Figure("Idle latency, p99", "µs", Target(peer=1), Target(peer=0.5), True),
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
        reached = {
            "peer": ours.median / best.median if best else None,
            "bare": ours.median / bare.median if bare else None,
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
        return Verdict(ours.variant, reached["peer"], reached["bare"], must, aim)

    present = {entry.system for entry in entries}
    return Comparison(
        entries,
        best_peer=best.system if best else None,
        missing_peers=[name for name in rivals if best and name not in present],
        verdicts=[judge(entry) for entry in entries if entry.system == PRODUCT.name],
    )


def bounds(target: Target | None) -> dict[str, float]:
    return {kind: bound for kind, bound in vars(target or Target()).items() if bound is not None}
