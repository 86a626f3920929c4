"""Copies the journal into the record, and notices when either has lost something."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..connection.subscription import Subscription
from ..model.errors import ConfigError, DispatcherError, Full, Unavailable
from ..model.settings import Settings
from ..store.journal import Journal, Reading
from . import resends, restoring
from .copying import Copier
from .database import Database, RecordDamaged
from .notices import Notices
from .progress import Overtaken, Progress
from .settings import address_of, place_of
from .trimming import Trimmer
from .writer import Writer

log = logging.getLogger("dispatcher")

# Waiting this long between reads makes batches, which cost far less an event.
GATHER_SECONDS = 0.05
# A flush sends no wake-up, so it is looked for as long as there has lately been work.
WATCH_EVERY_SECONDS, WATCH_FOR_MS = 0.25, 2000
IDLE_SECONDS, RETRY_SECONDS = 120.0, 1.0
TRIM_EVERY_MS, ERASE_WITHIN_MS = 500, 1000
# After a loss, claims wait this long for producers to offer what they have kept.
RESENDS_WITHIN_MS = 800


class Recorder:
    def __init__(self, settings: Settings, store: str | None = None) -> None:
        """`store` is the one that its keeper found, which may be gone before the first read."""
        self._began_in = store
        self._settings, self._journal = settings, Journal(settings)
        self._address, self._place = address_of(settings), place_of(settings)
        self._database: Database | None = None
        self._progress: Progress | None = None
        self._notices = Notices(self._journal)
        self._complete_at = self._trimmed_at = 0  # on Redis's clock
        self._error: str | None = None
        self._logged_error: str | None = None
        self._caught_up = self._was_damaged = self._may_wait = False
        self._may_hold = True
        self._resent = self._refused = 0

    def run(self, stopping: threading.Event, on_caught_up: Callable[[bool], None]) -> None:
        """Until `stopping` is set and all that was journaled by then is recorded."""
        woken, endpoint, told = threading.Event(), self._journal.endpoint, None

        def wake(*_: object) -> None:
            woken.set()

        def wake_to_stop() -> None:
            stopping.wait()
            wake()

        subscription = Subscription(endpoint, wake, wake, sharded=[endpoint.channel("journal")])
        subscription.start()
        threading.Thread(target=wake_to_stop, daemon=True).start()
        try:
            while True:
                woken.clear()
                is_last, began = stopping.is_set(), time.monotonic()
                self._may_wait = not is_last
                pause = self._step_safely(leaving=False)
                if told != self._caught_up:
                    on_caught_up(told := self._caught_up)
                if pause and is_last:
                    self._step_safely(leaving=True)  # so that Redis drops what is recorded
                    return
                if pause and not stopping.wait(began + GATHER_SECONDS - time.monotonic()):
                    (stopping if self._error else woken).wait(pause - GATHER_SECONDS)
        finally:
            subscription.close()
            self._journal.close()
            self._close_database()

    def _step_safely(self, leaving: bool) -> float:
        try:
            pause = self.step(leaving)
        except Full:  # only handlers can make room for the rest
            self._may_hold = False
            return 0.1
        except Unavailable:  # the keeper reports on Redis
            return 0.1
        except Overtaken:
            self._progress = None
            return GATHER_SECONDS
        except Exception as error:
            return self._after_failure(error)
        if self._error:
            self._error, pause = None, 0
        elif self._logged_error and pause:  # not before it is past whatever failed
            log.info("The record is being kept again")
            self._logged_error = None
        return pause

    def _after_failure(self, error: Exception) -> float:
        expected = isinstance(error, DispatcherError | OSError)
        text = str(error) if expected else f"The recorder failed with {type(error).__name__}."
        if text != self._logged_error:
            self._logged_error = text
            log.error("%s Delivery goes on meanwhile.", text, exc_info=not expected)
        self._error, self._caught_up, file = text, True, self._database and self._database.file
        self._may_hold = False
        self._close_database()
        with suppress(DispatcherError):
            self._journal.report(self._place, text)
        if isinstance(error, RecordDamaged) and file:
            with suppress(OSError):
                _set_aside(file)
                self._was_damaged = True
        return RETRY_SECONDS

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = self._progress = None

    def _open(self) -> tuple[Database, Progress]:
        if self._database and self._database.file and not self._database.file.exists():
            self._close_database()
        if not self._database:
            self._database = Database(self._settings)
            self._database.create()
            self._trimmer = Trimmer(self._database)
        if not self._progress:
            with self._database.transaction() as connection:
                progress = Progress.load(connection, self._address)
            self._progress = progress
            self._writer = Writer(self._database, self._notices)
            self._copier, self._complete_at = Copier(self._database, self._journal), 0
        return self._database, self._progress

    def _read(self, database: Database, progress: Progress, leaving: bool = False) -> Reading:
        is_foreign = progress.address != self._address
        return self._journal.read(
            progress.reader,
            place=self._place,
            is_shared=not database.file,
            expected=progress.expected,
            only_store=progress.store or "" if is_foreign else None,
            began_in=None if progress.store else self._began_in,
            has_rivals=progress.has_rivals,
            whole_at=progress.whole_at,
            written_at=progress.loss["since"] if progress.loss else progress.written_at,
            restoring=bool(progress.loss),
            holding=self._may_hold,
            complete_at=self._complete_at,
            pending_bytes=progress.pending_bytes,
            leaving=leaving,
            error=self._error,  # it stands until a step has succeeded
        )

    def step(self, leaving: bool = False) -> float:
        """Reads once, and does a bounded piece of what else is due. Returns the time to wait."""
        database, progress = self._open()
        try:
            read = self._read(database, progress, leaving)
        except Unavailable:
            self._copier.start_again()
            self._progress = self._writer.work_off_meanwhile(progress, RETRY_SECONDS)
            raise
        if read.outcome in ("foreign", "standby") and database.file:
            self._progress = progress = self._writer.work_off_meanwhile(progress, RETRY_SECONDS)
        if read.outcome == "foreign":
            raise ConfigError(
                f"The record at {database.label} belongs to the Redis at {progress.address}, not "
                f"{self._address}. Give this one a database or a namespace of its own, or run "
                "`dispatcher reset` to start empty here."
            )
        if read.has_rivals != progress.has_rivals and (read.has_rivals or read.outcome == "read"):
            with database.transaction() as connection:
                progress = progress.advance(connection, has_rivals=read.has_rivals)
            self._progress = progress
        if read.outcome == "standby":
            self._began_in = self._began_in or read.store or None
            self._progress, self._caught_up = None, True
            return RETRY_SECONDS
        self._caught_up = False
        if read.outcome == "applied":
            return WATCH_EVERY_SECONDS
        self._began_in = None
        go_on = self._record if read.outcome == "read" else self._go_back
        return go_on(database, progress, read)

    def _go_back(self, database: Database, progress: Progress, read: Reading) -> float:
        """To where Redis is, after a loss or a reset."""
        self._copier.start_again()
        self._complete_at = 0
        while progress.pending_bytes:
            self._progress = progress = self._writer.write_oldest_pending(progress)
            if self._read(database, progress).outcome != read.outcome:  # it holds claims too
                return 0
        with database.transaction() as connection:
            progress = restoring.begin(connection, progress, read, self._notices)
        self._progress, self._may_hold = progress, True
        self._notices.announce()
        return 0

    def _record(self, database: Database, progress: Progress, read: Reading) -> float:
        writer = self._writer
        progress = writer.write(progress, read, self._address, self._may_wait, self._was_damaged)
        self._progress = progress
        self._notices.announce()
        if progress.pending_bytes and progress.declarations_copied:
            if read.reached_end and progress.copying_from is None and not read.resent:
                self._complete_at = read.now  # all of it is safe
            if (pause := self._pause_before_rows(progress, read)) is not None:
                return pause
            self._progress, is_busy = writer.work_off(progress), True
        else:
            is_busy = self._catch_up(database, progress, read)
        self._notices.announce()
        if not read.reached_end or read.now - self._trimmed_at > TRIM_EVERY_MS:
            self._trimmed_at = 0 if self._trimmer.step(read.now) else read.now
        writer.erase_remnants(read.now - ERASE_WITHIN_MS)
        if is_busy:
            return 0
        self._caught_up, self._may_hold, self._complete_at = True, True, read.now
        if read.size or not self._trimmed_at:
            return GATHER_SECONDS
        is_recent = read.now - progress.written_at < WATCH_FOR_MS
        return WATCH_EVERY_SECONDS if is_recent else IDLE_SECONDS

    def _pause_before_rows(self, progress: Progress, read: Reading) -> float | None:
        """If reading on, or a burst's deliveries, are more urgent than pending rows."""
        if self._writer.has_too_much_pending(progress):
            return None
        if not read.reached_end:
            return 0
        should_wait = self._may_wait and not read.resent and self._writer.bursts.should_wait()
        return GATHER_SECONDS if should_wait else None

    def _catch_up(self, database: Database, progress: Progress, read: Reading) -> bool:
        """One step of the most urgent task. Returns False if there was none."""
        journal, loss = self._journal, progress.loss
        if loss and loss["stage"] == "declarations":
            self._progress = restoring.restore_declarations(database, journal, progress)
        elif not loss and not progress.declarations_copied:
            self._progress = self._copier.copy_declarations(progress)
        elif not read.reached_end:
            pass
        elif progress.copying_from is not None:
            self._progress = self._copier.copy_unfinished(progress)
        elif loss and loss["stage"] == "groups":
            self._progress = restoring.restore_groups(database, journal, progress)
        elif loss and restoring.restore_deliveries(database, journal, progress, read.now):
            pass
        elif read.resent:
            counts = resends.publish_missing(
                database, journal, progress.reader, read.resent, read.now
            )
            self._resent, self._refused = self._resent + counts[0], self._refused + counts[1]
        elif loss and loss["at"] <= read.now < loss["at"] + RESENDS_WITHIN_MS:
            time.sleep(GATHER_SECONDS)
        elif loss:
            self._progress = restoring.end(database, journal, progress, read.now, self._notices)
        elif self._resent or self._refused:
            with database.transaction() as connection:
                self._notices.resent(connection, read.now, self._resent, self._refused)
            self._resent = self._refused = 0
        else:
            return False
        return True


def _set_aside(file: Path) -> None:
    """Only the latest is kept, so that damage can't fill the disk."""
    file.replace(file.with_suffix(".damaged"))
    for suffix in (".sqlite-wal", ".sqlite-shm"):
        file.with_suffix(suffix).unlink(missing_ok=True)
