"""The spool's SQLite file, which many processes share."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..errors import Full, Unavailable
from .endpoint import Endpoint

PAGE_BYTES = 4096
SCHEMA = """CREATE TABLE IF NOT EXISTS calls (number INTEGER PRIMARY KEY AUTOINCREMENT,
    spooled_at REAL, events INTEGER, script TEXT, arguments BLOB, refusal TEXT)"""

# A child would inherit the locks of an open file, and never release them.
_in_use = threading.Lock()
os.register_at_fork(
    before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
)


class Row(NamedTuple):
    spooled_at: float
    events: int
    script: str
    arguments: bytes


class SpoolFile:
    def __init__(self, folder: Path, endpoint: Endpoint) -> None:
        self._settings, topology = endpoint.settings, endpoint.topology
        # Named for its Redis, so that events meant for one never reach another.
        server = "private" if self._settings.url == "private" else topology.label
        mark = sha256(f"{server}/{topology.database}".encode()).hexdigest()[:8]
        self.path = folder / f"{self._settings.namespace}.{mark}.v1.sqlite"

    def append(self, rows: Iterable[Row]) -> None:
        with self._open(self.path, queued=True) as database:
            database.executemany("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, NULL)", rows)

    def oldest(self, most: int) -> list[tuple[int, Row]]:
        """Numbered, and no more than about a megabyte."""
        rows, size = [], 0
        if self.path.exists():
            query = "SELECT * FROM calls WHERE refusal IS NULL ORDER BY number LIMIT ?"
            with self._open(self.path) as database:
                for number, *fields, _ in database.execute(query, (most,)):
                    rows.append((number, row := Row(*fields)))
                    if (size := size + len(row.arguments)) > 2**20:
                        break
        return rows

    def remove_through(self, last: int, refusal: str | None) -> None:
        """With a refusal, the last one stays, and is no longer forwarded."""
        with self._open(self.path) as database:
            database.execute("UPDATE calls SET refusal = ? WHERE number = ?", (refusal, last))
            database.execute("DELETE FROM calls WHERE number <= ? AND refusal IS NULL", (last,))

    def size(self, path: Path | None = None) -> tuple[int, int]:
        """How many events wait, and how many Redis refused as invalid."""
        if not (path := path or self.path).exists():
            return 0, 0
        with self._open(path) as database:
            query = "SELECT refusal IS NULL, sum(events) FROM calls GROUP BY 1"
            counts = dict(database.execute(query).fetchall())
        return counts.get(1, 0), counts.get(0, 0)

    def strays(self) -> list[str]:
        """A sentence for each spool here that holds this namespace's events for another Redis."""
        others = set(self.path.parent.glob(f"{self._settings.namespace}.{'?' * 8}.v1.sqlite"))
        return [
            f"{other} holds {waiting:,} events that were meant for another Redis URL. Forward them "
            f"there with `dispatcher reconcile --once --url URL`; or, for this Redis, rename the "
            f"file to {self.path.name} while that one is empty."
            for other in sorted(others - {self.path})
            if (waiting := self.size(other)[0])
        ]

    @contextmanager
    def _open(self, path: Path, queued: bool = False) -> Iterator[sqlite3.Connection]:
        limit = self._settings.spool_max_size
        try:
            with ExitStack() as stack:
                if not path.exists():
                    _create(path)
                if queued:
                    # The kernel queues writers; SQLite's own waiting polls, and can starve one.
                    stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
                    fcntl.flock(folder, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)
                stack.enter_context(_in_use)
                database = stack.enter_context(closing(sqlite3.connect(path)))
                if not path.stat().st_size:
                    database.execute("PRAGMA auto_vacuum = FULL")
                database.execute("PRAGMA journal_mode = TRUNCATE")
                database.execute(f"PRAGMA max_page_count = {max(limit // PAGE_BYTES, 8)}")
                database.execute(SCHEMA)
                with database:
                    yield database
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_FULL":
                raise Full(
                    f"The spool at {path} or its disk is full (spool_max_size: {limit} bytes)."
                ) from None
            raise Unavailable(f"The spool at {path} can't be used: {error}.") from None


def _create(path: Path) -> None:
    new = [path, *takewhile(lambda folder: not folder.exists(), path.parents)]
    owner = new[-1].parent.stat()
    path.parent.mkdir(mode=0o770, parents=True, exist_ok=True)
    path.touch(mode=0o660)
    # One `sudo dispatcher publish` mustn't lock the project's own user out.
    for made in new if os.geteuid() == 0 else ():
        os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)
