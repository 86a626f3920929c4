"""FastStream on a consumer group, which acknowledges, with uvloop and no validation or logs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import uvloop
from faststream.redis import RedisBroker, StreamSub

from ..workload import AT_ONCE, URL, WORK, Data, ahandle

broker = RedisBroker(URL, logger=None, apply_types=False, max_connections=2 * AT_ONCE)
apublish = partial(broker.publish, stream="events")


@asynccontextmanager
async def connected() -> AsyncIterator[None]:
    client = await broker.connect()
    if not await client.exists("events"):
        await client.xgroup_create("events", "thank", id="0", mkstream=True)
    yield
    await broker.stop()


def work() -> None:
    stream = StreamSub("events", group="thank", consumer="one", max_records=100)

    @broker.subscriber(stream=stream, max_workers=AT_ONCE if WORK == "wait" else 1, no_reply=True)
    async def thank(data: Data) -> None:
        await ahandle(data)

    async def serve() -> None:
        await broker.start()
        await asyncio.Event().wait()

    uvloop.run(serve())
