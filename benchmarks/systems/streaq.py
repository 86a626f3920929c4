"""streaq with uvloop, and without results or task logs."""

from streaq import Worker

from ..workload import AT_ONCE, URL, WORK, Data, ahandle

worker = Worker(
    URL,
    concurrency=AT_ONCE if WORK == "wait" else 8,
    prefetch=500 if WORK == "wait" else 32,
    anyio_kwargs={"use_uvloop": True},
)


@worker.task(ttl=0, silent=True)
async def thank(data: Data) -> None:
    await ahandle(data)


async def apublish_many(events: list[Data]) -> None:
    await worker.enqueue_many([thank.enqueue(data) for data in events])


def connected() -> Worker[None]:
    return worker


apublish = thank.enqueue
work = worker.run_sync
