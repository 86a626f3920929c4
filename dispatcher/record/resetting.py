"""Starting empty on purpose."""

import time
from contextlib import closing, suppress

import sqlalchemy as sql

from ..model.settings import Settings
from ..store.journal import Journal
from .database import Database, read_fact
from .notices import Notices
from .progress import Overtaken, Progress
from .restoring import give_up_unfinished
from .schema import facts, pending
from .settings import address_of
from .writer import Writer


def reset(settings: Settings) -> None:
    """Empties the namespace. Other hosts' records learn from Redis that this was meant."""
    with closing(Database(settings)) as database, closing(Journal(settings)) as journal:
        has_record = database.exists()
        journal.reset()
        if not has_record:
            return
        _make_pending_rows(database, Notices(journal))
        # This one is told directly, in case Redis forgets before a recorder has looked.
        with database.transaction() as connection:
            connection.execute(
                sql.delete(facts).where(facts.c.name.in_(["progress", "declarations"]))
            )
            connection.execute(sql.delete(pending))
            Progress.load(connection, address_of(settings))
            give_up_unfinished(connection, now := int(time.time() * 1000))
            Notices(journal).reset(connection, now)


def _make_pending_rows(database: Database, notices: Notices) -> None:
    """They are history too. A recorder may be making them as well."""
    while True:
        with database.transaction() as connection:
            stored = read_fact(connection, "progress")
        if not (stored and stored["pending_bytes"]):
            return
        with suppress(Overtaken):
            Writer(database, notices).write_oldest_pending(Progress(**stored))
