"""taskiq on its stream broker, the one that acknowledges, with orjson, uvloop and no results."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop
from taskiq.receiver import Receiver
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

from ..workload import AT_ONCE, URL, Data, ahandle

broker = RedisStreamBroker(URL, max_connection_pool_size=2 * AT_ONCE)
broker.with_serializer(ORJSONSerializer())


@broker.task(task_name="thank")
async def thank(data: Data) -> None:
    await ahandle(data)


apublish = thank.kiq


@asynccontextmanager
async def connected() -> AsyncIterator[None]:
    await broker.startup()
    yield
    await broker.shutdown()


def work() -> None:
    broker.is_worker_process = True
    receiver = Receiver(broker, validate_params=False, max_async_tasks=AT_ONCE)
    uvloop.run(receiver.listen(asyncio.Event()))
