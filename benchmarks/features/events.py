"""Publishing and handling, with each option, on small and large inputs."""

import asyncio
import time
from collections.abc import Iterator
from itertools import count
from statistics import median

import orjson
import psutil

from dispatcher.producer.spool.spool import Spool
from tests.support.waiting import wait_for

from .rig import DATA, Figure, Rig, case, per_second, percentiles, seconds

RECORD_LATENESS = "record(time.time() - event.data)"


@case()
def sizes(rig: Rig) -> Iterator[Figure]:
    rig.serve()
    for label, size, events in (
        ("50 B", 50, 200_000),
        ("5 kB", 5000, 50_000),
        ("500 kB", 500_000, 600),
    ):
        data = {"text": "x" * (size - 11)}
        rig.operator.pause("shop.h")
        yield (
            f"publish, {label}",
            per_second(events // 20, lambda _, d=data: rig.app.publish("e", d)),
            "/s",
        )
        yield (
            f"drain, {label}",
            rig.drain_rate(events, lambda d=data, n=events: rig.preload(n, d)),
            "/s",
        )
        rig.await_idle()


@case()
def backlog(rig: Rig) -> Iterator[Figure]:
    rig.serve()
    for label, size in (("a thousand", 1000), ("five million", 5_000_000)):
        rig.operator.pause("shop.h")
        rig.preload(size)
        yield f"publish onto {label}", per_second(5000, lambda _: rig.app.publish("e", DATA)), "/s"
        yield f"status of {label}", seconds(rig.operator.status) * 1000, "ms"
        yield f"drain from {label}", rig.drain_rate(min(size + 5000, 300_000), lambda: None), "/s"


@case("--appendonly", "yes", "--appendfsync", "always")
def fsync(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="type(event.data) is float and " + RECORD_LATENESS)
    yield from percentiles("latency", rig.lateness(200, lambda: rig.app.publish("e", time.time())))
    yield "drain", rig.drain_rate(200_000, lambda: rig.preload(200_000)), "/s"
    rig.operator.pause("shop.h")
    yield "bare LPUSH", per_second(1000, lambda _: rig.client.lpush("l", orjson.dumps(DATA))), "/s"
    yield "publish", per_second(1000, lambda _: rig.app.publish("e", DATA)), "/s"

    async def from_100_tasks() -> None:
        async def task() -> None:
            for _ in range(100):
                await rig.app.apublish("e", DATA)

        await asyncio.gather(*(task() for _ in range(100)))

    yield "apublish from 100 tasks", 10_000 / seconds(lambda: asyncio.run(from_100_tasks())), "/s"
    yield "publish_many", 100_000 / seconds(lambda: rig.preload(100_000)), "/s"


@case()
def options(rig: Rig) -> Iterator[Figure]:
    rig.app.on("e", name="h")(print)
    rig.app.declare()
    publish = rig.app.publish
    yield "publish with id", per_second(5000, lambda n: publish("e", DATA, id=n)), "/s"
    yield "publish unique", per_second(5000, lambda n: publish("e", DATA, key=n, unique=True)), "/s"
    yield (
        "publish debounced",
        per_second(5000, lambda n: publish("e", DATA, key=n % 9, debounce=60)),
        "/s",
    )
    yield (
        "publish delayed",
        per_second(5000, lambda n: publish("e", DATA, id=f"d{n}", delay=60)),
        "/s",
    )
    yield "cancel", per_second(5000, lambda n: rig.app.cancel(f"d{n}")), "/s"


@case()
def single_events(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="[event.progress(n) for n in range(event.data)]")
    app = rig.app
    rig.operator.pause("shop.h")
    yield "publish tracked", per_second(5000, lambda n: app.publish("e", 0, id=n, track=True)), "/s"
    yield "status", per_second(5000, app.status), "/s"
    yield "reschedule, waiting", per_second(2000, lambda n: app.reschedule(n, delay=3600)), "/s"
    yield "cancel, waiting", per_second(2000, lambda n: app.cancel(2000 + n)), "/s"
    rig.operator.pause("shop.h", False)
    rig.await_idle()
    reporting = rig.drain_rate(10, lambda: rig.preload(10, 100_000))
    yield "progress reports", reporting * 100_000, "/s"


@case()
def ordered(rig: Rig) -> Iterator[Figure]:
    rig.serve("ordered=True, attempts=1", "1 / (event.data != 'bad')")
    numbers = count()

    def over(keys: int, events: int) -> float:
        return rig.drain_rate(
            events, lambda: rig.preload(events, key=lambda _: next(numbers) % keys)
        )

    yield "drain, one key", over(1, 3000), "/s"
    yield "drain, 4 keys", over(4, 10_000), "/s"
    yield "drain, 1,000 keys", over(1000, 50_000), "/s"
    rig.app.publish("e", "bad", key="blocked")
    rig.preload(1_000_000, key=lambda _: "blocked")
    yield "the same, a million behind a blocked key", over(1000, 50_000), "/s"


@case()
def limits(rig: Rig) -> Iterator[Figure]:
    rig.serve()
    for label, limit, events in (
        ("max_running=1", {"max_running": 1}, 3000),
        ("max_running=16", {"max_running": 16}, 30_000),
        ('rate="100/s"', {"rate": "100/s"}, 300),
        ('rate="5000/s"', {"rate": "5000/s"}, 15_000),
    ):
        rig.operator.limit("shop.h", **limit)
        yield f"drain, {label}", rig.drain_rate(events, lambda n=events: rig.preload(n)), "/s"


@case()
def delays(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="type(event.data) is float and " + RECORD_LATENESS)

    def due_together() -> None:
        rig.preload(100_000, delay=0.5)
        time.sleep(0.6)

    yield "drain, 100,000 due together", rig.drain_rate(100_000, due_together), "/s"
    yield "publish_many, delayed", 10**6 / seconds(lambda: rig.preload(10**6, delay=3600)), "/s"
    late = rig.lateness(300, lambda: rig.app.publish("e", time.time() + 0.2, delay=0.2))
    yield from percentiles("lateness, a million others waiting", late)


@case()
def failures(rig: Rig) -> Iterator[Figure]:
    rig.serve("attempts=2, backoff=0", "raise ValueError('no')")
    yield (
        "failed attempts, logged",
        rig.drain_rate(20_000, lambda: rig.preload(10_000), "failed"),
        "/s",
    )
    rig.operator.pause("shop.h")
    retry = seconds(lambda: rig.run("dead", "retry", "shop.h", "--yes"))
    yield "`dead retry`, 10,000", retry * 1000, "ms"


@case()
def groups(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="return 1")
    preload = lambda: rig.preload(100_000, id="g", summary="done")  # noqa: E731
    yield "drain, with a summary", rig.drain_rate(100_000, preload), "/s"
    yield "results, 100,000", seconds(lambda: rig.app.results("g")) * 1000, "ms"
    yield from percentiles("request", [seconds(lambda: rig.app.request("e")) for _ in range(1000)])


@case()
def batches(rig: Rig) -> Iterator[Figure]:
    rig.serve("batch_size=100")
    yield "drain, batch_size=100", rig.drain_rate(200_000, lambda: rig.preload(200_000)), "/s"


@case()
def emits(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="event.emit('next', event.data)")
    yield "drain, one emit each", rig.drain_rate(50_000, lambda: rig.preload(50_000)), "/s"


@case()
def fan_out(rig: Rig) -> Iterator[Figure]:
    rig.write("for n in range(20): app.on('e', name=f'h{n}')(lambda event: None)")
    rig.subscribe()
    yield "deliveries to 20 handlers", rig.drain_rate(200_000, lambda: rig.preload(10_000)), "/s"
    rig.processes[0].terminate()
    rig.processes[0].wait()
    yield "publish to 20 handlers", per_second(2000, lambda _: rig.app.publish("e", DATA)), "/s"


@case()
def patterns(rig: Rig) -> Iterator[Figure]:
    for number in range(50):
        own = [f"site{n}.*.paid" if n % 10 else f"#.kind{n}" for n in range(number, 1000, 50)]
        rig.app.on(*own, name=f"h{number}")(print)
    yield "declare 1,000 patterns", seconds(rig.app.declare) * 1000, "ms"
    yield "publish, one topic", per_second(5000, lambda _: rig.app.publish("site7.1.paid")), "/s"
    yield (
        "publish, each topic new",
        per_second(3000, lambda n: rig.app.publish(f"site7.{n}.paid")),
        "/s",
    )


@case()
def inbox(rig: Rig) -> Iterator[Figure]:
    rig.serve(body="type(event.data) is float and " + RECORD_LATENESS)
    key = rig.inbox

    def push(data: object, times: int = 1) -> None:
        with rig.client.pipeline(transaction=False) as commands:
            commands.lpush(key, *[orjson.dumps({"topic": "e", "data": data})] * times)
            commands.publish(key, "").execute()

    yield from percentiles("LPUSH to handler", rig.lateness(300, lambda: push(time.time())))
    yield "inbox to handler", rig.drain_rate(100_000, lambda: push(DATA, 100_000)), "/s"


@case()
def spool(rig: Rig) -> Iterator[Figure]:
    app = rig.new_app(spool=rig.folder / "spool")
    rig.server.kill()
    yield "publish into the spool", per_second(2000, lambda _: app.publish("e", DATA)), "/s"
    app.publish_many("e", [DATA] * 48_000)
    rig.server.start()
    waiting = Spool.of(app.settings)
    yield (
        "forwarding",
        50_000 / seconds(lambda: wait_for(lambda: waiting.size() == (0, 0), 60)),
        "/s",
    )


@case()
def listeners(rig: Rig) -> Iterator[Figure]:
    others = [rig.app.listen("e", key=number) for number in range(1, 5000)]
    listener = rig.app.listen("e", key=0)

    def round_trip() -> None:
        rig.app.publish("e", DATA, key=0, durable=False)
        next(listener)

    label = f"publish to one of {len(others) + 1:,} listeners"
    yield from percentiles(label, [seconds(round_trip) for _ in range(1000)])


@case()
def history(rig: Rig) -> Iterator[Figure]:
    """CPU time of the runner and Redis, which swings less than a rate does."""
    handler = "app.on('e', name='h')(lambda event: None)\n"
    rig.write(handler)
    unrecorded = "import dispatcher.store.history as h\nh.add_runs = h.add_time = lambda *_: None\n"
    rig.write(handler + unrecorded, module="unrecorded")
    samples: dict[str, list[float]] = {"handlers": [], "unrecorded": []}
    for module in [*samples] * 7:
        keeper = rig.subscribe(f"{module}:app")
        both = [
            psutil.Process(pid)
            for pid in (rig.subscriber(keeper).runner_pid, rig.server.process.pid)
        ]
        rig.operator.pause("shop.h")
        rig.preload(200_000)
        before = sum(sum(each.cpu_times()[:2]) for each in both)
        rig.drain_rate(200_000, lambda: None)
        samples[module].append((sum(sum(each.cpu_times()[:2]) for each in both) - before) / 0.2)
        keeper.terminate()
        keeper.wait()
    yield "CPU per drained event", median(samples["handlers"]), "µs"
    yield "the same without recording times", median(samples["unrecorded"]), "µs"
