"""The journal, from which recorders read, and what they tell Redis. See `lua/record`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import orjson

from ..connection.endpoint import Argument, Call
from ..connection.link import Link
from ..model.settings import Settings
from .namespace import Namespace

NOTHING_READ = -1
MOST_COMMON_LISTS = 3


class Reader(NamedTuple):
    """A record, and how far it has committed."""

    id: str
    offset: int
    position: int

    def request(self, **more: object) -> bytes:
        given = {name: value for name, value in more.items() if value is not None}
        return orjson.dumps(self._asdict() | given)


@dataclass(frozen=True)
class Reading:
    """`standby`: another recorder has the turn. `foreign`: this isn't the record's Redis. `lost`,
    `restored` (by another record) and `reset`: Redis has only what was read up to `position`.
    `applied`: it has lost writes, and the record that will restore them is yet to be chosen."""

    outcome: Literal["read", "standby", "foreign", "applied", "lost", "restored", "reset"]
    now: int
    store: str
    segments: list[bytes]  # of the journal; all of one script's records are in one
    start: int = 0  # an offset: of the records, or from which to read again
    position: int = NOTHING_READ
    last_read_at: int = 0  # after a loss: Redis still knows of all that had finished by then
    reached_end: bool = False
    resent: str | Literal[False] = False  # a producer's offer
    has_rivals: bool = False  # other records are being kept

    @property
    def size(self) -> int:
        return sum(map(len, self.segments))


class Journal:
    def __init__(self, settings: Settings, deadline: float = 4.0) -> None:
        self.endpoint = Namespace(settings)
        self.link = Link(self.endpoint, deadline, most_failures=3)
        self._owner = os.urandom(6).hex()

    def close(self) -> None:
        self.link.close()

    def call(self, script: str, *arguments: Argument) -> Any:
        return self.link.call(Call(f"record/{script}", arguments))

    def turn_on(self, may_restore: bool) -> tuple[bool, str | None]:
        """Returns whether it was off, and the store's id."""
        was_off, store = self.call("turn_on", int(may_restore))
        return bool(was_off), store.decode() if store else None

    def turn_off(self) -> bool:
        return bool(self.call("turn_off"))

    def read(
        self,
        reader: Reader,
        *,
        place: str,
        is_shared: bool,
        expected: int | None,
        only_store: str | None,
        began_in: str | None,
        has_rivals: bool,
        whole_at: int,
        written_at: int,
        restoring: bool,
        holding: bool,
        complete_at: int,
        pending_bytes: int,
        leaving: bool,
        error: str | None,
    ) -> Reading:
        """`expected` is a position that is known to be lost. `holding` keeps claims waiting.

        All that was journaled by `complete_at` is recorded, so producers can let go of it.
        `began_in` is the store that a record which has read nothing should find.
        """
        request = reader.request(
            owner=self._owner,
            place=place,
            is_shared=is_shared,
            expected=expected,
            only_store=only_store,
            began_in=began_in,
            has_rivals=has_rivals,
            whole_at=whole_at,
            written_at=written_at,
            restoring=restoring,
            holding=holding,
            complete_at=complete_at,
            pending_bytes=pending_bytes,
            leaving=leaving,
            error=error,
        )
        about, segments = self.call("read", request)
        found, records = orjson.loads(about), []
        for text, size in segments:
            whole = text if len(text) == size else self.link.call(Call(None, ("GET", text)))
            if len(whole or b"") != size:  # it has just been dropped, as the next read will say
                found["reached_end"] = False
                break
            records.append(whole)
        return Reading(segments=records, **found)

    def report(self, place: str, error: str) -> None:
        self.call("report", "error", place, error)

    def announce(self, subject: str, text: str, critical: bool) -> None:
        self.call("report", "notice", subject, text, int(critical))

    def declarations(self, reader: Reader) -> dict[str, Any] | None:
        reply = self.call("declarations", reader.request())
        return orjson.loads(reply) if reply else None

    def copy_unfinished(self) -> Iterator[int]:
        """Journals every unfinished delivery, and yields each step's count.

        Places come in the order in which deliveries move through them, so none slips past.
        """

        def steps(queue: str, place: str, subject: object = None) -> Iterator[Any]:
            step = {"queue": queue, "place": place, "subject": subject}
            while True:
                cursor, subjects, *copied = self.call("copy", orjson.dumps(step))
                yield [each.decode() for each in subjects], sum(copied)
                if not cursor:
                    return
                step["cursor"] = orjson.loads(cursor)

        def copy(queue: str, place: str, subject: object = None) -> Iterator[int]:
            for subjects, copied in steps(queue, place, subject):
                yield copied
                for each in subjects:
                    yield from copy(queue, place.removesuffix("s"), each)

        def queues() -> Iterator[str]:
            yield "unrouted"
            yield from next(steps("", "queues"))[0]

        for queue in queues():
            for place in ("dead", "delayed", "retrying"):
                yield from copy(queue, place)
            yield from copy(queue, "list", MOST_COMMON_LISTS)
            yield from copy(queue, "keys")
            yield from copy(queue, "tenants")
            for number in (1, 2) if queue == "unrouted" else (2, 1):
                yield from copy(queue, "list", number)
            yield from copy(queue, "held")
        yield from copy("", "groups")

    def queue_of(self, name: str) -> str:
        queue = self.link.call(Call(None, ("HGET", self.endpoint.key("names"), name)))
        return str(queue.decode()) if queue else name

    def reset(self) -> None:
        """Deletes everything in the namespace, so that no record puts it back."""
        cursor = self.call("reset", 0)
        while cursor != b"0":
            cursor = self.call("reset", cursor)
