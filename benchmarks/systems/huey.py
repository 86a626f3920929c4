"""Huey without results. It doesn't acknowledge, so a crash loses what was running."""

from huey import RedisHuey

from ..workload import AT_ONCE, URL, WORK, Data, handle

huey = RedisHuey("bench", url=f"{URL}?max_connections={2 * AT_ONCE}", results=False)


@huey.task()
def publish(data: Data) -> None:
    handle(data)


def work() -> None:
    huey.create_consumer(workers=AT_ONCE if WORK == "wait" else 1, periodic=False).run()
