"""RQ with the worker that doesn't fork for each job, and without results or job logs."""

import redis
from rq import Queue, SimpleWorker

from ..workload import URL, Data, handle

queue = Queue(connection=redis.Redis.from_url(URL))


def publish(data: Data) -> None:
    queue.enqueue_call(handle, (data,), result_ttl=0, description="thank")


def work() -> None:
    worker = SimpleWorker([queue], connection=queue.connection, log_job_description=False)
    worker.work(logging_level="WARNING")
