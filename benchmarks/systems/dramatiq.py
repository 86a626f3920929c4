"""Dramatiq in one process, with orjson and only the middleware that retries."""

import threading

import dramatiq
import dramatiq.worker
import orjson
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries

from ..workload import AT_ONCE, URL, WORK, Data, handle


class Encoder(dramatiq.Encoder):
    encode = staticmethod(orjson.dumps)
    decode = staticmethod(orjson.loads)


broker = RedisBroker(url=URL, middleware=[Retries()], max_connections=2 * AT_ONCE)
dramatiq.set_broker(broker)
dramatiq.set_encoder(Encoder())


@dramatiq.actor
def thank(data: Data) -> None:
    handle(data)


publish = thank.send


def work() -> None:
    # It polls, and backs off whenever its prefetch is full or its queue is empty.
    dramatiq.worker.QUEUE_PREFETCH = 1000
    threads = AT_ONCE if WORK == "wait" else 1
    timeout_ms = 1 if WORK == "latency" else 10
    dramatiq.Worker(broker, worker_threads=threads, worker_timeout=timeout_ms).start()
    threading.Event().wait()
