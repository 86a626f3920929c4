"""Successes that take more than letting go, as `store/lua/parts/delivery/settle.lua` reads them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Literal, NamedTuple, TypeAlias

from orjson import dumps

from ..model.codec import encode
from ..model.envelope import SETTLED_WITHOUT_LUA, body
from ..model.errors import InvalidEvent
from ..model.event import Event
from ..model.status import RESULT_NOT_KEPT
from ..model.steering import Reject
from ..model.task_signature import Misfit
from ..store.claims import Attached, Outcome, Run, needs_its_entry
from ..store.results import stored_result

# A delivery or an emitted event is at most one unit of a script's work, as is this much data.
MOST_WORK_PER_CALL, BYTES_PER_UNIT = 200, 4096
Text: TypeAlias = str | Literal[False]
_KNOWN_TO_RUNNERS = SETTLED_WITHOUT_LUA | {"group"}


class Success(NamedTuple):
    ticket: bytes
    run: tuple[Any, ...]  # with any result that is kept
    result: Text = False
    error: Text = False  # why its result isn't kept
    group: Text = False  # if Lua needn't read its entry: its group, or "" if it has none
    emitted: Sequence[tuple[str, object, bytes]] = ()  # a topic, options and a body
    work: float = 1

    @property
    def has_news(self) -> bool:
        return bool(self.result or self.error or self.emitted)


def success(
    queue: str, ticket: bytes, event: Event, run: Run, result: object, max_size: int
) -> Success:
    kept: Text = False
    why_not: Text = False
    group: Text = False
    told: tuple[Any, ...]
    size, state, told = 0, event._state or {}, run
    if (is_awaited := "group" in state or "reply" in state) or "tracked" in state:
        try:
            kept = "null" if result is None else _kept(result, max_size)
            size, told = len(kept), (*run, kept)
        except InvalidEvent as error:
            why_not = f"{RESULT_NOT_KEPT}{error}"
            if is_awaited:
                raise Reject(why_not) from None
    if _KNOWN_TO_RUNNERS.issuperset(state) and not needs_its_entry(ticket):
        group = state.get("group", "")
        kept = kept and stored_result(queue, run[0], kept)
    emitted = []
    for each in event.emitted or ():
        has_only_its_cause = len(each.options) == 1
        options = dumps(run[0]).decode() if has_only_its_cause else each.options
        emitted.append((each.topic, options, body(each.id or "", each.after_id)))
        size += len(each.after_id) + BYTES_PER_UNIT // (2 if has_only_its_cause else 1)
    work = (1 if group is False else 0.2) + size / BYTES_PER_UNIT
    return Success(ticket, told, kept, why_not, group, emitted, work)


def _kept(result: object, max_size: int) -> str:
    if isinstance(result, InvalidEvent):  # see `TaskSignature.write_result`
        raise result
    encoded = encode(result.value if type(result) is Misfit else result, "the return value")
    if len(encoded) > max_size:
        raise InvalidEvent(f"it returned more than {max_size:,} bytes.")
    return encoded.decode()


def as_outcomes(queue: str, successes: Sequence[Success]) -> Iterator[Outcome]:
    """Each is about as much as one call should settle."""
    first, work = 0, 0.0
    for end, each in enumerate(successes, 1):
        work += each.work
        if work >= MOST_WORK_PER_CALL or end == len(successes):
            yield _as_outcome(queue, successes[first:end]) | {"work": work}
            first, work = end, 0


def _as_outcome(queue: str, successes: Sequence[Success]) -> Outcome:
    """By column, since Lua is slow to make a table for each."""
    tickets, runs, results, errors, groups, emitted, _ = zip(*successes, strict=True)
    columns = {"results": results, "errors": errors, "groups": groups}
    outcome: Outcome = {
        "kind": "succeeded",
        "queue": queue,
        "tickets": list(map(bytes.decode, tickets)),
        "runs": Attached([dumps({queue: runs})]),
    } | {name: column for name, column in columns.items() if column.count(False) < len(column)}
    if any(emitted):
        topics, options, bodies = zip(*chain.from_iterable(emitted), strict=True)
        outcome["emitted"] = {"topics": topics, "options": options, "bodies": Attached(bodies)}
        outcome["emitted_until"] = list(accumulate(map(len, emitted)))
    return outcome
