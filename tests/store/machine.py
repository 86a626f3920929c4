"""The steps that Hypothesis chooses from."""

import sys
from math import inf

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from dispatcher import Reject, Retry
from dispatcher.model.ids import Sender
from dispatcher.producer.group import GroupWriter
from dispatcher.store.declaring import reroute
from dispatcher.worker import outcomes

from .checks import CheckingDriver
from .driver import CODE, in_model
from .model import QUIET_PRODUCER, UNROUTED

one_of, picks = st.sampled_from, st.integers(0, 5)
# Each run keeps to a part of the store, so that its steps meet: its code, and its topics.
SCENES = [
    (["shop"], ["one"]),
    (["shop"], ["one", "both"]),
    (["late"], ["late"]),
    (["before", "after"], ["moved", "added"]),
    (["cron"], ["one"]),
    (list(CODE), ["one", "both", "late", "moved", "added"]),
]
handler_options = st.builds(
    lambda order, **others: {"ordered": order > 0, "skip_dead": order > 2, **others},
    one_of([1, 0, 2, 3]),
    attempts=st.integers(1, 3),
    batch_size=one_of([None, None, 3]),
    max_running=one_of([1, None, 2]),
    priority=one_of([0, 0, 1]),
    tenant_max_running=one_of([None, None, 1, 2]),
    rate=one_of([None, None, None, "mail", "text"]),
)
TIMINGS = [{}, {}, {}, {"delay": 1}, {"expires_in": 2}, {"delay": 1, "expires_in": 3}]
FLOODS = [{"unique": True} | timing for timing in ({}, {"delay": 1}, {"expires_in": 2})]
FLOODS.append({"debounce": (2, 3)})
keys = one_of(["k", "k", "l", None])
publish_options = st.builds(
    lambda key, timing, event_id, tenant, track: (
        timing
        | {"tenant": tenant, "track": track}
        | {"key": key or ("k" if timing in FLOODS else None)}
        | ({"id": event_id, "dedupe_for": 3} if event_id else {})
    ),
    keys,
    one_of(TIMINGS + FLOODS),
    one_of([None, None, None, "x", "y"]),
    one_of([None, None, "a", "a", "b"]),
    st.booleans(),
)


def failed(error):
    return outcomes.failed(error, 1) | {"jitter": 1}


SUCCEEDED, CRASHED = {"kind": "succeeded"}, outcomes.crashed("its runner died", "")
FAILURES = [failed(ValueError()), failed(Reject()), failed(outcomes.Unreadable())]
OUTCOMES = [SUCCEEDED, SUCCEEDED, {"kind": "returned"}, *FAILURES]
OUTCOMES += [failed(Retry(0)), failed(Retry(2, count=False))]
TIMED_OUT = outcomes.timed_out(1, "") | {"jitter": 1}
STOPPED = outcomes.stopped(1, "") | {"jitter": 1}
LAST_WORDS = [
    CRASHED,
    CRASHED,
    None,
    {"kind": "quarantined"},
    STOPPED,
    STOPPED,
    TIMED_OUT,
    TIMED_OUT | {"alone": True},
]


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.driver = rig, None
        self.senders, self.sent, self.groups = (Sender(), Sender()), [], {}

    @initialize(scene=one_of(SCENES), first=handler_options, second=handler_options)
    def set_up(self, scene, first, second):
        self.codes, self.topics = scene
        self.driver = CheckingDriver(self.rig, first, second)
        self.model = self.driver.model

    def _known_names(self):
        known = self.driver.contents.keys["handlers"]
        return [name for code in self.codes for name in map(in_model, CODE[code]) if name in known]

    def _holder(self, number):
        """A runner that holds something, if publishing and claiming can bring that about."""
        for turn in range(number, number + 3):
            if holders := [runner for runner in self.driver.runners.values() if runner.held]:
                return pick(holders, number)
            if self.codes == ["cron"]:
                self._fire(1000, [0])
            elif len(self.model.deliveries) < 3:
                self._publish(number, 0, [{"key": key} for key in "kkl"])
            self._claim(number, turn, 2 - turn % 3, 3)
        return self.driver.runner(pick(self.codes, number), 0)

    def _publish(self, topic, sender, events):
        topic, sender = pick(self.topics, topic), pick(self.senders, sender)
        for options in events:
            call = self.driver.publish(topic, options, sender)
            self.sent += [call] * ("id" not in options)

    def _claim(self, code, name, seat, slots):
        quarantined = any(each.alone is not None for each in self.model.deliveries)
        runner = self.driver.runner(pick(self.codes, code), seat if quarantined else seat % 2)
        room = (1, 1) if runner.alone else (slots + 1, slots)
        self.driver.settle_and_claim(runner, want=(pick(runner.queues, name), *room))
        return runner

    @rule(lossy=st.booleans())
    def lose_replies(self, lossy):
        self.rig.link.lossy = lossy

    @rule(at=st.none() | st.integers(1, 30))
    def fail_inside_scripts(self, at):
        self.rig.link.fail_at = at

    @rule(code=picks, drops=st.booleans(), topic=picks, options=publish_options)
    def hand_over(self, code, drops, topic, options):
        """A runner that holds nothing offers to take the next delivery."""
        runner = self.driver.runner(pick(self.codes, code), 0)
        self.driver.settle_and_claim(runner, [(each, SUCCEEDED) for each in runner.held])
        self.driver.drops_handovers = drops
        self._publish(topic, 0, [options])

    @rule(
        code=picks,
        topic=picks,
        key=keys,
        last=publish_options,
        successes=st.integers(0, 3),
        ending=one_of(["call", "lost", "closed", "closed unheard", "died"]),
    )
    def run_series(self, code, topic, key, last, successes, ending):
        runner = self.driver.runner(pick(self.codes, code), 1)
        self._publish(topic, 0, [{"key": key}] * 3 + [last])
        self.driver.run_series(runner, runner.queues[0], successes, ending)

    @rule(runner=picks)
    def store_a_checkpoint(self, runner):
        runner = self._holder(runner)
        self.driver.settle_and_claim(runner, checkpoints=list(runner.held)[:1])

    @rule(topic=picks, sender=picks, events=st.lists(publish_options, min_size=1, max_size=4))
    def publish(self, topic, sender, events):
        self._publish(topic, sender, events)

    @rule(topic=picks, sender=picks, key=keys, timeout=one_of([2, 30]))
    def request(self, topic, sender, key, timeout):
        self.driver.request(pick(self.topics, topic), key, timeout, pick(self.senders, sender))

    @precondition(lambda self: "cron" in self.codes)
    @rule(after=one_of([1000, 0, 400, 2500]), views=st.lists(picks, max_size=3))
    def fire(self, after, views):
        self._fire(after, views)

    def _fire(self, after, views):
        """Several reconcilers see a tick due, and some act on it only much later."""
        self.driver.declare("cron")
        self.driver.advance(after)
        self.driver.sweep(list(self.driver.runners.values()))
        for view in views:
            self.driver.fire(pick(reversed(self.driver.seen_due), view))

    @precondition(lambda self: self.sent)
    @rule(number=picks)
    def old_calls_arrive_again(self, number):
        self.rig.link.call(pick(self.sent, number))
        for runner in self.driver.runners.values():
            if runner.requests:
                self.rig.claims.settle_and_claim(pick(runner.requests, number))

    @rule(
        group_id=one_of("ggh"),
        new=st.tuples(
            picks, st.lists(keys, max_size=4) | st.just(["k", "l", "k"]), one_of(TIMINGS)
        ),
        chunk=st.integers(1, 3),
        dies_after=one_of([None, 1, 2]),
    )
    def publish_group(self, group_id, new, chunk, dies_after):
        """A group that exists is tried again, perhaps in other chunks."""
        drafted = [(next(self.driver.numbers), key) for key in new[1]]
        drafted = (pick(self.topics, new[0]), drafted, new[2])
        self.groups.setdefault(group_id, drafted)
        self._try_group(group_id, chunk, dies_after)

    def _try_group(self, group_id, chunk, dies_after):
        topic, items, timing = self.groups[group_id]
        options = timing | {"id": group_id}
        writer = GroupWriter(self.rig.app.producer, topic, (), dict(items).get, "summary", options)
        for sent, (event, _) in enumerate(items[:dies_after], 1):
            writer.add(event)
            if sent % chunk == 0 or sent == dies_after:
                self.rig.link.perform(writer.flush())
                self.model.feed_group(group_id, topic, items[:sent], timing, last=False)
        if not dies_after:
            assert self.rig.link.perform(writer.flush(last=True)).count == len(items)
            self.model.feed_group(group_id, topic, items, timing, last=True)

    @rule(tried_again=st.booleans())
    def outwait_producers(self, tried_again):
        items = [(next(self.driver.numbers), None) for _ in range(2)]
        self.groups.setdefault("i", (self.topics[0], items, {}))
        self._try_group("i", 1, dies_after=1)
        self.driver.advance(QUIET_PRODUCER)
        self._purge(0, 100)
        self.driver.sweep(list(self.driver.runners.values()))
        for group_id in self.groups if tried_again else ():
            self._try_group(group_id, 3, None)

    @rule(code=picks, name=picks, seat=one_of([0, 1, 2]), slots=one_of([3, 1, 2, 0]))
    def claim(self, code, name, seat, slots):
        self._claim(code, name, seat, slots)

    @rule(
        runner=picks,
        outcomes=st.lists(st.none() | one_of(OUTCOMES), min_size=1, max_size=4),
        emit=st.none() | publish_options,
        claims=st.booleans(),
    )
    def settle(self, runner, outcomes, emit, claims):
        runner = self._holder(runner)
        emitting = {"emit": (self.topics[-1], emit)} if emit else {}
        told = [
            (delivery, outcome | emitting if outcome is SUCCEEDED else outcome)
            for delivery, outcome in zip(runner.held, outcomes, strict=False)
            if outcome
        ]
        name, room = pick(runner.queues, len(outcomes)), 1 if runner.alone else 3
        self.driver.settle_and_claim(runner, told, (name, room, room) if claims else None)

    @rule(runner=picks, outcome=one_of(FAILURES))
    def fail_a_whole_run(self, runner, outcome):
        runner = self._holder(runner)
        for first in list(runner.held)[:1]:
            batch = self.driver.batch_of(runner, first)
            outcome = outcome | ({} if "unreadable" in outcome else {"together": len(batch)})
            self.driver.settle_and_claim(runner, [(each, outcome) for each in batch])

    @rule(runner=picks, outcome=one_of(LAST_WORDS), stopped=st.booleans())
    def leave(self, runner, outcome, stopped):
        self.driver.leave(self._holder(runner), outcome, stopped)

    @rule(code=picks, name=picks, times=st.integers(1, 5))
    def crash_repeatedly(self, code, name, times):
        for _ in range(times):
            self.driver.leave(self._claim(code, name, 2, 1), CRASHED)
            self.driver.check()

    @rule(runner=picks, name=picks, most=one_of([1, 2]))
    def give_up_on_one_in_quarantine(self, runner, name, most):
        self.driver.leave(self._holder(runner), {"kind": "quarantined"})
        self._claim(runner, name, 0, 3)
        self._purge(name, most)

    @rule(runner=picks, milliseconds=one_of([2500, 1500, 14_000, 16_000]))
    def fall_silent(self, runner, milliseconds):
        silent = self._holder(runner)
        self.driver.advance(milliseconds)
        self.driver.sweep([each for each in self.driver.runners.values() if each is not silent])

    @precondition(lambda self: self.driver.former)
    @rule(number=picks)
    def settle_late(self, number):
        self.driver.settle_late(pick(reversed(self.driver.former), number))

    @rule(milliseconds=one_of([1000, 1, 999, 1001, 2500, 16_000, 310_000]))
    def wait(self, milliseconds):
        self.driver.advance(milliseconds)

    @rule(
        after=one_of([0, 2500, 16_000]), silent=st.sets(picks), judges=one_of([True, True, False])
    )
    def sweep(self, after, silent, judges):
        self.driver.advance(after)
        runners = enumerate(self.driver.runners.values())
        self.driver.sweep([runner for number, runner in runners if number not in silent], judges)

    @rule(code=picks, meanwhile=st.lists(keys, max_size=2))
    def declare(self, code, meanwhile):
        self._publish(code, 0, [{"key": key} for key in meanwhile])
        self.driver.declare(pick(self.codes, code))
        self._publish(code, 0, [{"key": key} for key in meanwhile])

    @precondition(lambda self: self.driver.contents.catching_up)
    @rule()
    def reroute(self):
        self.rig.link.perform(reroute())

    @precondition(lambda self: self._known_names())
    @rule(name=picks, change=one_of(["pause", "resume", "resume", (1, 2), (3, 2), (2, None), None]))
    def control(self, name, change):
        name = pick(self._known_names(), name)
        handler = self.model.handlers[name]
        if isinstance(change, str):
            handler.paused = change == "pause"
            self.rig.operator.pause(name, handler.paused)
        else:
            most, seconds = change or (None, 0)
            handler.limit = (most, inf if seconds is None else self.model.now + seconds * 1000)
            self.rig.operator.limit(name, max_running=most, seconds=seconds)

    @precondition(lambda self: self._known_names())
    @rule(name=picks, tenant=one_of("ab"), paused=st.booleans())
    def pause_a_tenant(self, name, tenant, paused):
        name = pick(self._known_names(), name)
        tenants = self.model.handlers[name].paused_tenants
        (tenants.add if paused else tenants.discard)(tenant)
        self.rig.operator.pause(name, paused, tenant)

    @rule(name=picks, most=one_of([1, 2, 100]))
    def purge(self, name, most):
        self._purge(name, most)

    def _purge(self, name, most):
        name = pick([*self._known_names(), UNROUTED], name)
        totals = self.model.totals[in_model(name)]
        waiting = sum(
            e.handler == name and e.place == "waiting" for e in self.driver.contents.present
        )
        before, reported = totals["purged"], sum(self.rig.operator.purge(name, most))
        self.driver.follow(purged=in_model(name))
        assert min(waiting, most) <= totals["purged"] - before == reported <= most

    @precondition(lambda self: self.model.deliveries)
    @rule(number=picks, abort=st.booleans())
    def cancel(self, number, abort):
        self.driver.cancel(pick(reversed(self.model.deliveries), number), abort)

    @rule(runner=picks, then=one_of(["settle", "crash", "silence"]), outcome=one_of(OUTCOMES))
    def abort_races_with_its_end(self, runner, then, outcome):
        runner = self._holder(runner)
        for delivery in list(runner.held)[:1]:
            self.driver.cancel(delivery, abort=True)
            if then == "settle":
                self.driver.settle_and_claim(runner, [(delivery, outcome)])
            elif then == "crash":
                self.driver.leave(runner, CRASHED)
            else:
                self.driver.advance(16_000)
                self.driver.sweep([])

    @precondition(lambda self: self.model.deliveries)
    @rule(number=picks, seconds=one_of([1, 5]))
    def reschedule(self, number, seconds):
        self.driver.reschedule(pick(reversed(self.model.deliveries), number), seconds)

    @precondition(lambda self: any(each.place == "dead" for each in self.model.deliveries))
    @rule(name=picks, revive=st.booleans(), most=one_of([1, 100]))
    def act_on_dead_letters(self, name, revive, most):
        names = {each.handler for each in self.driver.contents.entries if each.where == "dead"}
        self.driver.act_on_dead(pick(sorted(names), name), revive, most)

    @rule()
    def look_at_status(self):
        self.driver.check_status()

    @invariant()
    def store_agrees_with_model(self):
        self.driver.check()

    def teardown(self):
        if self.driver and not sys.exception():
            self.driver.finish()
