"""What a group's handlers returned."""

from typing import Any, NamedTuple

import orjson

from ..connection.endpoint import Call
from ..connection.link import Operation
from ..model.errors import ConfigError


class Result(NamedTuple):
    queue: str  # '' if 0.1.0 stored it
    item: int
    value: Any


def group_results(group_id: str, handler: str | None) -> Operation[list[Result]]:
    """In order of finishing. Handlers that return nothing are left out, if any other does."""
    results: list[Result] = []
    queue = b""
    while (reply := (yield Call("results", [group_id, len(results), handler or ""]))) and reply[1]:
        queue = reply[0]
        results += (_read(stored, at) for at, stored in enumerate(reply[1], len(results)))
    if reply is None:
        raise ConfigError(
            f"There is no group {group_id!r} with a summary. Results are kept for groups "
            "published with summary=, until a day after it fires."
        )
    wanted = {queue.decode()} if handler else {r.queue for r in results if r.value is not None}
    return [each for each in results if each.queue in wanted] if wanted else results


def _read(stored: bytes, position: int) -> Result:
    """See `lua/parts/publishing/groups.lua`."""
    if not stored.startswith(b"\x01"):
        return Result("", position, orjson.loads(stored))
    queue, item, value = stored[1:].split(b" ", 2)
    return Result(queue.decode(), int(item), orjson.loads(value))


def results_by_item(results: list[Result]) -> dict[int, Any]:
    if len(queues := {each.queue for each in results}) > 1:
        raise ConfigError(
            f"{' and '.join(sorted(queues))} returned results. Say which with handler=."
        )
    return {each.item: each.value for each in sorted(results, key=lambda each: each.item)}


def stored_result(queue: str, event_id: str, result: str) -> str:
    """Its twin is in `lua/parts/publishing/groups.lua`. A member's id ends with its index."""
    return f"\1{queue} {event_id.rpartition('-')[2]} {result}"
