"""Fills a project's record from a made-up journal, for tests that need events of any age."""

import time
from contextlib import contextmanager

import orjson

from dispatcher.model import envelope
from dispatcher.model.encoded_event import encode_event
from dispatcher.record.batch import Batch
from dispatcher.record.database import Database
from dispatcher.record.journal_records import END
from dispatcher.record.numbering import Numbering
from dispatcher.record.recorder import Recorder
from dispatcher.record.settings import embedded_file
from dispatcher.record.trimming import Trimmer

RUNNER = {"subscriber": "s1", "host": "web-1", "pid": 7, "release": "v1"}


@contextmanager
def recorder_in_this_process(project):
    """It has read all there is, and reads again only at each `step`."""
    embedded_file(project.app.settings).parent.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(project.app.settings)
    while recorder.step() == 0:
        pass
    yield recorder
    recorder._close_database()


class Journal:
    """Each call adds a record, at `self.now`. `write` puts them in the project's record."""

    def __init__(self, settings):
        self.now = int(time.time() * 1000)
        self.database = Database(settings)
        if self.database.file:
            self.database.file.parent.mkdir(parents=True, exist_ok=True)
        self.database.create()
        self._records, self._names, self._position = [], {}, 0
        self._numbering = Numbering(0)

    def close(self):
        self.database.close()

    def ago(self, seconds):
        self.now = int((time.time() - seconds) * 1000)
        return self

    def published(self, topic, id, data=None, to=("shop.ship",), key=None, headers=None, **state):
        event = encode_event(topic, data, {"key": key, "headers": headers}, 2**20)
        entry = envelope.entry(self.now, state, envelope.body(id, event.after_id))
        self._names |= {name: name for name in to}
        self._records.append(b"P%b\n%b" % (orjson.dumps([{"id": name} for name in to]), entry))

    def succeeded(self, topic, id, handler="shop.ship", attempt=1):
        report = {
            "by": RUNNER,
            "clock": 10,
            "runs": {handler: [[id, topic, self.now, attempt, 10, 0.002]]},
        }
        self._records.append(b"S%d\n%b" % (self.now, orjson.dumps(report)))

    def changed(self, topic, id, state, handler="shop.ship", **fields):
        change = {"at": self.now, "queue": handler, "id": id, "topic": topic, "state": state}
        self._records.append(b"D" + orjson.dumps(change | {"by": RUNNER, "due": self.now} | fields))

    def write(self):
        journal, self._records = END.join([*self._records, b""]), []
        with self.database.transaction() as connection:
            batch = Batch(self.database, connection, self._numbering, restoring=False)
            batch.write(journal, self._position, self.now)
            self.database.write_fact(connection, "names", self._names)
        self._position += len(journal)

    def trim(self):
        trimmer = Trimmer(self.database)
        while trimmer.step(int(time.time() * 1000)):
            pass
