"""Performs each transition on the store and on the model."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import inf

import pytest

from dispatcher import DispatcherError
from dispatcher.connection.endpoint import Call
from dispatcher.model.encoded_event import encode_event
from dispatcher.model.envelope import SETTLED_WITHOUT_LUA
from dispatcher.model.event import Context, Event
from dispatcher.model.schedule import next_tick, topic_of
from dispatcher.store.claims import (
    Claimed,
    LeaseLost,
    Want,
    follows_another,
    needs_its_entry,
    series_place,
)
from dispatcher.store.maintenance import firing
from dispatcher.store.publishing import event_arguments
from dispatcher.worker.successes import as_outcomes, success

from .contents import read_entry
from .model import UNROUTED, Handler, Model
from .rig import LEASE, Runner

MISSED_HEARTBEAT, AWAITED_FOR, DAY = 2000, 600_000, 86_400_000
# The handler that is renamed back and forth keeps its first queue. Its newer code adds a handler.
MOVER, ADDED = "mover.old", "mover.added"
TICK = "cron.tick"
CODE = {
    "shop": ("shop.a", "shop.b"),
    "late": ("late.a", "late.b"),
    "before": ("mover.old",),
    "after": ("mover.new", ADDED),
    "cron": (TICK,),
}


def in_model(name):
    return MOVER if name == "mover.new" else name


def _settling_order(ending):
    kind = ending[1]["kind"]
    return 0 if kind == "returned" or "together" in ending[1] else 1 + (kind == "succeeded")


class Driver:
    def __init__(self, rig, first, second):
        """`first` and `second` are handlers' options."""
        handlers = {
            "shop.a": Handler(("one", "both"), **first),
            "shop.b": Handler(("both", "summary"), **second),
            "late.a": Handler(("late",), declared=False, **first),
            "late.b": Handler(("late",), declared=False, **second),
            MOVER: Handler(("moved",), **first),
            ADDED: Handler(("added",), declared=False, **second),
            TICK: Handler(
                (topic_of(TICK),),
                declared=False,
                overlap=not first["ordered"],
                **{option: first[option] for option in ("attempts", "max_running", "rate")},
            ),
        }
        # Senders' stamps come from the real clock, so this one starts near it.
        self.rig, self.model = rig, Model(handlers, int(time.time()) // 3600 * 3_600_000)
        self.runners, self.former, self.numbers = {}, [], count(1)
        self.addresses, self.seen_due, self.tracked = [], [], {}
        self.drops_handovers, self._swept_at = False, 0
        self._newer_code_awaited_until = 0
        rig.reset(self.model.now)
        self.declare("shop")
        self.declare("before")
        self.baseline = self.follow().names

    def declare(self, code, runner=None):
        handlers = {
            name: (self.model.handlers[in_model(name)], ["old"] * (name == "mover.new"))
            for name in CODE[code]
        }
        queues = self.rig.declare(handlers, runner)
        assert queues == {name: in_model(name) for name in handlers}
        if TICK in handlers and not self.model.handlers[TICK].declared:
            self.model.tick_at = self.model.now
        for handler, _ in handlers.values():
            handler.declared = True
        self.advance(1)

    def runner(self, code, seat):
        """Seat 0 has a subscription, seat 1 has lost its own, and seat 2 serves the quarantine."""
        if (code, seat) not in self.runners:
            name = f"runner-{next(self.numbers)}"
            runner = Runner(
                name, code, [*map(in_model, CODE[code])], seat == 2, seat == 0, self.model.now
            )
            self.runners[code, seat] = runner
            self.declare(code, runner)
            due = self.rig.claims.due()
            runner.looks_at = {name: self.model.now + round(due[name] * 1000) for name in due}
            self.follow()
        return self.runners[code, seat]

    def advance(self, milliseconds):
        self.model.now += milliseconds
        self.rig.set_clock(self.model.now)

    def publish(self, topic, options, sender):
        event = next(self.numbers)
        event_id = options.get("id") or sender.next_id(topic)
        origin = ("", "") if "id" in options else (sender.name, sender.stamp)
        arguments = event_arguments(encode_event(topic, event, options, 100), event_id, *origin)
        self.rig.link.call(call := Call("publish", arguments))
        if self.model.publish(event, event_id, topic, options) and options.get("track"):
            self.tracked[event_id, topic] = event
        self._hear()
        return call

    def request(self, topic, key, timeout, sender):
        event, event_id = next(self.numbers), sender.next_id(topic)
        self.addresses.append(address := f"caller:{event_id}")
        drafted = encode_event(topic, event, options := {"key": key, "expires_in": timeout}, 100)
        drafted.options["reply"] = address
        arguments = event_arguments(drafted, event_id, sender.name, sender.stamp)
        names = self.rig.link.call(Call("request", arguments))
        responders = [name for name in self.model.matching(topic) if name != UNROUTED]
        assert sorted(in_model(name.decode()) for name in names) == responders
        if len(responders) == 1:
            self.model.publish(event, event_id, topic, options, reply=address)
        self._hear()

    def fire(self, seen):
        """As a reconciler that once saw the schedule due, however long ago."""
        model, event = self.model, next(self.numbers)
        following = round(next_tick(seen, model.now / 1000) * 1000)
        places = {each.event: each.where for each in self.follow().entries if each.handler == TICK}
        self.rig.link.call(firing(TICK, event, at=seen["at"], next=following))
        if seen["at"] == model.tick_at:
            model.tick_at = following
            retrying = [each for each in model.of(TICK) if places[each.event] == "retrying"]
            model.tick(TICK, event, "ready" in places.values(), retrying)

    def settle_and_claim(self, runner, endings=(), want=None, checkpoints=()):
        """`endings` pairs deliveries with their outcomes. `want` is a queue, most and slots."""
        request, model, emits = runner.next_request(), self.model, {}
        successes = defaultdict(list)
        self._hear()
        request.accepted = runner.accepted
        for delivery in checkpoints:
            queue, ticket, _ = runner.held[delivery]
            checkpoint = str(next(self.numbers))
            delivery.checkpoint, delivery.stops = checkpoint, 0
            request.progress.append(
                {"queue": queue, "ticket": ticket, "progress": "{}", "checkpoint": checkpoint}
            )
        for delivery, outcome in endings:
            queue, ticket, state = runner.held.pop(delivery)
            told = {field: value for field, value in outcome.items() if field != "emit"}
            emitted = []
            if "emit" in outcome:
                topic, options = outcome["emit"]
                event = next(self.numbers)
                emits[delivery] = (event, options.get("id", f"emit-{event}"), topic, options)
                encoded = encode_event(topic, event, options, 100)
                encoded.id, encoded.options["cause"] = emits[delivery][1], delivery.id
                emitted = [encoded]
            needs_lua = state.keys() - SETTLED_WITHOUT_LUA or needs_its_entry(ticket.encode())
            if told == {"kind": "succeeded"} and not (needs_lua or emitted):
                request.succeeded.setdefault(queue, []).append(ticket)
                continue
            if told["kind"] == "succeeded":
                ran = Event([0, state, delivery.id, delivery.topic, 0, 0, None], Context())
                ran.emitted, run = emitted, (delivery.id,)
                result = delivery.event if state.keys() & {"group", "reply"} else None
                successes[queue].append(success(queue, ticket.encode(), ran, run, result, 100))
            else:
                request.outcomes.append(told | {"queue": queue, "ticket": ticket})
        for queue, own in successes.items():
            request.outcomes += as_outcomes(queue, own)
        if want:
            request.wants = [Want(*want, model.handlers[want[0]].batch_size or False)]
        request.offers = runner.connected and not (runner.held or runner.alone)
        request.serves = {queue: model.handlers[queue].batch_size or 0 for queue in runner.queues}
        reply = self._call_until_it_works(runner, request)
        assert not reply.forgot
        self._take_back_missed(runner)
        # In the store's order: what goes back to the front, other failures, successes.
        for delivery, outcome in sorted(endings, key=_settling_order):
            if outcome["kind"] != "succeeded":
                model.release(delivery, outcome)
                continue
            delivery.unique = False
            if delivery in emits:
                model.publish(*emits[delivery])
            model.end(delivery, "succeeded")
        self.follow()
        if want:
            self._accept(runner, request.call, want, *reply.claimed)

    def run_series(self, runner, name, successes, ending):
        """An idle runner asks for one, and confirms that many successes if it can. Then it makes a
        call, after a last confirmation whose reply is `lost` or which finds it `closed`, or has
        `died`. One that is `closed unheard` is closed before the claim's reply arrives."""
        claims, model = self.rig.claims, self.model
        self.settle_and_claim(runner, [(each, {"kind": "succeeded"}) for each in runner.held])
        self._hear()
        request = runner.next_request()
        request.wants = [Want(name, 1, 1, model.handlers[name].batch_size or False, followers=3)]
        (claimed,) = claims.settle_and_claim(request).claimed
        if ending == "closed unheard" and name in self.contents.keys["handlers"]:
            with self.rig.link.reliable():
                self.rig.operator.pause(name, model.handlers[name].paused)
            (claimed,) = claims.settle_and_claim(request).claimed
        reached = series_place(request.call, 1)
        self.follow()
        if not any(map(follows_another, claimed.tickets)):
            return self._accept(runner, request.call, (name, 1, 1), claimed)
        singly = [
            claimed._replace(tickets=[t], entries=[e]) for t, e in zip(*claimed[2:], strict=True)
        ]
        self._accept(runner, request.call, (name, 1, 1), singly.pop(0))
        with self.rig.link.reliable():
            for each in singly[:successes]:
                reached += 1
                assert claims.confirm(runner.id, name, reached)
                model.end(*runner.held, "succeeded")
                runner.held = self._claimed(runner, request.call, name, each)
            (shown,) = (h for h in self.rig.operator.status().handlers if in_model(h.name) == name)
            assert shown.waiting + shown.delayed == len(model.of(name, "waiting"))
            if ending == "lost" and singly[successes:]:
                assert claims.confirm(runner.id, name, reached + 1)
            elif ending == "closed":
                self.rig.operator.pause(name, False)
                assert not claims.confirm(runner.id, name, reached + 1)
        if ending == "died":
            return self.leave(runner, {"kind": "returned"})
        request = runner.next_request()
        request.series = (name, reached)
        self._call_until_it_works(runner, request)
        assert not claims.confirm(runner.id, name, reached + 2)

    def _call_until_it_works(self, runner, request):
        """As a runner does: what met an error is sent again in a later call."""
        link = self.rig.link
        if link.fail_at and not request.progress and len(request.outcomes) < 2:
            first = replace(request, wants=[], offers=False)
            with link.failing(), suppress(DispatcherError):
                reply = self.rig.claims.settle_and_claim(first)
                request.call += 1
                runner.requests[-1:] = [first, request]
                request.succeeded = {
                    q: t for q, t in request.succeeded.items() if q in reply.errors
                }
                request.outcomes = [
                    each for each in request.outcomes if each["queue"] in reply.errors
                ]
        reply = self.rig.claims.settle_and_claim(request)
        assert not reply.errors, reply.errors
        return reply

    def _take_back_missed(self, runner):
        for delivery in runner.missed:
            self.model.release(delivery, {"kind": "returned"})
        runner.missed = {}

    def _accept(self, runner, call, want, claimed):
        (name, most, slots), model = want, self.model
        if name in self._in_service():
            owed = min(model.owed(name, runner.alone), slots)
            assert len(claimed.tickets) >= owed, f"{name} is owed {owed}"
        assert len(claimed.tickets) <= most * (model.handlers[name].batch_size or 1)
        runner.held |= self._claimed(runner, call, name, claimed)
        wait = claimed.more_in_seconds
        runner.looks_at[name] = inf if wait is None else model.now + round(wait * 1000)

    def _claimed(self, runner, call, name, claimed):
        taken, model = {}, self.model
        for ticket, entry in zip(claimed.tickets, claimed.entries, strict=True):
            stored = read_entry(entry, name, "held")
            expected = [d for d in model.of(name) if d.event == stored.event]
            assert len(expected) == 1, f"{name} got an event that the model doesn't have"
            (delivery,) = expected
            assert stored.state.get("attempts", 0) == delivery.attempts
            assert stored.state.get("checkpoint") == delivery.checkpoint
            assert stored.state.get("tenant") == delivery.tenant
            taken[delivery] = (name, ticket.decode(), stored.state)
        if taken:
            model.claim(name, list(taken), (runner.id, call), runner.alone)
            runner.called_at = model.now
        return taken

    def _in_service(self):
        """The queues that must be claimable from: none while older events are moving in."""
        records = {} if self.contents.catching_up else self.contents.keys["handlers"]
        return [name for name, json in records.items() if '"dropped"' not in json]

    def leave(self, runner, outcome, stopped=False):
        """The outcome, if any, is of the oldest that it holds, and so of that one's batch."""
        self._hear()
        endings, blamed = {}, []
        for first, (name, ticket, _) in list(runner.held.items())[: bool(outcome)]:
            endings, blamed = {name: {ticket: outcome}}, self.batch_of(runner, first)
        if self.rig.maintenance.leave(runner.id, endings, stopped)[1]:
            with self.rig.link.working():
                assert not self.rig.maintenance.leave(runner.id, endings, stopped)[1]
        for delivery in blamed:
            self.model.release(delivery, outcome | {"together": len(blamed)})
        self._requeue(runner, {"kind": "returned"})

    def batch_of(self, runner, delivery):
        if not self.model.handlers[delivery.handler].batch_size:
            return [delivery]
        return [each for each in runner.held if each.holder == delivery.holder]

    def _requeue(self, runner, outcome):
        held = [each for each in (*runner.held, *runner.missed) if each.place == "running"]
        sizes = {each: len(self.batch_of(runner, each)) for each in held}
        for delivery in held:
            self.model.release(delivery, outcome | {"together": sizes[delivery]})
        self.runners = {seat: other for seat, other in self.runners.items() if other is not runner}
        self.former.append(runner)
        if runner.code == "after":
            self._newer_code_awaited_until = self.model.now + AWAITED_FOR

    def settle_late(self, runner):
        request, before = runner.next_request(), self.rig.contents()
        for name, ticket, _ in runner.held.values():
            request.succeeded.setdefault(name, []).append(ticket)
        request.wants = [Want(runner.queues[0], 5, 5)]
        request.progress = [
            {"queue": queue, "ticket": ticket, "progress": "{}", "checkpoint": "0"}
            for queue, ticket, _ in runner.held.values()
        ]
        with pytest.raises(LeaseLost):
            self.rig.claims.settle_and_claim(request)
        assert self.rig.contents().keys == before.keys

    def sweep(self, beating, may_judge=True):
        self._hear()
        now, leases = self.model.now, {runner.id: (LEASE, runner.accepted) for runner in beating}
        seen_after, self._swept_at = self._swept_at, now
        replies = (
            self.rig.maintenance.sweep(leases, seen_after=seen_after, judge_until=may_judge * 2**53)
            for _ in range(50)
        )
        last = next((each for each in replies if each["next"]), None)
        assert last, "endless timers"
        assert not last["errors"]
        due = list(last["schedules"])
        assert [each["at"] for each in due] == [self.model.tick_at] * (self.model.tick_at <= now)
        self.seen_due += due
        for runner in beating:
            runner.beat_at = now
        alive, handed = (self.rig.contents().keys[name] for name in ("runners", "handed"))
        for runner in list(self.runners.values()):
            if runner.id in leases and runner.missed and seen_after - runner.handed_at >= 1750:
                self._take_back_missed(runner)
            if runner.id in alive and (runner.missed or runner.id in leases):
                assert (runner.id in handed) == bool(runner.missed), "a hand-over's wrong end"
            if runner.id not in alive:
                patience = LEASE if runner.connected else MISSED_HEARTBEAT
                assert may_judge and now - runner.beat_at >= patience, (
                    "a live runner was taken for dead"
                )
                self._requeue(runner, {"kind": "crashed"})
            elif may_judge:
                # A lease that couldn't be judged gets another half second.
                silence = now - max(runner.beat_at, runner.called_at)
                assert silence < LEASE + 500, "a dead runner was kept"
            else:
                runner.called_at = max(runner.called_at, now - LEASE)
        self.model.give_up_on_quiet_producers()
        self.follow()

    def follow(self, purged=None):
        """Follows the store in what it may do unasked. Nothing else may disappear."""
        self.contents, model = self.rig.contents(), self.model
        present = {(each.handler, each.event) for each in self.contents.present}
        model.cancelled_in_quarantine = self.contents.cancelled_in_quarantine()
        if record := self.contents.keys["handlers"].get(ADDED):  # a rollback drops it
            model.handlers[ADDED].declared = '"dropped"' not in record
        while gone := [d for d in model.deliveries if (d.handler, d.event) not in present]:
            delivery = gone[0]
            assert delivery.place == "waiting", f"lost: {delivery}"
            if delivery.handler == purged:
                model.end(delivery, "purged")
            elif delivery.handler == UNROUTED != model.matching(delivery.topic)[0]:
                model.route(delivery)
            else:
                assert delivery.expires <= model.now, f"lost: {delivery}"
                model.end(delivery, "expired")
        return self.contents

    def _hear(self):
        queues, handovers = self.rig.messages()
        for runner in self.runners.values():
            runner.looks_at |= dict.fromkeys(queues, 0)
        for runner_id, handover in handovers:
            (runner,) = (each for each in self.runners.values() if each.id == runner_id)
            assert not (runner.held or runner.missed), "a busy runner was handed more"
            self.follow()
            claimed = Claimed(None, handover.most_attempts, [handover.ticket], [handover.entry])
            taken = self._claimed(runner, handover.call, handover.queue, claimed)
            runner.handed_at = self.model.now
            if self.drops_handovers:
                runner.missed = taken
            else:
                runner.held, runner.accepted = taken, handover.call

    def cancel(self, delivery, abort):
        model, app = self.model, self.rig.app
        self._hear()
        own = [d for d in model.deliveries if (d.id, d.topic) == (delivery.id, delivery.topic)]
        timed = {
            (e.handler, e.event)
            for e in self.follow().entries
            if e.where in ("delayed", "retrying")
        }
        if delivery.handler == TICK:
            return  # only the store knows its id
        latest = self.tracked.get((delivery.id, delivery.topic), delivery.event)
        if len({d.event for d in own} | ({latest} if delivery.tracked else set())) > 1:
            return  # an id that was used again has the status of its latest use
        own = [d for d in own if d in model.deliveries and d.place != "dead"]
        running = [d for d in own if d.place == "running" and (abort or d.tracked)]
        ended = [
            d
            for d in own
            if d.place == "waiting"
            and (d.tracked or d.rank[0] > model.now or (abort and (d.handler, d.event) in timed))
        ]
        done = (app.abort if abort else app.cancel)(delivery.id, delivery.topic)
        assert done == bool((ended or running) and (abort or not running))
        for each in running if abort else ():
            each.aborted = True
        for each in ended:
            model.end(each, "purged")
        if done:
            model.remembered.pop((delivery.topic, delivery.id), None)

    def reschedule(self, delivery, seconds):
        """Only of a delayed event, since one that is deep in a list moves when it comes up."""
        model = self.model
        own = [d for d in model.deliveries if (d.id, d.topic) == (delivery.id, delivery.topic)]
        if all(d.rank[0] > model.now and d.event == delivery.event for d in own):
            assert self.rig.app.reschedule(delivery.id, delivery.topic, delay=seconds)
            model.reschedule(own, model.now + seconds * 1000 + 1)

    def act_on_dead(self, name, revive, most):
        operator = self.rig.operator
        letters = list(operator.deliveries(name, "dead"))[:most]
        sum(operator.retry_dead(letters) if revive else operator.delete_dead(letters))
        for letter in letters:
            event = read_entry(letter.raw, name, "dead").event
            (dead,) = (d for d in self.model.of(in_model(name), "dead") if d.event == event)
            self.model.revive(dead) if revive else self.model.deliveries.remove(dead)
