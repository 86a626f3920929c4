"""A fresh Redis and project for each case, and the ways of timing them."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha1
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from typing import Any

from dispatcher.store import scripts
from tests.support.project import Project
from tests.support.servers import RedisServer

Figure = tuple[str, float, str]
Case = Callable[["Rig"], Iterator[Figure]]
CASES: dict[str, tuple[Case, tuple[str, ...]]] = {}
DATA = {"donor": 48213, "email": "ada@example.org", "note": "x" * 145}


def case(*redis_options: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        CASES[function.__name__] = (function, redis_options)
        return function

    return register


def seconds(act: Callable[[], object]) -> float:
    began = time.perf_counter()
    act()
    return time.perf_counter() - began


def per_second(count: int, act: Callable[[int], object]) -> float:
    return count / seconds(lambda: [act(number) for number in range(count)])


def percentiles(label: str, samples: list[float]) -> Iterator[Figure]:
    cuts = quantiles(samples, n=100, method="inclusive")
    yield f"{label}, p50", cuts[49] * 1000, "ms"
    yield f"{label}, p99", cuts[98] * 1000, "ms"


class Rig(Project):
    server: RedisServer

    def serve(self, options: str = "", body: str = "pass", *arguments: object) -> None:
        """One subscriber of one handler, `shop.h`, on the topic `e`."""
        self.write(f"@app.on('e', {options})\ndef h(event):\n    {body}\n")
        self.subscribe(*arguments)

    def drain_rate(
        self, count: int, preload: Callable[[], object], measure: str = "succeeded"
    ) -> float:
        """Deliveries a second that a waiting subscriber ends, from a preloaded backlog."""
        names = self.operator.names()

        def ended() -> int:
            return sum(handler.totals[measure] for handler in self.operator.status().handlers)

        for name in names:
            self.operator.pause(name)
        preload()
        before, began = ended(), time.perf_counter()
        for name in names:
            self.operator.pause(name, False)
        while (now := ended()) < before + count:
            time.sleep(0.01)
        return (now - before) / (time.perf_counter() - began)

    def preload(self, count: int, data: object = DATA, **options: Any) -> None:
        self.app.publish_many("e", (data for _ in range(count)), **options)

    def lateness(self, count: int, send: Callable[[], object]) -> list[float]:
        """For a handler that records how late it started."""
        before = len(self.records())
        for _ in range(count):
            send()
            time.sleep(0.01)
        return self.await_records(before + count)[before:]

    def slowest_script(self) -> Figure:
        """On the wall clock, so it includes any time for which Redis was kept from a core."""
        names = {
            sha1(scripts.load(name, 0)).hexdigest().encode(): name
            for file in scripts.FOLDER.rglob("*.lua")
            if not (name := str(file.relative_to(scripts.FOLDER))[:-4]).startswith("parts")
        }
        calls = [
            (each["duration"], each["command"].split()) for each in self.client.slowlog_get(-1)
        ]
        slow = [(took, names[words[1]]) for took, words in calls if words[0] == b"EVALSHA"]
        took, name = max(slow, default=(0, "none over 0.5 ms"))
        return f"slowest script: {name}", took / 1000, "ms"


@contextmanager
def fresh_rig(redis_options: tuple[str, ...]) -> Iterator[Rig]:
    with TemporaryDirectory() as folder:
        slowlog = ("--slowlog-log-slower-than", "500", "--slowlog-max-len", "10000")
        rig = Rig(Path(folder, "project"), "")
        rig.server = RedisServer(Path(folder, "redis"), *slowlog, *redis_options)
        try:
            rig.configure(url=rig.server.url)
            with closing(rig):
                yield rig
        finally:
            rig.server.kill()
