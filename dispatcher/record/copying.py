"""Copying from Redis what the journal didn't tell: at first, and after a gap."""

from collections.abc import Iterator

import orjson
import sqlalchemy as sql

from ..store.journal import Journal
from .database import Database, read_fact
from .progress import Progress
from .schema import UNFINISHED, deliveries

COPIES_AT_ONCE = 200


class Copier:
    def __init__(self, database: Database, journal: Journal) -> None:
        self._database, self._journal = database, journal
        self._steps: Iterator[int] | None = None
        self._from: int | None = None

    def copy_declarations(self, progress: Progress) -> Progress:
        if (declarations := self._journal.declarations(progress.reader)) is None:
            return progress
        handlers, database = dict(declarations["queues"]), self._database
        names = {queue: orjson.loads(handler)["name"] for queue, handler in handlers.items()}
        with database.transaction() as connection:
            progress = progress.advance(connection, declarations_copied=True)
            database.write_fact(connection, "declarations", declarations)
            database.write_fact(connection, "names", (read_fact(connection, "names") or {}) | names)
        return progress

    def copy_unfinished(self, progress: Progress) -> Progress:
        """The copies come through the journal, so each step's are recorded before the next."""
        if not self._steps or self._from != progress.copying_from:
            self._steps, self._from = self._journal.copy_unfinished(), progress.copying_from
        steps, self._steps, copied = self._steps, None, 0  # after an error, it starts again
        for copied_now in steps:
            if (copied := copied + max(copied_now, 10)) >= COPIES_AT_ONCE:
                break
        if copied:
            self._steps = steps
            return progress
        unseen = (
            deliveries.c.state.in_(UNFINISHED),
            deliveries.c.changed < progress.copying_from,
            deliveries.c.lost.is_(None),
        )
        with self._database.transaction() as connection:
            progress = progress.advance(connection, copying_from=None, whole_at=progress.written_at)
            connection.execute(sql.update(deliveries).where(*unseen).values(state="unknown"))
        return progress

    def start_again(self) -> None:
        self._steps = None
