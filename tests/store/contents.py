"""Everything in a namespace, read with plain commands and checked against its own indexes."""

from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

import orjson

from .model import UNROUTED

READ_ALL = """
local reads = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}}
local all = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  if redis.call('PTTL', key) < 0 then
    local kind = redis.call('TYPE', key).ok
    local items = redis.call(reads[kind][1], key, unpack(reads[kind], 2))
    all[string.sub(key, #ARGV[1] + 1)] = {kind, items}
  end
end
return cjson.encode(all)
"""
LISTS = ("ready", "suspects", "intake", "lane", "tenant", "unrouted", "sorting")


class Stored(NamedTuple):
    handler: str
    where: str  # the kind of key
    state: dict
    topic: str
    key: str | None
    data: object
    runner: str | None
    withdrawal: str

    @property
    def event(self):
        return self.data["group"] if self.topic == "summary" else self.data

    @property
    def unique_name(self):
        return self.topic + orjson.dumps(self.key or 0).decode()

    @property
    def place(self):
        return {"held": "running", "dead": "dead"}.get(self.where, "waiting")


def read_entry(entry, handler, where, runner=None):
    due, state, event_id, topic, key, _, data = orjson.loads(entry)
    state = state or {}
    withdrawal = f'"{event_id}"{topic} {state.get("published", due)} {state.get("tracked", 0)}'
    return Stored(handler, where, state, topic, key or None, data, runner, withdrawal)


class Contents:
    """Keys that expire by themselves are left out."""

    def __init__(self, client, prefix):
        self.keys, self.entries = defaultdict(dict), []
        for key, (kind, items) in orjson.loads(client.eval(READ_ALL, 0, prefix)).items():
            values = map(float, items[1::2]) if kind == "zset" else items[1::2]
            paired = kind in ("hash", "zset")
            self.keys[key] = dict(zip(items[::2], values, strict=True)) if paired else items
        self.names = set(self.keys)
        for key in self.names:
            where, name, rest = [*key.split(":", 2), "", ""][:3]
            items = self.keys[key]
            if where in LISTS:
                self.entries += [read_entry(each, name or UNROUTED, where) for each in items]
            elif where == "held":
                self.entries += [read_entry(each, rest, where, name) for each in items.values()]
            elif rest == "entries":
                self.entries += [read_entry(each.split(" ", 1)[1], name, where) for each in items]

    def is_withdrawn(self, entry):
        """It has ended, and is only waiting to be dropped."""
        return self.keys[f"withdrawn:{entry.handler}"].get(entry.withdrawal) == ""

    @property
    def present(self):
        return [each for each in self.entries if not self.is_withdrawn(each)]

    def cancelled_in_quarantine(self):
        quarantined = (each for each in self.entries if each.where == "suspects")
        return [each for each in quarantined if self.is_withdrawn(each)]

    @property
    def catching_up(self):
        return bool(self.keys["moving"] or self.keys["catching-up"] or self.keys["sorting"])

    def _has_unique_key(self, entry):
        mark = int(self.keys["unique-until"].get(entry.unique_name, True))
        return entry.state.get("unique") == mark and not self.is_withdrawn(entry)

    def check_indexes(self):
        keys, live = self.keys, [each for each in self.entries if each.where != "dead"]
        for counter, counted in (
            ("running", [each.handler for each in live if each.where == "held"]),
            ("behind", [each.handler for each in live if each.where == "lane"]),
            ("unique", [each.unique_name for each in live if self._has_unique_key(each)]),
        ):
            assert {name: int(n) for name, n in keys[counter].items()} == Counter(counted), counter
        assert keys["unique-until"].keys() <= keys["unique"].keys()
        assert {each.runner for each in live} - {None} <= set(keys["holders"])
        assert set(keys["holders"]) <= keys["runners"].keys() == keys["calls"].keys()
        for name in [*keys["handlers"], UNROUTED]:
            self._check_handler(name, [each for each in self.entries if each.handler == name])
        assert {each.handler for each in self.entries} <= {*keys["handlers"], UNROUTED}
        assert not any(name.startswith("series:") for name in self.names)
        self._check_timers()

    def _check_handler(self, name, own):
        keys = self.keys
        for shelf in ("delayed", "retrying", "dead"):
            assert len(keys[f"{shelf}:{name}"]) == sum(each.where == shelf for each in own), shelf
        assert keys[f"errors:{name}"].keys() == keys[f"dead:{name}"].keys()
        assert keys[f"retrying-since:{name}"].keys() == keys[f"retrying:{name}"].keys()
        heads = [each for each in own if each.state.get("lane")]
        assert sorted(f'"{each.key}"' for each in heads) == sorted(keys[f"lanes:{name}"]), "heads"
        assert {f'"{e.key}"' for e in heads if e.where == "dead"} == set(keys[f"blocked:{name}"])
        lined_up = {key for key, due in keys[f"lanes:{name}"].items() if due < inf}
        assert lined_up == {f'"{each.key}"' for each in own if each.where == "lane"}
        assert keys[f"withdrawn:{name}"].keys() <= {each.withdrawal for each in own}, "withdrawals"
        self._check_tenants(name, own)
        assert not keys[f"suspects:{name}"] or name in keys["suspected"]
        assert not keys[f"intake:{name}"] or name in keys["catching-up"]

    def _check_tenants(self, name, own):
        keys = self.keys
        waiting = Counter(each.state["tenant"] for each in own if each.where == "tenant")
        assert keys[f"tenant-backlogs:{name}"] == waiting, "tenants' backlogs"
        assert int(keys[f"tenants:{name}"].get("waiting", 0)) == waiting.total()
        lined_up = [
            *keys[f"turns:{name}"],
            *keys[f"throttled:{name}"],
            *keys[f"new-tenants:{name}"],
        ]
        assert waiting.keys() <= set(lined_up), "a tenant would never have a turn"
        assert (
            waiting
            or keys[f"tenant-debts:{name}"]
            or not (lined_up or keys[f"tenants:{name}"] or keys[f"tenant-costs:{name}"])
        )

    def _check_timers(self):
        """Whatever only a sweep can move along has a timer set."""
        keys = self.keys
        needed = {f"lease {runner}" for runner in keys["runners"]}
        needed |= {"watch"} if keys["holders"] or keys["suspected"] else set()
        needed |= {"catch-up"} if self.catching_up else set()
        needed |= {"route-delayed"} if keys[f"delayed:{UNROUTED}"] else set()
        needed |= {f"roll {key[6:]}" for key in self.names if key.startswith("tally:")}
        assert needed <= keys["chores"].keys()
