"""Publishes that Redis didn't take, kept on local disk and forwarded in order.

Every spooled call is safe to repeat, so any number of processes may forward at once.
"""

import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from math import inf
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
OPTIONS_AT = {"publish": 4, "publish_chunk": 0}


class Spool:
    """Belongs to one process."""

    def __init__(self, folder: Path, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._file = SpoolFile.of(folder, endpoint)
        self._has_connected = False
        endpoint.on_server = self._on_server
        self.path = self._file.path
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
        """To look at."""
        return cls(settings.spool, Endpoint(settings)) if settings.spool else None

    def _on_server(self, server: str | None) -> None:
        self._file.note_server(server)
        self._has_connected = True

    def size(self) -> tuple[int, int]:
        """How many events wait, for whichever address, and how many Redis refused as invalid."""
        sizes = [file.size() for file in (self._file, *self._file.siblings())]
        return sum(waiting for waiting, _ in sizes), sum(refused for _, refused in sizes)

    def strays(self) -> list[tuple[str, str]]:
        """A warning and its fix, for each file whose events aren't known to be for this Redis."""
        fix = (
            "Forward them there with `dispatcher reconcile --once --url URL`; or, for this Redis, "
            f"rename the file to {self.path.name} while that one is empty."
        )
        return [
            (f"{file.path} holds {waiting:,} events that were meant for another Redis URL.", fix)
            for file in self._file.siblings()
            if not file.is_for_the_redis_of(self._file) and (waiting := file.size()[0])
        ]

    def resume(self) -> Future[None]:
        """Sends what an earlier process left, so that this one's events don't overtake it."""
        with self._lock:
            self._resuming = self._resuming or in_thread(self._resume)
            return self._resuming

    def _resume(self) -> None:
        try:
            if self._backlog():
                wait([self._start_forwarding()], self._endpoint.settings.deadline / 8)
            for stray in self.strays():
                log.warning("%s %s", *stray)
        except Unavailable as error:
            log.warning("%s", error)
        finally:
            self.resumed = True

    def _backlog(self) -> list[tuple[float, SpoolFile]]:
        """The files with events for this Redis, each with its oldest one's time, oldest first."""
        heads = [(row.spooled_at, self._file) for _, row in self._file.oldest(1)]
        for file in self._file.siblings():
            # One that can't be read or emptied mustn't hold the others up.
            if file.is_for_the_redis_of(self._file) and os.access(file.path, os.W_OK):
                with suppress(Unavailable):
                    heads += [(row.spooled_at, file) for _, row in file.oldest(1)]
        return sorted(heads, key=lambda head: head[0])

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
        if not self._has_connected and self._file.siblings():
            link.call(Call(None, ["PING"]))  # to learn which Redis this is
        if not (backlog := self._backlog()):
            return False
        file, others_turn = backlog[0][1], backlog[1][0] if backlog[1:] else inf
        if not (rows := file.oldest(200)):
            return True
        script, last, refusal = rows[0][1].script, 0, None
        arguments: list[Argument] = []
        for number, row in rows:
            alone = "publish_chunk" in (script, row.script)
            if arguments and (alone or row.spooled_at > others_turn):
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
            log.error("Redis refused part of a group, which stays in %s: %s", file.path, error)
        file.remove_through(last, refusal)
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
