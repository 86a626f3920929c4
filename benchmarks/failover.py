"""Repeated failovers under load: what is lost, and how soon work flows again.

python -m benchmarks.failover
"""

import asyncio
import itertools
import statistics
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

import click

from dispatcher import Dispatcher, Unavailable
from tests.support.project import Project
from tests.support.topologies import Cluster, Sentinels
from tests.support.waiting import wait_for

Times = dict[int, float]  # by the event's number

DOWN_AFTER_MS = 2000
PAUSE_SECONDS = 0.004
LAG_SECONDS = 0.5
PROMISED_SECONDS = 3.0
# In a forced one, the replica that is passed over still confirms the old primary's writes, so
# `replicas=1` can't prevent a loss. It is measured, and isn't held against the promise.
FAULTS = ("kill", "freeze", "lag", "planned", "forced")
HANDLERS = """
    @app.on("e")
    def prompt(event):
        record(["prompt", event.data, time.monotonic()])

    # Paused until the end, so that a loss shows even if the old primary had the event handled.
    @app.on("e")
    def behind(event):
        record(["behind", event.data, time.monotonic()])
"""


@dataclass
class Round:
    fault: str
    began: float
    elected: float
    ended: float


class Load:
    """A blocking publisher, an async one and a listener, each on default settings."""

    def __init__(self, project: Project) -> None:
        self.confirmed: dict[int, tuple[str, float, float]] = {}  # who, begun and confirmed
        self.heard: dict[int, float] = {}
        self._numbers = itertools.count()
        self._stopped = threading.Event()
        self._threads = ThreadPoolExecutor()
        self._running = [
            self._threads.submit(self._publish, project.new_app()),
            self._threads.submit(asyncio.run, self._apublish(project.new_app())),
            self._threads.submit(self._listen, project.new_app()),
        ]

    def _events(self) -> Iterator[tuple[int, float]]:
        while not self._stopped.is_set():
            yield next(self._numbers), monotonic()

    def _publish(self, app: Dispatcher) -> None:
        for number, began in self._events():
            with suppress(Unavailable):
                app.publish("e", number)
                self.confirmed[number] = "sync", began, monotonic()
            sleep(PAUSE_SECONDS)

    async def _apublish(self, app: Dispatcher) -> None:
        for number, began in self._events():
            with suppress(Unavailable):
                await app.apublish("e", number)
                self.confirmed[number] = "async", began, monotonic()
            await asyncio.sleep(PAUSE_SECONDS)

    def _listen(self, app: Dispatcher) -> None:
        with app.listen("e", on_gap=lambda: None, timeout=0.1) as listener:
            while not self._stopped.is_set():
                for event in listener:
                    self.heard[event.data] = monotonic()

    def close(self) -> None:
        self._stopped.set()
        for each in self._running:
            each.result()


def fail_over(deployment: Sentinels | Cluster, fault: str) -> Round:
    old, began = deployment.primary, monotonic()
    if fault == "lag":
        # The primary dies while its replicas are out of reach.
        for replica in deployment.replicas:
            replica.freeze()
        old.client.client_kill_filter(_type="replica")
        sleep(LAG_SECONDS)
        old.kill()
        for replica in deployment.replicas:
            replica.thaw()
    else:
        by_hand = {"planned": deployment.hand_over, "forced": deployment.force_over}
        {"kill": old.kill, "freeze": old.freeze, **by_hand}[fault]()
    elected = deployment.await_election()
    sleep(PROMISED_SECONDS + 1)
    if fault == "freeze":
        old.thaw()
    elif fault in ("kill", "lag"):
        old.start()
    deployment.await_ready()
    sleep(1)
    return Round(fault, began, elected, monotonic())


def seconds_to_flow(each: Round, load: Load, handled: Times, lost: Times) -> float:
    """Until both publishers' events, begun after the election, reach a handler and the listener."""

    def first(who: str, arrivals: Times) -> float:
        return min(
            arrivals.get(number, float("inf"))
            for number, (by, began, _) in load.confirmed.items()
            if by == who and began > max(each.elected, last_loss)
        )

    last_loss = max(losses(each, lost), default=0.0)
    firsts = (first(who, seen) for who in ("sync", "async") for seen in (handled, load.heard))
    return max(firsts) - each.elected


def losses(each: Round, lost: Times) -> list[float]:
    """When each event that the round lost was confirmed. Rounds end in a second of calm."""
    return [at for at in lost.values() if each.began - 0.5 <= at < each.ended - 0.5]


def run(topology: str, replicas: int, cycles: int, folder: Path) -> bool:
    deployment = (
        Sentinels(folder, DOWN_AFTER_MS, replicas=2)
        if topology == "sentinel"
        else Cluster(folder, DOWN_AFTER_MS, replicas=2, replicate="{shop}")
    )
    with deployment:
        url = deployment.url
        if isinstance(deployment, Cluster):  # a runner that is replaced needs a seed that is up
            url += f",{deployment.replicas[0].address}"
        project = Project(folder / "project", url, namespace="shop", replicas=replicas)
        with closing(project):
            project.write(HANDLERS)
            keepers = [project.subscribe(), project.subscribe()]
            project.operator.pause("shop.behind")
            with closing(Load(project)) as load:
                wait_for(lambda: load.heard)
                sleep(1)
                rounds = [fail_over(deployment, fault) for fault in FAULTS * cycles]
            project.operator.pause("shop.behind", False)
            project.await_idle(60)
            survived = all(keeper.poll() is None for keeper in keepers)
            (project.folder / "log").unlink()  # or closing would print it
    runs = Counter((name, number) for name, number, _ in project.records())
    handled = {number: at for name, number, at in project.records()[::-1] if name == "prompt"}
    lost = {
        number: at
        for number, (_, _, at) in load.confirmed.items()
        if not (runs["prompt", number] and runs["behind", number])
    }
    repeated = sum(count > 1 for count in runs.values())
    click.echo(
        f"{topology}, replicas={replicas}: {len(rounds)} failovers, {len(load.confirmed):,} "
        f"confirmed, {len(lost):,} lost, {repeated:,} handled more than once"
    )
    slowest = 0.0
    for fault in FAULTS:
        own = [each for each in rounds if each.fault == fault]
        flows = [seconds_to_flow(each, load, handled, lost) for each in own]
        lost_at = [losses(each, lost) for each in own]
        window = max((max(times) - min(times) for times in lost_at if times), default=0.0)
        slowest = max(slowest, *flows)
        click.echo(
            f"  {fault:8} flows {statistics.median(flows):.2f} s after the election "
            f"(at most {max(flows):.2f}); lost {sum(map(len, lost_at)):,}, "
            f"in windows of up to {window:.2f} s"
        )
    excused = sum(len(losses(each, lost)) for each in rounds if each.fault == "forced")
    return survived and slowest <= PROMISED_SECONDS and not (replicas and len(lost) > excused)


@click.command(help=__doc__)
@click.option("--topology", "topologies", type=click.Choice(["sentinel", "cluster"]), multiple=True)
@click.option("--replicas", "counts", type=click.IntRange(0, 1), multiple=True)
@click.option("--cycles", type=click.IntRange(1), default=2, help="Rounds of the five faults.")
def main(topologies: tuple[str, ...], counts: tuple[int, ...], cycles: int) -> None:
    kept = []
    for topology, replicas in itertools.product(
        topologies or ("sentinel", "cluster"), counts or (1, 0)
    ):
        with tempfile.TemporaryDirectory(prefix="failover-") as folder:
            kept.append(run(topology, replicas, cycles, Path(folder)))
    if not all(kept):
        raise click.ClickException(
            "An event was lost with replicas=1, a subscriber exited, "
            f"or work took over {PROMISED_SECONDS:g} s to flow again."
        )


if __name__ == "__main__":
    main()
