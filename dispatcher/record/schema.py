"""The record's tables. Times are milliseconds on Redis's clock.

A *position* is a place in the journal. Unlike Redis's own offsets, positions never go backwards.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

VERSION = 1
# An event's number is its time of publishing times this, plus its place in that millisecond.
PER_MILLISECOND = 2**20
# Roughly what a row and its indexes take, besides the text that is counted.
EVENT_BYTES, DELIVERY_BYTES, FAILURE_BYTES = 150, 170, 250

ACTIVE = ("delayed", "waiting", "retrying")
UNFINISHED = (*ACTIVE, "dead")
# `unknown` ended during a gap.
STATES = (*UNFINISHED, "running", "succeeded", "expired", "cancelled", "unknown")
# After a loss: Redis has an older state of the delivery, or none.
STALE, ABSENT = 1, 2

tables = MetaData()
# Only under this name does SQLite use the column as the row's address.
Number = BigInteger().with_variant(Integer, "sqlite")

facts = Table(
    "facts",
    tables,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),  # JSON
)

events = Table(
    "events",
    tables,
    Column("number", Number, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, index=True),
    Column("topic", Text, nullable=False),
    Column("key", Text),
    Column("tenant", Text),
    Column("cause", Text),
    Column("group_id", Text),
    Column("dedupe_until", BigInteger),
    Column("size", Integer, nullable=False),
    Column("omitted", Boolean),
    Column("body", Text, nullable=False),  # see model/envelope.py
)

deliveries = Table(
    "deliveries",
    tables,
    Column("event", BigInteger, primary_key=True),
    Column("queue", Text, primary_key=True),
    # When its replay began, or 0. Below 0 if it was merged into a queue that had the event too.
    Column("replay", BigInteger, primary_key=True),
    Column("state", Text, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("stored", Text),  # the envelope's state, as JSON
    Column("created", BigInteger, nullable=False),  # a position
    Column("changed", BigInteger, nullable=False),  # a position
    Column("changed_at", BigInteger, nullable=False),
    Column("next_at", BigInteger),
    Column("lost", Integer),  # STALE or ABSENT, until it is restored
    Column("counted", Text),  # the outcome that its group counted
    Column("result", Text),
    # The attempt that succeeded. Most deliveries have no other, and so need no second row.
    Column("attempt", Integer),
    Column("started", BigInteger),
    Column("seconds", Double),
    Column("runner", Text),  # JSON: subscriber, host, pid, release
    sqlite_with_rowid=False,
)

failures = Table(
    "failures",
    tables,
    Column("event", BigInteger, nullable=False, index=True),
    Column("queue", Text, nullable=False),
    Column("replay", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False, index=True),
    Column("crashed", Boolean, nullable=False),
    Column("kind", Text, nullable=False),  # the error's class
    Column("place", Text),
    Column("size", Integer, nullable=False),
    Column("attempt", Integer),
    Column("started", BigInteger),
    Column("seconds", Double),
    Column("runner", Text),
    Column("error", Text, nullable=False),
    Column("traceback", Text),
)

groups = Table(
    "groups",
    tables,
    Column("id", Text, primary_key=True),
    Column("fields", Text, nullable=False),  # its hash in Redis, as JSON
    Column("open", Boolean, nullable=False),  # its summary is yet to be published
    Column("changed", BigInteger, nullable=False),
    Column("changed_at", BigInteger, nullable=False),
)

pending = Table(
    "pending",
    tables,
    Column("position", Number, primary_key=True, autoincrement=False),
    Column("read_at", BigInteger, nullable=False),
    Column("records", LargeBinary, nullable=False),  # as the journal has them
)

marks = Table(
    "marks",
    tables,
    Column("at", BigInteger, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("since", BigInteger),
    Column("text", Text, nullable=False),
)


def _index_where_set(name: str, needed: Column[Any], *columns: Column[Any]) -> None:
    is_set = needed.is_not(None)
    Index(name, *columns or [needed], sqlite_where=is_set, postgresql_where=is_set)


_index_where_set("events_by_key", events.c.key)
_index_where_set("events_by_cause", events.c.cause)
_index_where_set("events_by_group", events.c.group_id)
_index_where_set("lost_deliveries", deliveries.c.lost, deliveries.c.due, deliveries.c.event)


@dataclass(slots=True, eq=False)
class DeliveryRow:
    """A row of `deliveries`, with its columns in the same order."""

    event: int
    queue: str
    replay: int
    state: str
    due: int
    stored: str | None
    created: int
    changed: int
    changed_at: int
    next_at: int | None = None
    lost: int | None = None
    counted: str | None = None
    result: str | None = None
    attempt: int | None = None
    started: int | None = None
    seconds: float | None = None
    runner: str | None = None


def storable(text: str) -> str:
    """PostgreSQL's text can't hold a NUL, and neither database's a lone surrogate."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
