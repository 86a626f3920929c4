"""Aborting."""

import asyncio
import signal

import pytest

from dispatcher import (
    Reject,
)

from ...support.project import signal_tree
from ...support.waiting import wait_for
from .helpers import await_no_leftovers, await_state

STUCK = {
    "def": "def job(event):\n record(event.data)\n while event.data: time.sleep(0.01)",
    "async": "async def job(event):\n record(event.data)\n await asyncio.sleep(event.data * 600)",
    "blocked": "def job(event):\n record(event.data)\n time.sleep(event.data * 600)",
    "blocked loop": "async def job(event):\n record(event.data)\n time.sleep(event.data * 600)",
}


@pytest.mark.parametrize("kind", STUCK)
def test_an_abort_ends_a_run_without_a_retry_and_frees_its_key_and_slot(project, kind):
    options = "ordered=True, max_running=1, tenant_max_running=1, backoff=0.01, on_dead='failed'"
    project.write(f"@app.on('job', {options})\n{STUCK[kind]}")
    project.subscribe()
    app = project.app
    app.publish("job", 1, id="stuck", key="k", tenant="t", track=kind != "def")
    app.publish("job", 0, id="next", key="k", tenant="t", track=True)
    project.await_records(1)
    assert not app.cancel("stuck") and not app.reschedule("stuck", delay=5)
    assert app.abort("stuck")
    assert app.status("next", wait=30).state == "succeeded"
    totals = project.handler("job").totals
    assert project.records() == [1, 0]
    assert [totals[name] for name in ("failed", "dead", "crashed", "purged")] == [0, 0, 0, 1]
    assert kind == "def" or app.status("stuck").state == "cancelled"
    assert not app.abort("stuck")
    await_no_leftovers(project)


def test_aborting_a_blocked_call_costs_its_neighbour_nothing(project):
    project.write("""
        @app.on("job", attempts=1)
        def job(event):
            record(event.id)
            time.sleep(600) if event.id == "blocked" else until_released()
    """)
    keeper = project.subscribe()
    app, runner = project.app, project.subscriber(keeper).runner_pid
    app.publish("job", id="blocked", track=True), app.publish("job", id="neighbour", track=True)
    project.await_records(2)
    assert app.abort("blocked")
    wait_for(lambda: project.subscriber(keeper).runner_pid != runner)
    project.release()
    ends = [app.status(id, wait=20).state for id in ("blocked", "neighbour")]
    assert ends == ["cancelled", "succeeded"] and len(project.records()) == 2


@pytest.mark.parametrize("reaction", [None, OSError, Reject])
def test_an_abort_stands_whatever_the_handler_makes_of_it(project, reaction):
    app, runs = project.app, []

    @app.on("job", backoff=0.001, on_dead="job")
    async def job(event):
        runs.append(event.topic)
        event.emit("job")
        try:
            await app.aabort(event.id)
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            if reaction:
                raise reaction from None

    app.publish("job", id="e", track=True)
    drained = app.drain(20)
    assert (app.status("e").state, runs, drained.failed, drained.dead) == (
        "cancelled",
        ["job"],
        0,
        0,
    )


def test_aborting_one_of_a_batch_runs_the_others_again_at_no_cost(project):
    project.write("""
        @app.on("job", batch_size=10, attempts=1)
        def job(events):
            record([[event.data, event.attempt] for event in events])
            while any(event.data == 1 for event in events):
                time.sleep(0.01)
    """)
    group = project.app.publish_many("job", range(4), track=True)
    project.subscribe()
    project.await_records(1)
    assert project.app.abort(f"{group.id}-1")
    states = [project.app.status(f"{group.id}-{n}", wait=20).state for n in range(4)]
    assert states == ["succeeded", "cancelled", "succeeded", "succeeded"]
    assert sorted(each for batch in project.records()[1:] for each in batch) == [
        [0, 1],
        [2, 1],
        [3, 1],
    ]


def test_an_event_that_is_claimed_but_not_started_is_ended_without_running(project):
    project.write("""
        @app.on("job")
        def job(event):
            if event.data == 300:
                record("blocked")
                until_released()
            elif event.data > 300:
                record(event.data)
    """)
    app = project.app
    group = app.publish_many("job", range(304), track=True)
    project.subscribe("--concurrency", 1)
    project.await_records(1)
    assert app.abort(f"{group.id}-301")
    await_state(project, f"{group.id}-301", "cancelled")
    wait_for(lambda: app.cancel(f"{group.id}-302"), 10, "it can be cancelled, as it never started")
    project.release()
    project.await_idle()
    assert project.records() == ["blocked", 303]


def test_an_abort_reaches_every_handler_and_outlasts_the_subscribers_death(project):
    project.write("""
        for name in ("a", "b"):
            app.on("job", name=name)(lambda event: (record(event.handler), until_released()))
    """)
    keeper = project.subscribe()
    project.app.publish("job", id="e", track=True)
    project.await_records(2)
    signal_tree(keeper, signal.SIGSTOP)
    assert project.app.abort("e")
    signal_tree(keeper, signal.SIGKILL)
    project.subscribe()
    status = project.app.status("e", wait=40)
    assert [each.state for each in status.deliveries.values()] == ["cancelled"] * 2
    assert len(project.records()) == 2
    await_no_leftovers(project)


def test_an_abort_that_loses_the_race_to_a_success_leaves_nothing_behind(project):
    project.write("""
        @app.on("job")
        def job(event):
            if event.data % 2:
                app.abort(event.id)
            time.sleep(event.data / 2000)
            event.emit("after", event.id)

        @app.on("after")
        def after(event):
            record(event.data)
    """)
    project.subscribe("--concurrency", 2)
    ids = [project.app.publish("job", number, track=True) for number in range(60)]
    states = {each: project.app.status(each, wait=20).state for each in ids}
    project.await_idle()
    assert set(states.values()) <= {"succeeded", "cancelled"}
    assert {states[id] for id in ids[::2]} == {"succeeded"}
    assert project.handler("job").totals["failed"] == 0
    assert sorted(project.records()) == sorted(id for id in ids if states[id] == "succeeded")
    await_no_leftovers(project)


def test_an_abort_interrupts_an_event_in_a_drain(project):
    project.write("""
        @app.on("job")
        def job(event):
            record(event.attempt)
            until_released()
    """)
    project.app.publish("job", id="e", track=True)
    drain = project.start("drain")
    project.await_records(1)
    assert "Aborted e" in project.run("abort", "e").stdout
    assert drain.wait(30) == 0
    assert (project.app.status("e").state, project.records()) == ("cancelled", [1])
