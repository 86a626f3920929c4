"""What the record costs, and how fast it records, answers and restores."""

import gc
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

import click
import psutil

from dispatcher.record.record import Record
from dispatcher.record.recorder import Recorder
from tests.support.journal import Journal
from tests.support.waiting import wait_for

from .features.rig import DATA, Figure, Rig, fresh_rig, per_second, percentiles, seconds

ROUNDS = 5
OFF = {"enabled": False}


def serve(rig: Rig) -> None:
    rig.serve()
    if rig.settings.get("record") != OFF:
        wait_for(lambda: rig.operator.journal().recorders)
        time.sleep(0.3)


def await_recorded(rig: Rig) -> None:
    wait_for(lambda: not rig.operator.journal().unread_bytes, 600)


def recorder_of(rig: Rig) -> psutil.Process:
    children = psutil.Process(rig.processes[0].pid).children()
    return next(each for each in children if "dispatcher.record" in each.cmdline())


def cost(on: Rig, size: int) -> Iterator[Figure]:
    """In alternating rounds. A paused recorder stands for one that has a core of its own."""
    with fresh_rig(()) as off:
        off.configure(record=OFF)
        serve(on)
        serve(off)
        recorder = recorder_of(on)
        ways = {"record off": off, "record on": on, "record on, recorder paused": on}
        rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

        def settle(way: str) -> None:
            recorder.resume()
            await_recorded(on)
            if way.endswith("paused"):
                recorder.suspend()

        def measure(way: str, rig: Rig) -> None:
            rig.operator.pause("shop.h")
            settle(way)
            rates["publish"][way].append(
                per_second(size // 50, lambda _: rig.app.publish("e", DATA))
            )
            rig.operator.pause("shop.h", False)
            rig.await_idle()
            count = size // 5
            rates["drain"][way].append(
                rig.drain_rate(count, lambda: (rig.preload(count), settle(way)))
            )

        for _ in range(ROUNDS):
            for way, rig in ways.items():
                measure(way, rig)
        for what, by_way in rates.items():
            for way, samples in by_way.items():
                yield f"{what}, {way}", median(samples), "/s"


def long_drain(rig: Rig, size: int) -> Iterator[Figure]:
    """Long enough that the recorder makes rows for most of it."""

    def preload() -> None:
        for _ in range(6):
            rig.preload(size // 2)
            await_recorded(rig)

    serve(rig)
    yield f"drain of {3 * size:,}, record on", rig.drain_rate(3 * size, preload), "/s"


def pace(rig: Rig, size: int) -> Iterator[Figure]:
    """The recorder alone, on a journal that is already written."""
    count = size // 4
    rig.write("@app.on('e')\ndef h(event):\n    pass\n")
    rig.run("drain")

    def record_all() -> None:
        recorder, usual = Recorder(rig.app.settings), gc.get_threshold()
        gc.set_threshold(200_000)  # as in a recorder's own process
        while not recorder.step():
            pass
        gc.set_threshold(*usual)

    rig.preload(count)
    yield "events recorded", count / seconds(record_all), "/s"
    # It has nowhere to keep a record, so its outcomes stay in the journal.
    rig.run("drain", "--max-time", "600", env={"DISPATCHER_DATA_DIR": str(rig.config / "none")})
    yield "successes recorded", count / seconds(record_all), "/s"
    with Record(rig.app.settings) as record:
        assert record.count(state="succeeded") == count
        assert record.database.file
        record.database.erase_remnants()
        files = record.database.file.parent.glob("*.sqlite")
        yield "on disk, for each event", sum(each.stat().st_size for each in files) / count, "B"


def delay(rig: Rig, size: int) -> Iterator[Figure]:
    """From a publish's return until another connection finds it, at 1,000 events a second."""
    serve(rig)
    (file,) = rig.folder.rglob("*.sqlite")
    sent: dict[str, float] = {}
    delays: list[float] = []
    count, next_at = size // 50, time.perf_counter()
    with closing(sqlite3.connect(file)) as database:
        while len(delays) < count:
            if len(delays) + len(sent) < count:
                event_id = rig.app.publish("e", DATA)
                sent[event_id] = time.perf_counter()
            for event_id in list(sent):
                if not database.execute("SELECT 1 FROM events WHERE id = ?", [event_id]).fetchone():
                    break
                delays.append(time.perf_counter() - sent.pop(event_id))
            time.sleep(max((next_at := next_at + 0.001) - time.perf_counter(), 0))
    yield from percentiles("publish to record", delays)


def restore(rig: Rig, size: int) -> Iterator[Figure]:
    serve(rig)
    rig.operator.pause("shop.h")
    for _ in range(10):
        rig.preload(size // 10)
        await_recorded(rig)
    rig.server.kill()
    rig.server.start()

    def is_whole() -> bool:
        return sum(each.waiting for each in rig.operator.status().handlers) == size

    yield f"{size:,} unfinished events restored in", seconds(lambda: wait_for(is_whole, 600)), "s"
    yield "the recorder's memory", recorder_of(rig).memory_info().rss / 2**20, "MB"


def search(rig: Rig, size: int) -> Iterator[Figure]:
    """The events are written straight into the record, and 1 in 1,000 has the text."""
    count = size * 10 if size >= 10**6 else size
    with closing(Journal(rig.app.settings)) as journal:
        for number in range(count):
            data = DATA if number % 1000 else DATA | {"note": "needle"}
            journal.published("e", f"id-{number}", data, key=number // 10)
            journal.succeeded("e", f"id-{number}")
            if number % 10_000 == 9_999 or number == count - 1:
                journal.ago(0).write()
    yield "events in the record", count, ""
    before = psutil.Process().memory_info().rss
    with Record(rig.app.settings) as record:
        questions: dict[str, Callable[[int], object]] = {
            "trace by id": lambda n: record.trace(f"id-{n}")[0],
            "trace by key": lambda n: record.trace(key=str(n // 10))[9],
            "text search, first result": lambda _: next(record.events(text="needle")),
        }
        for label, ask in questions.items():
            times = [seconds(lambda: ask(n)) for n in range(0, count, count // 20)]  # noqa: B023
            yield f"{label}, slowest of 20", max(times) * 1000, "ms"
        yield (
            "text search, to the end",
            seconds(lambda: sum(1 for _ in record.events(text="needle"))),
            "s",
        )
    yield "memory gained by asking", (psutil.Process().memory_info().rss - before) / 2**20, "MB"
    yield (
        "`dispatcher trace`, with start-up",
        seconds(lambda: rig.run("trace", "id-7")) * 1000,
        "ms",
    )


CASES = {case.__name__: case for case in (cost, long_drain, pace, delay, restore, search)}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--size", type=click.IntRange(10_000), default=10**6, show_default=True)
def main(names: tuple[str, ...], size: int) -> None:
    """Time the record on SQLite. `--size 50000` is a quick look."""
    for name in names or CASES:
        click.echo(name)
        with fresh_rig(()) as rig:
            for label, value, unit in CASES[name](rig, size):
                click.echo(f"  {label:<48}{value:>12,.{0 if value >= 100 else 2}f} {unit}")


if __name__ == "__main__":
    main(prog_name="./run bench record")
