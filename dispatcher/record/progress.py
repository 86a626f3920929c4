"""How far the record has read, and what it still has to do. Committed with each batch."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson
import sqlalchemy as sql
from sqlalchemy import Connection

from ..store.journal import NOTHING_READ, Reader
from .database import read_fact
from .schema import facts

_ADVANCE = (
    sql.update(facts)
    .where(facts.c.name == "progress", facts.c.value == sql.bindparam("old"))
    .values(value=sql.bindparam("new"))
)


class Overtaken(Exception):
    """Another recorder has written to the record since this one last did."""


@dataclass(frozen=True)
class Progress:
    address: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    store: str | None = None
    offset: int = 0  # in Redis's journal
    position: int = 1
    # What Redis should say that we have read, if not `position`: at first, and after a loss.
    expected: int | None = NOTHING_READ
    pending_bytes: int = 0  # of what it has read; see `pending`
    written_at: int = 0
    whole_at: int = 0  # when it last had everything
    has_rivals: bool = False
    restored_until: int = 0  # the position at which the last restore ended
    # Unfinished work is being copied from Redis, and what is older than this position has ended.
    copying_from: int | None = 1
    declared: int = 0  # the position of the last change of declarations
    declarations_copied: bool = False
    loss: dict[str, Any] | None = None  # the one being restored

    @classmethod
    def load(cls, connection: Connection, address: str) -> Self:
        if stored := read_fact(connection, "progress"):
            return cls(**stored)
        connection.execute(
            sql.insert(facts).values(name="progress", value=(new := cls(address))._json())
        )
        return new

    def advance(self, connection: Connection, **changes: Any) -> Self:
        """Raises unless this is still the record's latest, which rolls the transaction back."""
        new = replace(self, **changes)
        if not connection.execute(_ADVANCE, {"old": self._json(), "new": new._json()}).rowcount:
            raise Overtaken
        return new

    @property
    def reader(self) -> Reader:
        return Reader(self.id, self.offset, self.position)

    def _json(self) -> str:
        return orjson.dumps(vars(self)).decode()
