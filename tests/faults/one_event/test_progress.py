"""Progress and checkpoints."""

import asyncio
import signal
import time
from contextlib import suppress

from dispatcher import (
    DispatcherError,
    Retry,
)

from ...support.leftovers import leftovers
from ...support.project import signal_tree
from ...support.waiting import wait_for
from .helpers import LARGE, delivery


def test_the_last_checkpoint_before_each_kind_of_failure_reaches_the_next_attempt(project):
    app, seen = project.app, []
    steps = [0, {"page": [], "é\n": 2**60}, False, "x" * 60_000]

    @app.on("job", backoff=0.001, timeout=1, attempts=3)
    def job(event):
        seen.append(event.checkpoint)
        if len(seen) > len(steps):
            return
        for number in range(200):
            event.progress(number, checkpoint=number)
        event.progress(checkpoint=steps[len(seen) - 1])
        event.progress(1, 2)
        while len(seen) == 3:
            time.sleep(0.01)
        raise Retry(0, count=False) if len(seen) == 2 else OSError()

    app.publish("job")
    wait_for(lambda: app.drain() and project.dead("job"))
    assert sum(project.operator.retry_dead(project.dead("job"))) == 1
    app.drain()
    assert list(map(repr, seen)) == list(map(repr, [None, *steps]))


def test_each_event_of_a_batch_and_each_handler_has_its_own_checkpoint(project):
    app, resumed = project.app, {}

    def job(events):
        if events[0].checkpoint is None:
            for event in events:
                event.progress(checkpoint=[event.handler, event.id])
            raise OSError
        resumed.update({(e.handler, e.id): (e.checkpoint, e.data) for e in events})

    for name in "ab":
        app.on("job", name=name, batch_size=10, backoff=0.001)(job)
    app.publish_many("job", [LARGE] * 4)
    wait_for(lambda: app.drain() and len(resumed) == 8)
    assert all(found == (list(whose), LARGE) for whose, found in resumed.items())
    assert not leftovers(project)


def test_a_flood_of_progress_reports_is_a_few_calls(project):
    app, seen = project.app, []

    @app.on("job")
    def job(event):
        began, calls = time.monotonic(), project.internals.claim_calls()
        for number in range(30_000):
            event.progress(number + 1, 30_000, checkpoint=number)
        await_progress(project, 30_000)
        seen.append(project.internals.claim_calls() - calls - 50 * (time.monotonic() - began))

    app.publish("job", id="e", track=True)
    app.drain()
    assert seen[0] < 5 and delivery(project, "e").progress.done == 30_000


def await_progress(project, done):
    wait_for(lambda: delivery(project, "e").progress.done == done, 30, f"progress of {done}")


def test_a_checkpoint_outlasts_a_crash_a_deploy_and_a_kill(project):
    project.write("""
        @app.on("job", attempts=1)
        def job(event):
            step = event.checkpoint or 0
            record([step, event.attempt])
            event.progress(step + 1, checkpoint=step + 1)
            while step < 3:
                if (HERE / f"crash-{step}").exists():
                    os._exit(1)
                time.sleep(0.01)
    """)
    project.configure(grace=0.1)
    keeper = project.subscribe()
    project.app.publish("job", id="e", track=True)
    await_progress(project, 1)
    (project.folder / "crash-0").touch()
    await_progress(project, 2)
    keeper.send_signal(signal.SIGHUP)  # a reload lets it run on, and a stop then cuts it short
    wait_for(lambda: project.subscriber(keeper).reloads)
    keeper.terminate()
    keeper.wait(30)
    keeper = project.subscribe()
    await_progress(project, 3)
    signal_tree(keeper, signal.SIGKILL)
    project.subscribe()
    assert project.app.status("e", wait=40).state == "succeeded"
    assert project.records() == [[step, 1] for step in range(4)]


def test_a_long_job_is_finished_by_drains_that_are_each_cut_short(project):
    app, steps = project.app, []

    @app.on("job", attempts=1)
    async def job(event):
        step = event.checkpoint or 0
        steps.append(step)
        event.progress(checkpoint=step + 1)
        await asyncio.sleep(600 * (step < 4))

    def cron_ends_it():
        with suppress(DispatcherError):  # on a busy machine, the time can be up before it starts
            app.drain(0.4, grace=0.1)
        return app.status("e").ended

    app.publish("job", id="e", track=True)
    wait_for(cron_ends_it, 60)
    assert (app.status("e").state, steps) == ("succeeded", [0, 1, 2, 3, 4])


def test_a_former_owner_cant_overwrite_progress_or_the_checkpoint(project):
    app, events, seen = project.app, [], []

    @app.on("job", backoff=0.001)
    def job(event):
        events.append(event)
        seen.append(event.checkpoint)
        event.progress(event.attempt, checkpoint=event.attempt)
        if event.attempt == 2:
            wait_for(lambda: delivery(project, "e").progress.done == 2)
            events[0].progress(99, checkpoint=99)
            time.sleep(0.3)
            seen.append(delivery(project, "e").progress.done)
        if event.attempt < 3:
            raise OSError

    app.publish("job", id="e", track=True)
    wait_for(lambda: app.drain(1, wait=True) and app.status("e").ended)
    assert seen == [None, 1, 2, 2]
