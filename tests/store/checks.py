"""Compares the store with the model, after a transition and at the end."""

from collections import Counter
from math import inf

import orjson

from .driver import ADDED, CODE, DAY, MOVER, TICK, Driver, in_model
from .model import UNROUTED

STATES_OF = {
    "waiting": ("waiting", "delayed", "retrying"),
    "running": ("running",),
    "dead": ("dead",),
    None: ("succeeded", "expired", "cancelled", "dead"),
}


class CheckingDriver(Driver):
    def check(self):
        self._hear()
        contents, model = self.follow(), self.model
        stored = [(e.handler, e.event, e.place, e.runner) for e in contents.present]
        expected = [
            (d.handler, d.event, d.place, d.holder[0] if d.place == "running" else None)
            for d in model.deliveries
        ]
        assert Counter(stored) == Counter(expected)
        for each in contents.entries:
            if each.topic == "summary":
                assert model.groups[each.event].summary.items() <= each.data.items()
        contents.check_indexes()
        for address in self.addresses:
            owed = [model.answers.pop(address)] if address in model.answers else []
            assert (given := self.rig.take_answers(address)) == owed, (
                f"answered {given}, not {owed}"
            )
        self._hear()
        for name in self._in_service():
            owed_at = model.next_owed_at(in_model(name))
            assert contents.keys["due"].get(name, inf) <= owed_at, f"{name} isn't in the index"
            for runner in self.runners.values():
                if name in runner.queues and not runner.alone:
                    assert runner.looks_at.get(name, inf) <= owed_at, f"{name} wasn't woken"
        self._check_versions(contents.keys["handlers"])

    def _check_versions(self, records):
        """Newer code keeps its name and its routes through any restart of the older."""
        live = {code for code, _ in self.runners} & {"before", "after"}
        if live:
            name = orjson.loads(records[MOVER])["name"]
            assert name == ("mover.new" if "after" in live else "mover.old")
        if "after" in live or self.model.now < self._newer_code_awaited_until:
            assert '"dropped"' not in records[ADDED], "newer code lost its routes"

    def check_status(self):
        model, status = self.model, self.rig.operator.status()
        assert status.unrouted == len(model.of(UNROUTED))
        for name in model.handlers:
            shown = [each for each in status.handlers if in_model(each.name) == name]
            assert sum(h.waiting + h.delayed for h in shown) == len(model.of(name, "waiting"))
            assert sum(h.running for h in shown) == len(model.of(name, "running"))
            assert sum(h.dead for h in shown) == len(model.of(name, "dead"))
            if shown:
                assert Counter(shown[0].totals) == model.totals[name], (
                    shown[0].totals,
                    model.totals,
                )
        for (event_id, topic), event in self.tracked.items():
            own = {d.handler: d for d in model.deliveries if d.event == event}
            if sum((d.id, d.topic) == (event_id, topic) for d in model.deliveries) == len(own):
                for name, shown in self.rig.app.status(event_id, topic).deliveries.items():
                    place = own[in_model(name)].place if in_model(name) in own else None
                    assert shown.state in STATES_OF[place], f"{event_id} is {place}"
        for group_id, group in model.groups.items():
            assert sorted(self.rig.app.results(group_id)) == sorted(group.results)

    def finish(self):
        """Everything can still be worked off, and then leaves nothing behind."""
        self.rig.link.lossy, self.rig.link.fail_at, self.drops_handovers = False, None, False
        for name, handler in self.model.handlers.items():
            while handler.paused_tenants:
                self.rig.operator.pause(name, False, handler.paused_tenants.pop())
            if handler.paused:
                self.rig.operator.pause(name, handler.paused is False)
                handler.paused = False
        for _ in range(10 + 3 * len(self.model.deliveries)):
            self._work_a_round()
            if not self.model.deliveries:
                break
        assert not self.model.deliveries, "stranded"
        assert all(group.summary for group in self.model.groups.values())
        self.check_status()
        for code, names in CODE.items():
            # Only a claim finds that a handler has nothing more that is due.
            for name in self.follow().keys["due"].keys() & map(in_model, names):
                self.settle_and_claim(self.runner(code, 1), want=(name, 1, 1))
        sum(self.rig.operator.purge(UNROUTED, 1))  # it drops what was withdrawn
        for _ in range(2):
            self.advance(2 * DAY)
            self.sweep([])
        lasting = {"failures", "schedules", "names"}
        lasting |= {f"totals:{name}" for name in self.contents.keys["handlers"]}
        assert not (self.contents.names - lasting) ^ self.baseline, self.contents.names - lasting
        assert self.contents.keys["chores"].keys() - {f"schedule {TICK}"} == {"tidy"}

    def _work_a_round(self):
        self.advance(400_000)
        self.sweep(list(self.runners.values()))
        for runner in list(self.runners.values()):
            self.settle_and_claim(runner, [(each, {"kind": "succeeded"}) for each in runner.held])
            self.leave(runner, None)
        for name in {each.handler for each in self.follow().entries if each.where == "dead"}:
            self.act_on_dead(name, revive=False, most=1000)
        for name in sorted(self.model.cancelled_in_quarantine):
            runner = self.runner("after" if name.startswith("move") else name[:4], 2)
            self.settle_and_claim(runner, want=(name, 1, 1))
        for delivery in {(d.handler, d.alone is None): d for d in self.model.deliveries}.values():
            code = "late" if delivery.handler == UNROUTED else delivery.handler[:4]
            code = "after" if code == "move" or delivery.topic == "added" else code
            runner = self.runner(code, 1 if delivery.alone is None else 2)
            self.sweep(list(self.runners.values()))
            for name in runner.queues:
                self.settle_and_claim(runner, want=(name, *[1 if runner.alone else 100] * 2))
        self.check()
