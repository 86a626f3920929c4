"""What can be measured, and for which systems."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .catalog import CELERY, FASTEST, GROUPMQ, IN_BULK, PRODUCT, RELEASED, System
from .measurements import basics, commands, neighbours, options
from .measurements.basics import Figures
from .rig import AT_ONCE, Rig


@dataclass(frozen=True)
class Row:
    measure: Callable[[Rig, System], Figures]
    applies_to: Callable[[System], bool] = lambda system: True
    every_round: bool = True
    special: bool = True  # left out when only systems are named


def _only(*systems: System) -> Callable[[System], bool]:
    return lambda system: system in systems


def _drain_with(figure: str, backlog: int, **job: object) -> Callable[[Rig, System], Figures]:
    return partial(options.drain_with, figure=figure, backlog=backlog, **job)


_basic = partial(Row, special=False)
_ours = _only(PRODUCT, RELEASED)
_with_groupmq = _only(PRODUCT, RELEASED, GROUPMQ)
_with_celery = _only(PRODUCT, RELEASED, CELERY)

ROWS = {
    "drain": _basic(basics.drain),
    "publish": _basic(partial(basics.publish, figure="publish", do="publish")),
    "apublish": _basic(
        partial(basics.publish, figure="apublish", do="apublish"),
        lambda system: system.asynchronous and not system.node,
    ),
    "apublish-100": _basic(
        partial(basics.publish, figure="apublish-100", do="apublish", tasks=AT_ONCE),
        lambda system: system.asynchronous,
    ),
    "publish-many": _basic(
        partial(basics.publish, figure="publish-many", do="publish_many"),
        _only(PRODUCT, RELEASED, *IN_BULK),
    ),
    "latency": _basic(partial(basics.latency, figure="latency", gap_seconds=0.003, events=300)),
    "wait": _basic(basics.wait, lambda system: system.runs_many_at_once),
    "redis-memory": _basic(basics.redis_memory, every_round=False),
    "import": _basic(basics.import_time, _ours, every_round=False),
    "steady": Row(
        partial(basics.latency, figure="steady", gap_seconds=0.001, events=1500),
        lambda system: system.backlog >= 5000,  # the others can't keep up
    ),
    "busy": Row(
        partial(basics.latency, figure="busy", gap_seconds=0.00025, events=6000),
        lambda system: system.backlog >= 5000,
    ),
    "one-at-a-time": Row(options.one_at_a_time, _with_groupmq),
    "ordered": Row(
        _drain_with("ordered", 50_000, keys=1000, options=options.ORDERED), _with_groupmq
    ),
    "cores": Row(neighbours.cores, _with_celery),
    "beside-hanging": Row(
        partial(neighbours.beside_hanging, figure="beside-hanging", hangs=1, every=20), _with_celery
    ),
    "beside-hanging-burst": Row(
        partial(neighbours.beside_hanging, figure="beside-hanging-burst", hangs=100, every=10**6),
        _with_celery,
    ),
    "tasks": Row(_drain_with("tasks", 50_000, results=True), lambda system: system.keeps_results),
    "task-result": Row(options.task_result, lambda system: system.keeps_results),
    "few-tenants": Row(
        partial(neighbours.tenants, figure="few-tenants", count=10), _only(PRODUCT, *FASTEST)
    ),
    "many-tenants": Row(
        partial(neighbours.tenants, figure="many-tenants", count=100_000), _only(PRODUCT, *FASTEST)
    ),
    "quiet-tenant": Row(neighbours.quiet_tenant, _only(PRODUCT)),
    "failures": Row(_drain_with("failures", 20_000, work="fail", options={"backoff": 3600}), _ours),
    "deaths": Row(_drain_with("deaths", 20_000, work="fail-anew", options={"attempts": 1}), _ours),
    "emit": Row(_drain_with("emit", 50_000, style="emitting"), _ours),
    "group": Row(_drain_with("group", 75_000, group=True), _ours),
    "patterns": Row(options.patterns, _ours),
    "inbox": Row(options.inbox, _ours),
    "copies": Row(options.copies, _ours, every_round=False),
    "lone-event": Row(options.lone_event, _ours, every_round=False),
    "peek": Row(commands.peek, _ours, every_round=False),
    "traffic": Row(commands.traffic, _ours, every_round=False),
    "idle": Row(basics.idle, _only(PRODUCT), every_round=False),
    "subscriber-memory": Row(basics.subscriber_memory, _only(PRODUCT), every_round=False),
}
