"""This product on its default settings, with `--concurrency` only where 100 must run at once."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from dispatcher import Dispatcher, Event

from ..workload import AT_ONCE, JOB, WORK, ahandle, handle

TOPIC = "donation.received"

app = Dispatcher("bench")


def plain(event: Event) -> None:
    handle(event.data)


async def awaited(event: Event) -> None:
    await ahandle(event.data)


handler = awaited if JOB.get("style") == "async" else plain
app.on(TOPIC, name="thank")(handler)
for number in range(1, JOB.get("handlers", 1)):
    app.on(f"other.topic{number}", name=f"other{number}")(handler)

publish = partial(app.publish, TOPIC)
apublish = partial(app.apublish, TOPIC)
publish_many = partial(app.publish_many, TOPIC)


@asynccontextmanager
async def connected() -> AsyncIterator[None]:
    app.declare()
    yield


def work() -> None:
    options = ["--concurrency", str(AT_ONCE)] if WORK == "wait" else []
    command = [sys.executable, "-m", "dispatcher", "subscribe", f"{__name__}:app", *options]
    os.execv(sys.executable, command)
