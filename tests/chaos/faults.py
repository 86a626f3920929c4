"""The faults. Each is a generator that yields the seconds to wait, so that many overlap."""

import heapq
import signal
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from math import inf
from random import Random
from typing import Literal

import click
import psutil

from dispatcher import DispatcherError

from ..support.project import signal_tree
from ..support.wrong_types import PLACES, mend, spoil
from .stack import Member, Stack
from .workload import DRAIN_SEAT, NEW, OLD, PREFIX, TROUBLE

Waits = Iterator[float]
# A crash ends a process. A suspension may cost it its lease. A hindrance only holds it up.
# A pause holds up one handler's new events. A loss takes writes from Redis.
Effect = Literal["crash", "suspension", "hindrance", "pause", "loss", "none"]
# The last outlasts a lease.
SUSPENSIONS = (1.0, 4.0, 24.0)
# A connection that went silent is noticed when it is next used and times out.
SILENCE_SECONDS = 10.0
PAUSED, SPOILING = "ordered", "give keys the wrong type"
# Each is reached by a different script, or at a different step of one.
SPOILABLE = ("plain", "ordered", "limited", "receipt", "grouped", "summary", "delayed", "inboxed")
SPOILABLE += ("tenanted", "batched", "tick")
KEYS_SPOILED_AT_ONCE = 10


@dataclass
class Fault:
    kind: str
    effect: Effect
    at: float
    until: float
    seat: int | None = None  # without a seat or a pid, it is everyone's
    pid: int | None = None
    detail: str = ""


@dataclass
class History:
    """What was done to a run, for its audit."""

    faults: list[Fault] = field(default_factory=list)
    # Each troublesome event's topic, number and time of publishing.
    trouble: list[tuple[str, int, float]] = field(default_factory=list)
    # From and until when a subscriber had the new version of the code.
    new_code: list[list[float]] = field(default_factory=list)
    failed_drains: list[Fault] = field(default_factory=list)


class Faults:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self.history = History(new_code=[] if stack.pubsub else [[time.monotonic(), inf]])
        self._new_code_spans = dict(enumerate(self.history.new_code))  # by seat, those still open
        self._spoiled: set[tuple[str, str]] = set()
        self._is_paused, self._controlled_at = False, 0.0
        self._numbers = count(10**12)
        self._ends_at = 0.0
        self.kinds: dict[str, Callable[[str, Random], Waits]] = {
            "kill a subscriber": self._kill_subscriber,
            "freeze a subscriber": self._suspend,
            "cut a subscriber off": self._suspend,
            "cut subscriptions": self._cut_subscriptions,
            "lose replies": self._lose_replies,
            "silence connections": self._silence,
            "kill Redis": self._take_out_redis,
            "freeze Redis": self._take_out_redis,
            "kill a producer": self._kill_producer,
        }
        if not stack.pubsub:
            self.kinds |= {
                "kill a runner": self._kill_runner,
                "stop a subscriber": self._stop_subscriber,
                "reload": self._reload,
                "flush scripts": self._flush_scripts,
                "kill a recorder": self._kill_recorder,
                "switch versions by a reload": self._switch_version,
                "switch versions by a restart": self._switch_version,
                "roll back": self._roll_back,
                "drain": self._drain,
                "pause a handler": self._pause,
                SPOILING: self._spoil_keys,
            }
            self.kinds |= {f"{topic} in a handler": self._trouble for topic in TROUBLE}

    def kinds_with(self, part: str) -> list[str]:
        if not (kinds := [kind for kind in self.kinds if part in kind]):
            raise click.UsageError(
                f"No fault is like {part!r}. Choose from: {', '.join(self.kinds)}."
            )
        return kinds

    def inject(self, number: int, seconds: float, seed: int, kinds: Collection[str] = ()) -> None:
        """Deals from shuffled decks, so that a short run has every kind too."""
        random, began = Random(seed), time.monotonic()
        self._ends_at = began + seconds
        chosen, deck = list(kinds or self.kinds), []
        agenda = []
        for place in range(number):
            deck = deck or random.sample(chosen, len(chosen))
            kind, at = deck.pop(), began + seconds * (place + random.random()) / number
            agenda.append((at, place, self.kinds[kind](kind, Random(random.random()))))
        self._carry_out(agenda)
        if not self._stack.pubsub:
            # Only the new version can finish what its added handler was sent.
            behind = [seat for seat in range(DRAIN_SEAT) if seat not in self._new_code_spans]
            self._carry_out([(0, seat, self._deploy(seat, NEW)) for seat in behind])

    def _carry_out(self, agenda: list[tuple[float, int, Waits]]) -> None:
        while agenda:
            at, place, fault = heapq.heappop(agenda)
            time.sleep(max(at - time.monotonic(), 0))
            if time.monotonic() > self._ends_at + 120:
                raise TimeoutError("A subscriber didn't stop, or didn't come back.")
            if (wait := next(fault, None)) is not None:
                heapq.heappush(agenda, (time.monotonic() + wait, place, fault))

    def _note(self, kind: str, effect: Effect = "none", member: Member | None = None) -> Fault:
        seats, now = self._stack.subscribers, time.monotonic()
        effect = "none" if member in self._stack.producers else effect
        fault = Fault(kind, effect, now, now, seats.index(member) if member in seats else None)
        self.history.faults.append(fault)
        return fault

    def _free_subscriber(self, random: Random) -> Generator[float, None, Member]:
        preferred = random.sample(self._stack.subscribers, len(self._stack.subscribers))
        while not (free := [member for member in preferred if not member.busy]):
            yield 0.1
        return free[0]

    def _redis_is_back(self) -> Waits:
        while self._stack.redis_is_out:
            yield 0.1

    def _replace(self, member: Member, pause: float) -> Waits:
        member.busy = True
        while member.process.poll() is None:
            yield 0.1
        yield pause
        member.start()
        while not member.has_served:
            yield 0.1
        member.busy = False

    def _kill_subscriber(self, kind: str, random: Random) -> Waits:
        member = yield from self._free_subscriber(random)
        self._note(kind, "crash", member)
        member.process.kill()
        yield from self._replace(member, random.uniform(0, 1))

    def _stop_subscriber(self, kind: str, random: Random) -> Waits:
        member = yield from self._free_subscriber(random)
        self._note(kind, "none", member)
        member.process.terminate()
        yield from self._replace(member, 0)

    def _kill_runner(self, kind: str, random: Random) -> Waits:
        while not (runners := (member := (yield from self._free_subscriber(random))).runners()):
            yield 0.1
        runner = random.choice(runners)
        self._note(kind, "crash", member).pid = runner.pid
        with suppress(psutil.NoSuchProcess):
            runner.kill()

    def _reload(self, kind: str, random: Random) -> Waits:
        member = yield from self._free_subscriber(random)
        self._note(kind, "none", member)
        member.process.send_signal(signal.SIGHUP)

    def _kill_recorder(self, kind: str, random: Random) -> Waits:
        self._note(kind)
        for member in self._stack.subscribers:
            for recorder in member.recorders():
                with suppress(psutil.NoSuchProcess):
                    recorder.kill()
        yield 0

    def _switch_version(self, kind: str, random: Random) -> Waits:
        member = yield from self._free_subscriber(random)
        seat = self._stack.subscribers.index(member)
        version = OLD if seat in self._new_code_spans else NEW
        self._note(kind, "none", member).detail = f"to {version}"
        yield from self._deploy(seat, version, restart=kind.endswith("restart"))

    def _roll_back(self, kind: str, random: Random) -> Waits:
        self._note(kind)
        for seat in list(self._new_code_spans):
            yield from self._deploy(seat, OLD)

    def _deploy(self, seat: int, version: int, restart: bool = False) -> Waits:
        member = self._stack.subscribers[seat]
        while member.busy:
            yield 0.1
        if seat in self._new_code_spans:
            self._new_code_spans.pop(seat)[1] = time.monotonic()
        member.busy, before = True, len(member.versions_served())
        self._stack.install(seat, version)
        member.process.send_signal(signal.SIGTERM if restart else signal.SIGHUP)
        if restart:
            yield from self._replace(member, 0)
        while version not in member.versions_served()[before:]:
            yield 0.1
        member.busy = False
        if version == NEW:
            self._new_code_spans[seat] = [time.monotonic(), inf]
            self.history.new_code.append(self._new_code_spans[seat])

    def _drain(self, kind: str, random: Random) -> Waits:
        """With a long job to pick up, if it is quick enough."""
        member = self._stack.drain
        while member.busy:
            yield 0.1
        fault, member.busy = self._note(kind), True
        self._stack.install(DRAIN_SEAT, random.choice((OLD, NEW)))
        member.start()
        yield 1.5
        yield from self._publish_trouble("long")
        while member.process.poll() is None:
            yield 0.1
        fault.until, member.busy = time.monotonic(), False
        if member.process.returncode:
            self.history.failed_drains.append(fault)

    def _pause(self, kind: str, random: Random) -> Waits:
        while self._is_paused:
            yield 0.1
        self._is_paused = True
        yield from self._set_paused(True)
        fault = self._note(kind, "pause")
        yield random.choice((2.0, 8.0))
        yield from self._redis_is_back()
        fault.until = time.monotonic()
        yield from self._set_paused(False)
        self._is_paused = False

    def _set_paused(self, paused: bool) -> Waits:
        """By whichever name the handler has at the moment."""
        operator = self._stack.operator
        while True:
            yield from self._redis_is_back()
            with suppress(DispatcherError):
                for name in operator.names():
                    if name.startswith(f"chaos.{PAUSED}"):
                        operator.pause(name, paused)
                        self._controlled_at = time.monotonic()
                        return
            yield 0.1

    def _spoil_keys(self, kind: str, random: Random) -> Waits:
        """Scripts then fail half way. What the keys held is kept aside, and comes back."""
        yield from self._redis_is_back()
        places = [(place, f"chaos.{topic}") for place in PLACES for topic in SPOILABLE]
        chosen = set(random.sample(places, KEYS_SPOILED_AT_ONCE)) - self._spoiled
        self._spoiled |= chosen
        fault = self._note(kind, "hindrance")
        fault.detail = str(sorted(chosen))
        keys = [spoil(self._stack.redis.client, PREFIX, *each) for each in chosen]
        yield random.choice((1.0, 3.0))
        yield from self._redis_is_back()
        for key in keys:
            mend(self._stack.redis.client, key)
        self._spoiled -= chosen
        fault.until = time.monotonic()

    def _suspend(self, kind: str, random: Random) -> Waits:
        member = yield from self._free_subscriber(random)
        fault, member.busy = self._note(kind, "suspension", member), True
        freezes = kind == "freeze a subscriber"
        if freezes:
            signal_tree(member.process, signal.SIGSTOP)
        else:  # for a moment hand-overs still arrive, and nothing can confirm them
            member.proxy.swallowing_requests = True
            yield 0.5
            member.proxy.swallowing, member.proxy.swallowing_requests = True, False
        yield max(min(random.choice(SUSPENSIONS), self._ends_at - time.monotonic()), 1)
        signal_tree(member.process, signal.SIGCONT)
        member.proxy.swallowing, resumed_at = False, time.monotonic()
        # No kill until it knows what became of its lease, which the audit reads in its log.
        while self._stack.redis_is_out or not self._stack.has_heard_from(member, resumed_at):
            yield 0.2
        fault.until, member.busy = time.monotonic(), False
        if not freezes:
            fault.until = max(fault.until, resumed_at + SILENCE_SECONDS)

    def _lose_replies(self, kind: str, random: Random) -> Waits:
        self._note(kind)
        for member in self._stack.subscribers + self._stack.producers:
            member.proxy.drop_reply(times=random.randint(1, 3))
        yield 0

    def _silence(self, kind: str, random: Random) -> Waits:
        member = random.choice(self._stack.subscribers + self._stack.producers)
        self._note(kind, "hindrance", member).until += SILENCE_SECONDS
        member.proxy.silence()
        yield 0

    def _cut_subscriptions(self, kind: str, random: Random) -> Waits:
        yield from self._redis_is_back()
        now = self._note(kind).at
        self._stack.redis.cut_subscriptions()
        for fault in self.history.faults:
            # With no heartbeat and no subscription, a subscriber can't be told from a dead one.
            if fault.kind == "silence connections" and fault.seat is not None and now < fault.until:
                fault.effect = "suspension"

    def _flush_scripts(self, kind: str, random: Random) -> Waits:
        yield from self._redis_is_back()
        self._note(kind)
        self._stack.redis.client.script_flush()

    def _take_out_redis(self, kind: str, random: Random) -> Waits:
        yield from self._redis_is_back()
        redis, fault = self._stack.redis, self._note(kind, "hindrance")
        kills = kind == "kill Redis"
        stop, resume = (
            (redis.kill, self._stack.restart_redis) if kills else (redis.freeze, redis.thaw)
        )
        self._stack.redis_is_out = True
        stop()
        yield random.choice((0.1, 1.0, 3.0))
        resume()
        self._stack.redis_is_out, fault.until = False, time.monotonic()

    def _kill_producer(self, kind: str, random: Random) -> Waits:
        member = random.choice(self._stack.producers)
        self._note(kind)
        member.close()
        member.start()
        yield 0

    def _trouble(self, kind: str, random: Random) -> Waits:
        self._note(kind)
        yield from self._publish_trouble(kind.split()[0])

    def _publish_trouble(self, topic: str) -> Waits:
        yield from self._redis_is_back()
        for number in islice(self._numbers, TROUBLE[topic]):
            self._stack.app.publish(topic, number)
            self.history.trouble.append((topic, number, time.monotonic()))
