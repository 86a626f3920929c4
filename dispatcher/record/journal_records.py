"""Reads the journal's records. The scripts that write them call `core/journal.lua`."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson

from ..model import envelope
from .schema import storable

END, NUL = b"\x1e", b"\\u0000"
PUBLISHED, FOUND, SUCCEEDED, CHANGED, GROUP, RESTORED = b"PFSDGR"
DECLARED = b"\x1d"  # a whole record, and a byte that JSON never has
Route = tuple[tuple[str, ...], int]  # the queues, and for how long the id is remembered
Fields = tuple[Any, ...]


def records_in(journal: bytes, position: int) -> Iterator[tuple[int, int, Fields]]:
    """Each one's position, kind and fields."""
    for record in journal.split(END)[:-1]:
        try:
            fields = _fields_of(record)
        except (ValueError, LookupError):
            pass  # it becomes a dead letter in Redis, and is seen there
        else:
            yield position, record[0], fields
        position += len(record) + 1


def changes_declarations(journal: bytes) -> bool:
    return DECLARED in journal


def _fields_of(record: bytes) -> Fields:
    kind = record[0]
    head, _, rest = record[1:].partition(b"\n")
    if kind in (PUBLISHED, FOUND):
        if not (event := envelope.read(rest)) or type(event.topic) is not str:
            raise ValueError
        if rest.count(NUL):
            event = event._replace(id=storable(event.id), key=event.key and storable(event.key))
        place = _route(head) if kind == PUBLISHED else orjson.loads(head)
        return place, event, rest.partition(b"\n")[2].decode()
    if kind == SUCCEEDED:
        report = orjson.loads(rest)
        for runs in report["runs"].values() if rest.count(NUL) else ():
            for run in runs:
                run[0] = storable(run[0])
        return int(head), report
    if kind == CHANGED:
        change = orjson.loads(head)
        return (change | {"id": storable(change["id"])},)
    # A kind from a newer version is passed over.
    return (orjson.loads(head),) if kind in (GROUP, RESTORED) else ()


@lru_cache(maxsize=4096)
def _route(head: bytes) -> Route:
    route, _, dedupe_for = head.rpartition(b"]")
    return tuple(each["id"] for each in orjson.loads(route + b"]")), int(dedupe_for or 0)
