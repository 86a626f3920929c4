"""What the store promises, as one flat collection of deliveries with no lists or indexes.

Where the promises leave the store a choice, such as which key runs next or when an expired event
is noticed, the model says what is permitted and what is owed, and then follows.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf

UNROUTED = "unrouted"
BACKOFF, QUIET_PRODUCER, RATE_SLACK, WAIT_FOR_A_TURN = 1000, 300_000, 5, 50


@dataclass
class Handler:
    topics: tuple[str, ...]
    ordered: bool = False
    skip_dead: bool = False
    attempts: int = 2
    batch_size: int | None = None
    max_running: int | None = None
    rate: str | None = None  # the name of a rate of one a second
    declared: bool = True
    priority: int = 0
    tenant_max_running: int | None = None
    paused_tenants: set = field(default_factory=set)
    paused: bool = False
    limit: tuple[int, float] = (0, 0)  # an operator's max_running, and its end
    overlap: bool | None = None  # only a schedule has one


@dataclass(eq=False)
class Delivery:
    handler: str
    event: int | str  # a number, or for a summary its group's id
    id: str
    topic: str
    key: str | None
    rank: tuple[int, int]  # when it is first due, and then the order of publishing
    ready_at: int
    delayed: bool = False
    tenant: str | None = None
    tracked: bool = False
    aborted: bool = False
    checkpoint: str | None = None
    stops: int = 0
    loose: bool = False  # no order is promised
    expires: float = inf
    unique: bool = False
    group: str | None = None
    reply: str | None = None  # where a request's answer goes
    place: str = "waiting"  # or running, or dead
    holder: tuple[str, int] | None = None  # a runner and its call
    started: bool = False  # if ordered, it has its key until it ends
    attempts: int = 0
    crashes: int = 0
    alone: int | None = None  # crashes while alone
    split: float = inf

    def precedes(self, other):
        """A delayed event gets in line when it is noticed, so only later delayed ones wait."""
        promised = not (self.loose or other.loose) and (other.delayed or not self.delayed)
        return promised and self.rank < other.rank


@dataclass
class Group:
    count: int = 0
    total: int = 0
    fed_at: int = 0
    sealed: bool = False
    abandoned: bool = False
    outcomes: Counter = field(default_factory=Counter)
    results: list = field(default_factory=list)
    summary: dict | None = None


class Model:
    def __init__(self, handlers, now):
        self.handlers, self.now = handlers, now
        self.deliveries = []
        self.totals = defaultdict(Counter)
        self.groups = defaultdict(Group)
        self.remembered, self.bursts, self.rates = {}, {}, {}
        self.answers, self.tick_at = {}, inf
        # Such an entry keeps its slot and its key, until a lone runner drops it.
        self.cancelled_in_quarantine = []
        self._order = count()

    def of(self, name, place=None):
        return [d for d in self.deliveries if d.handler == name and place in (None, d.place)]

    def matching(self, topic):
        names = [name for name, h in self.handlers.items() if h.declared and topic in h.topics]
        return names or [UNROUTED]

    def publish(self, event, event_id, topic, options, **marks):
        """`options` are those of `app.publish`. Returns the number of deliveries made."""
        key, due = options.get("key"), self.now
        if "id" in options:
            if self.remembered.get((topic, event_id), 0) > self.now:
                return 0
            self.remembered[topic, event_id] = self.now + options["dedupe_for"] * 1000
        alike = [d for d in self.deliveries if (d.topic, d.key) == (topic, key)]
        in_force = (d for d in alike if d.expires > self.now or d.place == "running")
        if options.get("unique") and any(d.unique for d in in_force):
            return 0
        if "debounce" in options:
            due = self._debounce(event, (topic, key), alike, *options["debounce"])
        elif "delay" in options:
            due += options["delay"] * 1000 + 1
        marks |= {"delayed": due > self.now, "unique": options.get("unique", False)}
        marks |= {"tenant": options.get("tenant"), "tracked": options.get("track", False)}
        marks["expires"] = self.now + options.get("expires_in", inf) * 1000
        rank = (due, next(self._order))
        return self._fan_out(Delivery(UNROUTED, event, event_id, topic, key, rank, due, **marks))

    def tick(self, name, event, untaken, retrying):
        """Only the store knows when it moves a retry into line, so it says which wait where."""
        handler = self.handlers[name]
        if untaken or any(each.unique for each in self.of(name)):
            self.totals[name]["skipped"] += 1
            for delivery in sorted(retrying, key=lambda each: each.ready_at)[:1]:
                delivery.ready_at = min(delivery.ready_at, self.now)
        else:
            self.publish(event, f"tick-{event}", *handler.topics, {"unique": not handler.overlap})

    def _debounce(self, event, burst, alike, quiet, longest):
        last, latest = self.bursts.get(burst, (None, 0))
        replaced = [d for d in alike if d.event == last and d.rank[0] > self.now]
        for delivery in replaced:
            self.deliveries.remove(delivery)
            self.totals[delivery.handler]["skipped"] += 1
        latest = latest if replaced else self.now + longest * 1000
        self.bursts[burst] = (event, latest)
        return min(self.now + quiet * 1000, latest)

    def _fan_out(self, delivery):
        names = self.matching(delivery.topic)
        for name in names:
            self.deliveries.append(replace(delivery, handler=name))
            self.totals[name]["arrived"] += 1
        return len(names)

    def route(self, delivery):
        self.deliveries.remove(delivery)
        copies = self._fan_out(replace(delivery, loose=delivery.delayed))
        if delivery.group:
            self.groups[delivery.group].total += copies - 1

    def feed_group(self, group_id, topic, items, options, last):
        """`items` are the events and keys of all that this try has sent so far."""
        group = self.groups[group_id]
        if group.sealed or len(items) < group.count:
            return
        for number, (event, key) in list(enumerate(items))[group.count :]:
            own = options | {"key": key}
            group.total += self.publish(event, f"{group_id}-{number}", topic, own, group=group_id)
        group.count, group.fed_at, group.sealed, group.abandoned = len(items), self.now, last, False
        self._summarise(group_id)

    def reschedule(self, deliveries, due):
        for delivery in deliveries:
            delivery.rank, delivery.ready_at = (due, next(self._order)), due
        ended = [burst for burst, (event, _) in self.bursts.items() if event == deliveries[0].event]
        for burst in ended:
            del self.bursts[burst]

    def give_up_on_quiet_producers(self):
        for group_id, group in self.groups.items():
            group.abandoned = self.now >= group.fed_at + QUIET_PRODUCER
            self._summarise(group_id)

    def _summarise(self, group_id):
        group = self.groups[group_id]
        ended = (group.sealed or group.abandoned) and group.outcomes.total() == group.total
        if ended and not group.summary:
            group.summary = {"total": group.total, "complete": group.sealed}
            group.summary |= {
                name: group.outcomes[name] for name in ("succeeded", "dead", "expired")
            }
            self.publish(group_id, f"{group_id}-summary", "summary", {}, loose=True)

    def end(self, delivery, outcome, blocks=False):
        """`outcome` is succeeded, dead, expired, purged, or answered (a request that failed)."""
        if delivery.reply and outcome not in ("expired", "purged"):
            self.answers[delivery.reply] = delivery.event if outcome == "succeeded" else "error"
        self.totals[delivery.handler][outcome] += outcome != "answered"  # it counted as failed
        group_id, delivery.group, delivery.unique = delivery.group, None, False
        delivery.place, delivery.started = "dead", blocks
        if outcome != "dead":
            self.deliveries.remove(delivery)
        if group_id:
            self.groups[group_id].outcomes["expired" if outcome == "purged" else outcome] += 1
            self.groups[group_id].results += [delivery.event] * (outcome == "succeeded")
            self._summarise(group_id)

    def release(self, delivery, outcome):
        """Any outcome but success, in the form that a runner or a keeper gives it."""
        handler, totals = self.handlers[delivery.handler], self.totals[delivery.handler]
        delivery.place, delivery.holder, gives_up = "waiting", None, False
        if delivery.aborted:
            return self.end(delivery, "purged")
        if outcome.get("together", 1) > 1 and outcome["kind"] not in ("returned", "quarantined"):
            delivery.split = (outcome["together"] + 1) // 2
            delivery.alone = 0 if outcome.get("alone") else None
            delivery.crashes *= outcome["kind"] != "failed"
            totals[outcome["kind"]] += outcome["kind"] != "failed"
            return
        if outcome["kind"] == "stopped":
            totals["stopped"] += 1
            delivery.stops += 1
            outcome = outcome | {"kind": "failed" if delivery.stops > 2 else "returned"}
        if outcome["kind"] == "quarantined":
            delivery.alone = delivery.alone or 0
        elif outcome["kind"] == "crashed":
            totals["crashed"] += 1
            delivery.crashes += 1
            if delivery.alone is not None:
                delivery.alone += 1
            elif delivery.crashes >= 2:
                delivery.alone = 0
            gives_up = delivery.alone == 3
        elif outcome["kind"] == "failed":
            delivery.crashes, delivery.alone = 0, 0 if outcome.get("alone") else None
            counts = not outcome.get("spared")
            totals["failed"] += counts
            delivery.attempts += counts
            backoff = BACKOFF * 2 ** max(delivery.attempts - 1, 0)
            delivery.ready_at = self.now + int(outcome.get("after", backoff))
            gives_up = outcome.get("final") or (counts and delivery.attempts >= handler.attempts)
            if delivery.reply and (gives_up or not outcome.get("asked")):
                return self.end(delivery, "answered")
        if gives_up or outcome.get("unreadable"):
            self.end(delivery, "dead", not (handler.skip_dead or outcome.get("unreadable")))

    def revive(self, letter):
        self.deliveries.remove(letter)
        names = (letter.handler, letter.event, letter.id, letter.topic, letter.key)
        keeps_key = letter.started and bool(self._ordering_key(letter))
        fresh = Delivery(*names, (self.now, next(self._order)), self.now, started=keeps_key)
        fresh.tenant, fresh.tracked, fresh.checkpoint = (
            letter.tenant,
            letter.tracked,
            letter.checkpoint,
        )
        self.deliveries.append(fresh)
        self.totals[letter.handler]["arrived"] += 1

    def _ordering_key(self, delivery):
        return delivery.key if self.handlers[delivery.handler].ordered else None

    def _free_slots(self, name, at):
        handler = self.handlers[name]
        most = handler.limit[0] if at < handler.limit[1] else handler.max_running or inf
        running = self.of(name, "running")
        return most - len({d.holder for d in running} if handler.batch_size else running)

    def _candidates(self, name, alone):
        """Waiting deliveries whose key, if it matters, no other has."""
        own = self.of(name)
        owners = {self._ordering_key(d): d for d in own if d.started and self._ordering_key(d)}
        waiting = (d for d in own if d.place == "waiting" and (d.alone is not None) == alone)
        return [d for d in waiting if owners.get(self._ordering_key(d), d) is d]

    def _rate_free_at(self, handler):
        """A rate that others share may be kept a moment for the one whose turn it is."""
        sharing = sum(other.rate == handler.rate for other in self.handlers.values())
        return self.rates.get(handler.rate, 0) + WAIT_FOR_A_TURN * (sharing > 1)

    def _tenant_room(self, name, tenant):
        handler = self.handlers[name]
        running = sum(d.tenant == tenant for d in self.of(name, "running"))
        if tenant is None:
            return inf
        return (
            0 if tenant in handler.paused_tenants else (handler.tenant_max_running or inf) - running
        )

    def _within_tenant_limits(self, name, ready):
        """Of an ordered key, only the first can be counted on."""
        counted, within = Counter(), []
        for delivery in ready:
            key = self._ordering_key(delivery)
            rivals = [d for d in self.of(name, "waiting") if key and self._ordering_key(d) == key]
            if all(each.tenant == delivery.tenant for each in rivals) or delivery.started:
                counted[delivery.tenant] += 1
                within += [delivery] * (
                    counted[delivery.tenant] <= self._tenant_room(name, delivery.tenant)
                )
        return within

    def owed(self, name, alone=False, at=None):
        """The least that a claim with room for everything must get at that time."""
        handler, at = self.handlers[name], at or self.now
        if handler.paused or self._rate_free_at(handler) > at:
            return 0
        cancelled = [e for e in self.cancelled_in_quarantine if e.handler == name and not alone]
        kept_keys = {each.key for each in cancelled if each.state.get("lane")}
        ready = [d for d in self._candidates(name, alone) if d.ready_at <= at < d.expires]
        ready = [d for d in ready if self._ordering_key(d) not in kept_keys]
        if alone and any(
            self._tenant_room(name, d.tenant) <= 0 for d in self._candidates(name, alone)
        ):
            return 0  # the quarantine is one line
        ready = ready if alone else self._within_tenant_limits(name, ready)
        reserved = 0 if alone else sum(d.alone is not None for d in self.of(name, "waiting"))
        reserved += len(cancelled)
        lines = len({self._ordering_key(d) or d for d in ready})
        one_at_most = 1 if handler.rate or handler.batch_size or alone else inf
        return max(min(lines, self._free_slots(name, at) - reserved, one_at_most), 0)

    def next_owed_at(self, name):
        """When there will be something to claim, if nothing else happens."""
        handler = self.handlers[name]
        moments = {self.now, self._rate_free_at(handler), handler.limit[1]}
        moments.update(d.ready_at for d in self.of(name, "waiting"))
        coming = (at for at in sorted(moments) if self.now <= at < inf)
        return next((at for at in coming if self.owed(name, at=at)), inf)

    def claim(self, name, taken, holder, alone):
        """Checks that the store may hand these out, in this order."""
        handler = self.handlers[name]
        assert not handler.paused, "a paused handler's work was claimed"
        slots = 1 if handler.batch_size else len(taken)
        assert slots <= self._free_slots(name, self.now), "max_running was exceeded"
        if handler.batch_size:
            largest = min(handler.batch_size, *(d.split for d in taken))
            assert len(taken) <= largest, "a batch is too large"
        if handler.rate:
            next_start = self.rates.get(handler.rate, 0)
            assert next_start <= self.now and slots == 1, "the rate was exceeded"
            next_start = next_start if next_start >= self.now - RATE_SLACK else self.now
            self.rates[handler.rate] = next_start + 1000 * len(taken)
        for delivery in taken:
            assert delivery in self._candidates(name, alone), f"not free to run: {delivery}"
            assert self._tenant_room(name, delivery.tenant) > 0, "a tenant's limit was exceeded"
            assert delivery.ready_at <= self.now < delivery.expires, f"out of its time: {delivery}"
            for other in () if delivery.started else self.of(name, "waiting"):
                in_line = not other.started and self._ordering_key(other) == self._ordering_key(
                    delivery
                )
                in_line = in_line and (self._ordering_key(other) or other.tenant == delivery.tenant)
                assert not (in_line and other.precedes(delivery)), f"{delivery} overtook {other}"
            delivery.place, delivery.holder, delivery.started = "running", holder, True
