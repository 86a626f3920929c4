"""The product's own store clients, on a clock that the test turns."""

import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

import orjson

from dispatcher import Dispatcher, DispatcherError, Rate
from dispatcher.connection.link import Link
from dispatcher.store import declaring, scripts
from dispatcher.store.claims import Claims, Handover, Request
from dispatcher.store.maintenance import Maintenance
from dispatcher.store.namespace import Namespace
from dispatcher.store.operator import Operator

from .contents import Contents

LEASE = 15_000
CLOCK = ("parts/core/base.lua", "call('TIME')", "call('HMGET', 'clock', 'seconds', 'microseconds')")
# With `fail_at` set, the call with that number in each transaction fails, or else its end does.
FAILING_CALL = (
    "parts/core/transaction.lua",
    "local function call_undoably(command, key, ...)\n",
    "local fail_at = tonumber(redis.call('HGET', 'clock', 'fail_at'))\n"
    "local function call_undoably(command, key, ...)\n"
    "  fail_at = fail_at and fail_at - 1\n"
    "  if fail_at == 0 then error('injected') end\n",
)


@contextmanager
def edited_scripts(folder, *edits):
    """Scripts load from a copy that reads the test's clock. An edit is a file, old and new text."""
    shutil.copytree(scripts.FOLDER, folder)
    for name, old, new in (CLOCK, FAILING_CALL, *edits):
        text = (folder / name).read_text()
        assert text.count(old) == 1, f"{name} has {text.count(old)} of: {old}"
        (folder / name).write_text(text.replace(old, new))
    scripts.load.cache_clear()
    try:
        with patch.object(scripts, "FOLDER", folder):
            yield
    finally:
        scripts.load.cache_clear()


class FaultyLink(Link):
    """While `lossy`, the first reply to each call is lost. With `fail_at`, each call first meets
    an error inside its script."""

    lossy, fail_at, client = False, None, None

    def call(self, call):
        if self.fail_at and call.script not in ("settle_and_claim", "sweep"):
            with self.failing(), suppress(DispatcherError):
                return super().call(call)
        if self.lossy:
            super().call(call)
        return super().call(call)

    def working(self):
        return patch.object(self, "fail_at", None)

    def reliable(self):
        return patch.multiple(self, fail_at=None, lossy=False)

    @contextmanager
    def failing(self):
        self.client.hset("clock", "fail_at", self.fail_at)
        try:
            yield
        finally:
            self.client.hdel("clock", "fail_at")


@dataclass(eq=False)
class Runner:
    id: str
    code: str
    queues: list[str]
    alone: bool
    connected: bool
    beat_at: int
    called_at: int = 0
    accepted: int = 0
    handed_at: int = 0
    requests: list[Request] = field(default_factory=list)
    held: dict = field(default_factory=dict)  # a delivery -> its queue, ticket and state
    missed: dict = field(default_factory=dict)  # the same, for a hand-over that it didn't hear
    looks_at: dict = field(default_factory=dict)  # a queue -> when it will next claim

    def next_request(self):
        number = len(self.requests) + 1
        self.requests.append(Request(self.id, number, LEASE, self.alone, accepted=self.accepted))
        return self.requests[-1]


class Rig:
    def __init__(self, server):
        self.client, app = server.client, Dispatcher("shop", url=server.url)
        self.app, self.endpoint = app, Namespace(app.settings)
        self.claims, self.maintenance = Claims(self.endpoint), Maintenance(self.endpoint)
        self.operator, self.link = Operator(app.settings), FaultyLink(self.endpoint, 30)
        app.producer.link = self.claims.link = self.claims.confirming = self.link
        self.maintenance.link = self.operator._link = self.link
        self.link.client = self.client
        self._listener = self.endpoint.connect(30, 30)
        self._channels = [self.endpoint.channel(kind) for kind in ("wake", "keepers")]
        self._listener.send_command("SSUBSCRIBE", *self._channels)
        self.told_keepers = set()  # subscribers' ids, and "keepers" for all

    def close(self):
        self._listener.disconnect()
        self.link.close()

    def reset(self, now):
        self.link.lossy, self.link.fail_at = False, None
        self._listener.send_command("SUNSUBSCRIBE")
        self._listener.send_command("SSUBSCRIBE", *self._channels)
        self.client.flushall()
        self.set_clock(now)
        self.messages()

    def set_clock(self, now):
        self.client.hset(
            "clock", mapping={"seconds": now // 1000, "microseconds": now % 1000 * 1000}
        )

    def contents(self):
        return Contents(self.client, self.endpoint.prefix)

    def take_answers(self, address):
        stored = self.client.lpop(self.endpoint.key("reply", address), 10) or []
        return [orjson.loads(each).get("result", "error") for each in stored]

    def messages(self):
        """The queues notified since the last look, and the hand-overs by runner."""
        self._listener.send_command("PING")
        queues, handovers = set(), []
        while (message := self._listener.read_response())[0] != b"pong":
            channel = message[1].decode()
            if message[0] == b"smessage" and channel.endswith(":wake"):
                queues.update(message[2].decode().split())
            elif message[0] == b"smessage" and ":runner:" in channel:
                handovers.append((channel.rpartition(":")[2], Handover(message[2])))
            elif message[0] == b"smessage":
                self.told_keepers.add(channel.rpartition(":")[2])
        return queues, handovers

    def declare(self, handlers, runner=None):
        """`handlers` maps full names to the model's handlers, with any previous names."""
        app = Dispatcher(next(iter(handlers)).split(".")[0])
        for name, (handler, previous_names) in handlers.items():
            if handler.overlap is None:
                register = partial(app.on, *handler.topics)
                own = ("ordered", "skip_dead", "batch_size", "tenant_max_running")
            else:
                register, own = partial(app.every, 1), ("overlap",)
            shared = ("attempts", "max_running", "priority")
            options = {each: getattr(handler, each) for each in (*own, *shared)}
            options["rate"] = handler.rate and Rate("1/s", name=handler.rate)
            register(name=name, previous_names=previous_names, backoff=1, **options)(
                lambda event: None
            )
        record = runner and {
            **dict.fromkeys(("pid", "runner_pid", "number", "reloads", "started_at"), 0),
            **dict.fromkeys(("release", "reload_error", "stopping", "concurrency")),
            **{"id": runner.id, "alone": runner.alone, "handlers": list(handlers), "lease": LEASE},
            **{"subscriber": runner.id, "host": "test"},
        }
        if runner and runner.connected:
            channels = [self.endpoint.channel(kind, runner.id) for kind in ("keeper", "runner")]
            self._listener.send_command("SSUBSCRIBE", *channels)
        declarations = [handler.declaration for handler in app.handlers.values()]
        return self.link.perform(declaring.declare(app.name, declarations, record)).queues
