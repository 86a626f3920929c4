"""Commits what has been read of the journal: as rows, or in a burst as it is."""

from math import inf
from time import monotonic

import sqlalchemy as sql
from sqlalchemy import Connection

from ..store.journal import Reading
from . import pending, restoring
from .batch import Batch
from .bursts import BURST_BYTES, Bursts
from .database import Database
from .journal_records import changes_declarations
from .notices import Notices
from .numbering import Numbering
from .pending import Stretch
from .progress import Progress
from .schema import events

MOST_PENDING_BYTES = 2**28  # or a quarter of `max_size`


class Writer:
    def __init__(self, database: Database, notices: Notices) -> None:
        with database.transaction() as connection:
            highest = connection.scalar(sql.select(sql.func.max(events.c.number)))
        self._database, self._numbering = database, Numbering(highest or 0)
        self._notices, self.bursts = notices, Bursts()
        # When data was first omitted that may have left remnants, as an earlier writer's may have.
        self._omitted_at = 0 if database.options.omit_data else inf

    def write(
        self, before: Progress, read: Reading, address: str, may_wait: bool, was_damaged: bool
    ) -> Progress:
        """Its rows wait if it is large, in a burst if they may, and behind others that do."""
        position, size = before.position + read.start - before.offset, read.size
        self.bursts.note_read(size, bool(before.pending_bytes))
        if not size and read.start == before.offset and before.expected is None:
            return before
        if before.store and read.start > before.offset:  # a gap must be made good at once
            self.bursts.stop_waiting()
        is_burst = size >= BURST_BYTES and may_wait and self.bursts.should_wait()
        later = is_burst or size > pending.PIECE_BYTES or before.pending_bytes
        is_whole = read.reached_end and before.copying_from is None
        with self._database.transaction() as connection:
            # First, since it takes the lock that a rival recorder waits on.
            progress = before.advance(
                connection,
                address=address,
                store=read.store,
                offset=read.start + size,
                position=position + size,
                expected=None,
                written_at=read.now,
                whole_at=read.now if is_whole else before.whole_at,
            )
            if not before.store:
                self._notices.began(connection, read.now, was_damaged)
                progress = _copy_anew(connection, progress, before)
            elif read.start > before.offset:
                if not before.loss and before.expected is None:
                    is_new = before.copying_from is None
                    self._notices.gap(connection, before.written_at, read.now, is_new)
                progress = _copy_anew(connection, progress, before)
            if any(map(changes_declarations, read.segments)):
                progress = progress.advance(
                    connection, declared=progress.position - 1, declarations_copied=False
                )
            if size and not before.loss and later:
                pending.save(connection, position, read)
                return progress.advance(connection, pending_bytes=before.pending_bytes + size)
            stretch = Stretch(position, read.now, b"".join(read.segments))
            return self._make_rows(connection, progress, before, stretch)

    def has_too_much_pending(self, progress: Progress) -> bool:
        return progress.pending_bytes > min(MOST_PENDING_BYTES, self._database.options.max_size / 4)

    def work_off(self, progress: Progress) -> Progress:
        """One piece, and whatever is too much."""
        while self.has_too_much_pending(progress := self.write_oldest_pending(progress)):
            pass
        return progress

    def work_off_meanwhile(self, progress: Progress, seconds: float) -> Progress:
        """While there is nothing to read."""
        ends_at = monotonic() + seconds
        while progress.pending_bytes and monotonic() < ends_at:
            progress = self.write_oldest_pending(progress)
        self.erase_remnants(inf)
        return progress

    def erase_remnants(self, omitted_before: float) -> None:
        if self._omitted_at < omitted_before:
            self._database.erase_remnants()
            self._omitted_at = inf

    def write_oldest_pending(self, before: Progress) -> Progress:
        with self._database.transaction() as connection:
            progress = before.advance(connection)  # takes the lock
            stretch = pending.take_oldest(connection)
            left = before.pending_bytes - len(stretch.records)
            progress = progress.advance(connection, pending_bytes=left)
            return self._make_rows(connection, progress, before, stretch)

    def _make_rows(
        self, connection: Connection, progress: Progress, before: Progress, stretch: Stretch
    ) -> Progress:
        batch = Batch(self._database, connection, self._numbering, bool(before.loss), before.id)
        batch.write(stretch.records, stretch.position, stretch.read_at)
        if batch.has_omitted_data:
            self._omitted_at = min(self._omitted_at, stretch.read_at)
        if batch.has_missed_events:
            progress = _copy_anew(connection, progress, before)
        if progress.loss and batch.restored:
            loss = restoring.counted(progress.loss, batch.restored)
            progress = progress.advance(connection, loss=loss)
        return progress


def _copy_anew(connection: Connection, progress: Progress, before: Progress) -> Progress:
    """When the record finds that it lacks something."""
    return progress.advance(
        connection,
        copying_from=progress.position,
        whole_at=before.whole_at,
        declarations_copied=False,
    )
