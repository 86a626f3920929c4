"""The pool that runs `async def` handlers."""

from tempfile import TemporaryFile

from dispatcher.worker.context import WorkerContext
from dispatcher.worker.event_loop import EventLoop
from dispatcher.worker.shared_status import SharedStatus
from dispatcher.worker.tasks import TaskPool


def test_a_job_that_comes_after_the_loop_has_closed_is_left_unstarted():
    with TemporaryFile() as memory:
        memory.truncate(SharedStatus.size(1))
        context = WorkerContext(SharedStatus(memory.fileno()), None, None, None, stale_seconds=-1)
    pool = TaskPool(1, 0, context, loop := EventLoop())
    loop.close()
    loop.thread.join()
    job, pool.in_hand = (None, b"ticket", b"entry", 0.0), 1
    pool.add([job])
    pool.wake_one()
    assert list(pool.queue) == [job]
