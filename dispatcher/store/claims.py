"""A runner's conversation with the store: one numbered call settles and claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

import orjson

from ..connection.endpoint import Argument, Call
from ..connection.link import Link
from .namespace import Namespace

# A connection that is silent for half of this is replaced.
DEADLINE_SECONDS = 8.0
# An event loop may be waiting for one, and a usual call can take its place.
CONFIRM_WITHIN_SECONDS = 0.5

# How an attempt ended. A failure began `ago` milliseconds back and `took` microseconds;
# see `lua/parts/delivery/retry.lua` and `lua/parts/delivery/settle.lua`.
Outcome = dict[str, Any]
# A success, for the journal: id, topic, origin (see `model/envelope.py`), attempt, monotonic start
# and seconds. A result may follow.
Run = tuple[str, str, int, int, float, float]


class Attached(NamedTuple):
    """Inside the JSON, Lua would read them twice. It has the first one's place in ARGV instead."""

    texts: Sequence[bytes]


@dataclass(slots=True)
class Want:
    queue: str
    most: int  # may look ahead
    slots: int  # how many could start at once
    batch_size: int | bool = False
    usual_cost: float = 1.0  # milliseconds
    followers: int = 0  # the most to add as a series, if it can have only one


@dataclass(slots=True)
class Request:
    """See `lua/settle_and_claim.lua`. Handlers are named by their queues."""

    runner: str
    call: int
    lease: int
    alone: bool
    succeeded: dict[str, list[str]] = field(default_factory=dict)  # tickets
    outcomes: list[Outcome] = field(default_factory=list)
    progress: list[dict[str, str]] = field(default_factory=list)
    measures: dict[str, dict[str, int]] = field(default_factory=dict)
    # A queue, a tenant, its runs, their milliseconds, and the handler's usual cost.
    tenant_times: list[tuple[str, str, int, float, float]] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    series: tuple[str, int] | bool = False  # the queue of one that it ends, and the place reached
    # Handing over; see `lua/parts/delivery/handover.lua`.
    offers: bool = False
    serves: dict[str, int] | bool = False  # when it changes: batch sizes, or -1 if left out
    accepted: int = 0  # the call whose offer was last taken up


class Claimed(NamedTuple):
    more_in_seconds: float | None  # None: not until a wake-up
    most_attempts: int
    tickets: list[bytes]
    entries: list[bytes]


class Reply(NamedTuple):
    claimed: list[Claimed]  # one for each want
    now_ms: int
    forgot: bool  # Redis went back in time, and may hold what this runner has settled
    errors: dict[str, str]  # by queue: nothing of that step was done


class Handover:
    """A message from `lua/parts/delivery/handover.lua`."""

    __slots__ = ("call", "entry", "most_attempts", "now_ms", "queue", "ticket")

    def __init__(self, message: bytes) -> None:
        call, now, queue, attempts, self.ticket, self.entry = message.split(b" ", 5)
        self.call, self.now_ms, self.queue = int(call), int(now), queue.decode()
        self.most_attempts = int(attempts)


class LeaseLost(Exception):
    def __init__(self, store_id: str | None) -> None:
        self.store_id = store_id


class Claims:
    def __init__(self, endpoint: Namespace, by: dict[str, Any] | None = None) -> None:
        """`by` is who runs the attempts, for the journal."""
        self.link, self._by = Link(endpoint, DEADLINE_SECONDS), orjson.dumps(by or {})
        self._endpoint, self.confirming = endpoint, Link(endpoint, CONFIRM_WITHIN_SECONDS)

    def close(self) -> None:
        self.link.close()
        self.confirming.close()

    def settle_and_claim(
        self,
        request: Request,
        runs: dict[str, list[Run]] | None = None,
        once_sent: Callable[[], None] | None = None,
    ) -> Reply:
        clock, plain_runs = orjson.dumps(monotonic()), orjson.dumps(runs) if runs else b""
        arguments: list[Argument] = [b"", self._by, clock, plain_runs]

        def attach(attached: Attached) -> int:
            arguments.extend(attached.texts)
            return len(arguments) - len(attached.texts) + 1

        arguments[0] = orjson.dumps(request, attach)
        state, detail, *rest = self.link.call(Call("settle_and_claim", arguments, (), once_sent))
        if state == b"lost":
            raise LeaseLost(detail and detail.decode())
        claimed = [
            Claimed(None if wait < 0 else wait / 1000, attempts, taken[::2], taken[1::2])
            for wait, attempts, taken in zip(rest[1::3], rest[2::3], rest[3::3], strict=True)
        ]
        errors = [each.decode(errors="replace") for each in rest[0]]
        by_queue = dict(zip(errors[::2], errors[1::2], strict=True)) if errors else {}
        return Reply(claimed, detail, state == b"behind", by_queue)

    def confirm(self, runner: str, queue: str, place: int) -> bool:
        """Says that those before that place of its series have succeeded. False: don't start it."""
        key = self._endpoint.key("series", queue)
        command = (b"ZADD", key, b"XX", b"GT", b"CH", place, runner)
        return bool(self.confirming.call(Call(None, command)))

    def due(self) -> dict[str, float]:
        """Every queue that has work, and the seconds until it can be claimed."""
        flat = self.link.call(Call("due"))
        return {name.decode(): ms / 1000 for name, ms in zip(flat[::2], flat[1::2], strict=True)}


def due_ms(ticket: bytes) -> int:
    return int(ticket[:13])


def needs_its_entry(ticket: bytes) -> bool:
    """When it ends, in Lua: it counts for a tenant, or may have been given its series's key."""
    return ticket[-1] in b"tf"


def follows_another(ticket: bytes) -> bool:
    """In a series."""
    return ticket.endswith(b"f")


def series_place(call: int, place: int) -> int:
    return call * 1000 + place
