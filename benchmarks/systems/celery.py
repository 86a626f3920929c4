"""Celery with late acknowledgements, and without results, events, gossip or task logs."""

from celery import Celery

from ..workload import AT_ONCE, URL, WORK, Data, handle

app = Celery("bench", broker=URL)
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    task_protocol=1,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=64,
)


@app.task(name="thank", typing=False)
def thank(data: Data) -> None:
    handle(data)


# A held producer saves taking one from the pool for each call.
producer = app.producer_pool.acquire()


def publish(data: Data) -> None:
    thank.apply_async((data,), producer=producer)


def work() -> None:
    pool = f"--pool threads --concurrency {AT_ONCE}" if WORK == "wait" else "--pool solo"
    quiet = "--without-gossip --without-mingle --without-heartbeat --loglevel WARNING"
    app.worker_main(f"worker {pool} {quiet}".split())
