"""Publishes that Redis didn't take, kept on local disk and forwarded in order.

Every spooled call is safe to repeat, so any number of processes may forward at once.
"""

import logging
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

import orjson

from ..errors import ConfigError, DispatcherError, Full, InvalidEvent, Unavailable
from ..settings import Settings
from .background import in_thread
from .endpoint import Argument, Call, Endpoint
from .link import Link
from .producer import CHUNK_AGAIN
from .spool_file import Row, SpoolFile

log = logging.getLogger("dispatcher")

# Where each script takes its options, to which forwarding adds the time waited.
OPTIONS_AT = {"publish": 3, "publish_chunk": 0}


class Spool:
    """Belongs to one process."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._endpoint = Endpoint(settings)
        self._file = SpoolFile(folder, self._endpoint)
        self.path, self.size, self.strays = self._file.path, self._file.size, self._file.strays
        # While this process has events here, its later ones follow them.
        self.in_use = False
        self.resumed = False
        self._lock = threading.Lock()
        self._unwritten: list[tuple[Row, Future[None]]] = []
        self._writing = self._announced = self._has_news = False
        self._resuming: Future[None] | None = None
        self._forwarding: Future[None] | None = None
        self._error: DispatcherError | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Spool | None":
        return cls(settings.spool, settings) if settings.spool else None

    def resume(self) -> Future[None]:
        """Sends what an earlier process left, so that this one's events don't overtake it."""
        with self._lock:
            self._resuming = self._resuming or in_thread(self._resume)
            return self._resuming

    def _resume(self) -> None:
        try:
            for stray in self.strays():
                log.warning("%s", stray)
            if self._file.oldest(1):
                wait([self._start_forwarding()], self._endpoint.settings.deadline / 8)
        except Unavailable as error:
            log.warning("%s", error)
        finally:
            self.resumed = True

    def reason_for_use(self) -> DispatcherError:
        """What a publish would have met. Only a Redis that is unavailable may be spooled around."""
        if isinstance(error := self._error, ConfigError | Full):
            return type(error)(*error.args)
        return Unavailable("Earlier events are still in the spool.")

    def add(self, call: Call) -> Future[None]:
        """Those that come while the disk is busy share its next write."""
        events = 1 if call.script == "publish" else len(call.arguments) - 1
        arguments = orjson.dumps(call.arguments, default=bytes.decode)
        written: Future[None] = Future()
        with self._lock:
            self._unwritten.append((Row(time.time(), events, str(call.script), arguments), written))
            self.in_use = True
            if not self._writing:
                self._writing = True
                in_thread(self._write_all)
        return written

    def _write_all(self) -> None:
        while True:
            with self._lock:
                batch, self._unwritten = self._unwritten, []
                self._writing = bool(batch)
                if not batch:
                    self.in_use = bool(self._forwarding)
                    return
            try:
                self._file.append([row for row, _ in batch])
            except Unavailable as error:
                for _, written in batch:
                    written.set_exception(error)
                continue
            if not self._announced:
                self._announced = True
                log.warning("Redis is unavailable, so events go to the spool at %s", self.path)
            self._start_forwarding()
            for _, written in batch:
                written.set_result(None)

    def forward(self, link: Link) -> bool:
        """Sends the oldest few. Returns whether there were any."""
        rows = self._file.oldest(200)
        if not rows:
            return False
        script, last, refusal = rows[0][1].script, 0, None
        arguments: list[Argument] = []
        for number, row in rows:
            if arguments and "publish_chunk" in (script, row.script):
                break
            own, last = orjson.loads(row.arguments), number
            waited = {"waited": max(int((time.time() - row.spooled_at) * 1000), 0)}
            own[OPTIONS_AT[script]] = orjson.dumps(orjson.loads(own[OPTIONS_AT[script]]) | waited)
            arguments += own
        try:
            while link.call(Call(script, arguments)) == CHUNK_AGAIN:
                pass
        except InvalidEvent as error:
            refusal = str(error)
            log.error("Redis refused part of a group, which stays in %s: %s", self.path, error)
        self._file.remove_through(last, refusal)
        return True

    def _start_forwarding(self) -> Future[None]:
        with self._lock:
            self.in_use = self._has_news = True
            self._forwarding = self._forwarding or in_thread(self._forward_all)
            return self._forwarding

    def _forward_all(self) -> None:
        link = Link(self._endpoint, deadline=4.0, most_failures=2)
        while True:
            self._has_news = False
            try:
                more, self._error = self.forward(link), None
            except DispatcherError as error:
                more, self._error = True, error
                time.sleep(0.25)
            with self._lock:
                if not (more or self._has_news):
                    self.in_use, self._forwarding, self._announced = self._writing, None, False
                    return link.close()
