"""Stretches of the journal that are safe in the database, but are yet to become rows.

Saving one as it is costs far less, so a burst is safe at once, and leaves Redis.
"""

from itertools import accumulate
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ..store.journal import Reading
from .schema import pending

PIECE_BYTES = 2**20  # about as much as becomes rows in one transaction


class Stretch(NamedTuple):
    position: int
    read_at: int
    records: bytes


def save(connection: Connection, position: int, read: Reading) -> None:
    """Each segment by itself, since the journal isn't read while they become rows."""
    positions = accumulate(map(len, read.segments), initial=position)
    stretches = (
        Stretch(at, read.now, each) for at, each in zip(positions, read.segments, strict=False)
    )
    connection.execute(sql.insert(pending), [each._asdict() for each in stretches])


def take_oldest(connection: Connection) -> Stretch:
    """With those that follow it, up to about a piece, so that small ones can't keep it behind."""
    sizes = sql.select(pending.c.position, sql.func.length(pending.c.records))
    (start, size), *others = connection.execute(sizes.order_by("position").limit(1000)).all()
    for position, its_size in others:
        if size >= PIECE_BYTES or position != start + size:
            break
        size += its_size
    among = pending.c.position < start + size
    taken = connection.execute(sql.select(pending).where(among).order_by("position")).all()
    connection.execute(sql.delete(pending).where(among))
    return Stretch(start, taken[-1].read_at, b"".join(row.records for row in taken))
