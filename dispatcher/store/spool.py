"""Publishes that Redis didn't take, kept on local disk and forwarded in order.

Every spooled call is safe to repeat, so any number of processes may forward at once.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from ..errors import DispatcherError, Full, InvalidEvent, Unavailable
from ..settings import Settings
from .endpoint import Argument, Call, Endpoint
from .link import Link
from .producer import CHUNK_AGAIN

log = logging.getLogger("dispatcher")

PAGE_BYTES = 4096
# Where each script takes its options, to which forwarding adds the time waited.
OPTIONS_AT = {"publish": 3, "publish_chunk": 0}
SCHEMA = """CREATE TABLE IF NOT EXISTS calls (number INTEGER PRIMARY KEY AUTOINCREMENT,
    spooled_at REAL, events INTEGER, refusal TEXT, script TEXT, arguments BLOB)"""


class Spool:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._settings = settings
        self.path = folder / f"{settings.namespace}.v1.sqlite"
        # While this process has events here, its later ones follow them.
        self.in_use = False
        self._lock = threading.RLock()
        self._forwarder: threading.Thread | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Spool | None":
        return cls(settings.spool, settings) if settings.spool else None

    def add(self, call: Call) -> None:
        arguments = orjson.dumps(call.arguments, default=bytes.decode)
        events = 1 if call.script == "publish" else len(call.arguments) - 1
        with self._lock:
            with self._open() as database:
                database.execute(
                    "INSERT INTO calls VALUES (NULL, ?, ?, NULL, ?, ?)",
                    (time.time(), events, call.script, arguments),
                )
            if not self.in_use:
                log.warning("Redis is unavailable, so events go to the spool at %s", self.path)
            self._start_forwarding()

    def resume(self) -> None:
        """Sends what an earlier process left, so that this one's events don't overtake it."""
        try:
            waiting = self._oldest(1)
        except Unavailable as error:
            log.warning("%s", error)
        else:
            if waiting:
                self._start_forwarding().join(self._settings.deadline / 8)

    def size(self) -> tuple[int, int]:
        """How many events wait, and how many Redis refused as invalid."""
        if not self.path.exists():
            return 0, 0
        with self._open() as database:
            query = "SELECT refusal IS NULL, sum(events) FROM calls GROUP BY 1"
            counts = dict(database.execute(query).fetchall())
        return counts.get(1, 0), counts.get(0, 0)

    def forward(self, link: Link) -> bool:
        """Sends the oldest few. Returns whether there were any."""
        rows = self._oldest(200)
        if not rows:
            return False
        script, last, refusal = rows[0][2], 0, None
        arguments: list[Argument] = []
        for number, spooled_at, row_script, encoded in rows:
            if arguments and "publish_chunk" in (script, row_script):
                break
            row, last = orjson.loads(encoded), number
            waited = {"waited": max(int((time.time() - spooled_at) * 1000), 0)}
            row[OPTIONS_AT[script]] = orjson.dumps(orjson.loads(row[OPTIONS_AT[script]]) | waited)
            arguments += row
        try:
            while link.call(Call(script, arguments)) == CHUNK_AGAIN:
                pass
        except InvalidEvent as error:
            refusal = str(error)
            log.error("Redis refused part of a group, which stays in %s: %s", self.path, error)
        with self._open() as database:
            database.execute("UPDATE calls SET refusal = ? WHERE number = ?", (refusal, last))
            database.execute("DELETE FROM calls WHERE number <= ? AND refusal IS NULL", (last,))
        return True

    def _oldest(self, most: int) -> list[tuple[int, float, str, bytes]]:
        rows, size = [], 0
        if self.path.exists():
            query = "SELECT number, spooled_at, script, arguments FROM calls WHERE refusal IS NULL"
            with self._open() as database:
                for row in database.execute(f"{query} ORDER BY number LIMIT ?", (most,)):
                    rows.append(row)
                    if (size := size + len(row[3])) > 2**20:
                        break
        return rows

    def _start_forwarding(self) -> threading.Thread:
        with self._lock:
            if not (self.in_use and self._forwarder):
                self.in_use = True
                self._forwarder = threading.Thread(
                    target=self._forward_all, name="dispatcher-spool", daemon=True
                )
                self._forwarder.start()
            return self._forwarder

    def _forward_all(self) -> None:
        link = Link(Endpoint(self._settings), deadline=4.0, most_failures=2)
        while True:
            try:
                if not self.forward(link):
                    with self._lock:
                        if not self._oldest(1):
                            self.in_use = False
                            return link.close()
            except DispatcherError:
                time.sleep(0.25)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """A connection per use, since SQLite's don't survive a fork."""
        limit = self._settings.spool_max_size
        try:
            if not self.path.exists():
                self.path.parent.mkdir(mode=0o770, parents=True, exist_ok=True)
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o660))
            timeout = self._settings.deadline / 2
            with self._lock, closing(sqlite3.connect(self.path, timeout)) as database:
                if not self.path.stat().st_size:
                    database.execute("PRAGMA auto_vacuum = FULL")
                database.execute("PRAGMA journal_mode = TRUNCATE")
                database.execute(f"PRAGMA max_page_count = {max(limit // PAGE_BYTES, 8)}")
                database.execute(SCHEMA)
                with database:
                    yield database
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_FULL":
                raise Full(
                    f"The spool at {self.path} is full (spool_max_size is {limit} bytes), "
                    "or its disk is."
                ) from None
            raise Unavailable(f"The spool at {self.path} can't be used: {error}.") from None
