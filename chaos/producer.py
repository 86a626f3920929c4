"""A producer's process: `python -m chaos.producer`, with its `Orders` as JSON.

One that replaces a killed one sends an interrupted group again. It skips an interrupted single
event, whose id died with its process.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dispatcher import Dispatcher, Unavailable

from .ledger import Ledger, Mark, read_steps
from .workload import DELAY_SECONDS, Step, key_of, plan


class Orders(NamedTuple):
    number: int
    events: int
    topics: list[str]
    starts_at: float
    seconds: float
    pubsub: bool


def is_single(step: Step) -> bool:
    return len(step.numbers) == 1 and step.topic != "grouped"


def publish(app: Dispatcher, step: Step) -> None:
    first = step.numbers[0]
    options: dict[str, Any] = {"delay": DELAY_SECONDS} if step.topic == "delayed" else {}
    call: Callable[..., object]
    if is_single(step):
        key = key_of(step.producer, first) if step.topic == "ordered" else None
        call = partial(app.publish, step.topic, first, key=key)
    else:
        options |= {"id": first, "summary": "summary" if step.topic == "grouped" else None}
        call = partial(app.publish_many, step.topic, step.numbers)
    while True:
        try:
            call(**options)
            return
        except Unavailable as error:
            options["id"] = error.event_id


def produce(orders: Orders, send: Callable[[Step], None]) -> None:
    begun, published = (read_steps(Path(), mark) for mark in (Mark.SENDING, Mark.PUBLISHED))
    ledger = Ledger(Path(f"steps-{orders.number}"))
    for step in plan(orders.events, tuple(orders.topics)):
        first = step.numbers[0]
        if step.producer != orders.number or first in (begun if is_single(step) else published):
            continue
        due_at = orders.starts_at + orders.seconds * first / orders.events
        time.sleep(max(due_at - time.monotonic(), 0))
        ledger.write(Mark.SENDING, step.topic, [first])
        send(step)
        ledger.write(Mark.PUBLISHED, step.topic, [first])


if __name__ == "__main__":
    from . import pubsub

    given = Orders(*json.loads(sys.argv[1]))
    produce(given, pubsub.publish if given.pubsub else partial(publish, Dispatcher("producer")))
