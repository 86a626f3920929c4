"""Cancelling and rescheduling."""

import asyncio
import time

import pytest

from ...support.leftovers import leftovers
from ...support.waiting import wait_for
from .helpers import collect, data


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_cancelling_keeps_a_keys_order_wherever_the_event_stands(project, tenant):
    app, ran = project.app, collect(project, "job", ordered=True)
    for number in range(6):
        app.publish("job", number, id=number, key="k", track=True, tenant=tenant)
    assert all(app.cancel(number) for number in (0, 2, 3, 5)) and not app.cancel(2)
    assert app.drain().succeeded == 2
    assert data(ran) == [1, 4] and not leftovers(project)


def test_a_cancelled_event_is_no_longer_counted_as_waiting(project):
    app, _ = project.app, collect(project, "job")
    project.operator.pause("shop.job")
    assert app.cancel(app.publish("job", track=True))
    assert list(project.operator.deliveries("shop.job", "waiting")) == []
    assert (project.handler("job").waiting, project.handler("job").lag_seconds) == (0, 0)


@pytest.mark.parametrize("held_by", ["a key", "a paused tenant"])
def test_cancelled_events_that_cant_come_up_dont_end_a_drain_early(project, held_by):
    app, ran = project.app, []

    @app.on("job", ordered=True, backoff=3600, rate="20/s")
    def job(event):
        if event.key:
            raise OSError
        ran.append(event.data)

    app.declare()
    project.operator.pause("shop.job", tenant="paused")
    where = {"key": "k"} if held_by == "a key" else {"tenant": "paused"}
    app.publish("job", **where)
    for _ in range(20):
        assert app.cancel(app.publish("job", track=True, **where))
    app.publish_many("job", range(20))
    app.drain()
    left = project.handler("job")
    assert len(ran) == 20 and left.waiting == left.behind_keys + left.paused_waiting


def test_an_operator_sees_and_can_purge_a_waiting_event_that_was_rescheduled(project):
    app, _ = project.app, collect(project, "job")
    project.operator.pause("shop.job")
    assert app.reschedule(app.publish("job", id="e", track=True), delay=3600)
    job = project.handler("job")
    assert job.waiting + job.delayed == 1
    project.run("purge", "job", "--yes")
    assert app.status("e").state == "cancelled"


def test_cancelling_a_retry_lets_its_key_go_on_and_rescheduling_one_doesnt(project):
    app, ran = project.app, []

    @app.on("job", ordered=True, backoff=3600)
    def job(event):
        if event.data == "fails" and event.attempt == 1:
            raise OSError("down")
        ran.append((event.key, event.data, event.attempt))

    for key in "ab":
        app.publish("job", "fails", id=key, key=key, track=True)
        app.publish("job", "next", key=key)
    app.drain()
    assert not ran and app.cancel("a") and app.reschedule("b", delay=7200)
    app.drain()
    assert ran == [("a", "next", 1)] and app.status("b").state == "retrying"
    assert app.reschedule("b", delay=0)
    app.drain()
    assert ran[1:] == [("b", "fails", 2), ("b", "next", 1)] and not leftovers(project)


@pytest.mark.parametrize("delay", [0, 3600])
def test_a_retry_that_is_back_in_its_list_keeps_its_key_when_rescheduled(project, delay):
    app, ran = project.app, []

    @app.on("job", ordered=True, backoff=0)
    def job(event):
        if (event.data, event.attempt) == ("fails", 1):
            project.operator.pause("shop.job")
            raise OSError("down")
        ran.append((event.data, event.attempt))

    app.publish("job", "fails", id="e", key="k", track=True)
    app.publish("job", "next", key="k")
    app.drain()
    assert app.reschedule("e", delay=delay) and app.status("e").state == "retrying"
    project.operator.pause("shop.job", False)
    if delay:
        app.drain()
        assert not ran and app.status("e").state == "retrying"
        assert app.reschedule("e", delay=0)
    app.drain()
    assert ran == [("fails", 2), ("next", 1)] and not leftovers(project)


@pytest.mark.parametrize("backoff", [0, 3600])
def test_a_retry_that_is_rescheduled_past_its_expiry_frees_its_key_then(project, backoff):
    app, ran = project.app, []

    @app.on("job", ordered=True, backoff=backoff)
    def job(event):
        ran.append(event.data)
        if event.data == "fails":
            project.operator.pause("shop.job")
            raise OSError("down")

    app.drain()
    app.publish("job", "fails", id="e", key="k", track=True, expires_in=4)
    app.publish("job", "next", key="k")
    app.drain()
    assert app.reschedule("e", delay=3600)
    project.operator.pause("shop.job", False)
    wait_for(lambda: app.drain().succeeded, 15)
    assert ran == ["fails", "next"] and app.status("e").state == "expired"
    assert not leftovers(project)


def test_a_cancelled_event_frees_its_id_and_its_unique_key_once(project):
    app, ran = project.app, collect(project, "job")
    for number in range(200):
        app.publish("job", number, id="e", key="k", unique=True, track=True)
        assert app.cancel("e")
    app.publish("job", "kept", id="e", key="k", unique=True, track=True)
    app.publish("job", "skipped", key="k", unique=True)
    assert app.status("e").state == "waiting"
    app.drain()
    assert data(ran) == ["kept"] and app.status("e").state == "succeeded"
    assert not leftovers(project)


def test_a_rescheduled_event_stays_unique_and_can_be_moved_again_or_cancelled(project):
    app, ran = project.app, collect(project, "job")
    for name in ("back", "gone", "gone-late", "late"):
        app.publish("job", name, id=name, key=name, unique=True, track=True)
        assert app.reschedule(name, delay=3600) and app.status(name).state == "delayed"
    assert app.reschedule("back", delay=0) and app.cancel("gone")
    app.drain()
    app.publish("job", "twin", key="late", unique=True)
    assert data(ran) == ["back"] and project.handler("job").delayed == 2
    assert app.cancel("gone-late") and app.reschedule("late", at=time.time() - 60)
    app.drain()
    assert data(ran) == ["back", "late"] and not leftovers(project)
    assert [event.attempt for event in ran] == [1, 1]


def test_rescheduling_the_first_of_a_key_lets_the_others_go(project):
    app, ran = project.app, collect(project, "job", ordered=True)
    for number in range(4):
        app.publish("job", number, id=number, key="k", track=True)
    assert app.reschedule(0, delay=3600) and app.reschedule(2, delay=3600)
    app.drain()
    assert app.reschedule(2, delay=0) and app.reschedule(0, delay=0)
    app.drain()
    assert data(ran) == [1, 3, 2, 0] and not leftovers(project)


def test_unrouted_events_are_cancelled_and_rescheduled_for_the_handlers_that_come_later(project):
    app = project.app
    for name in ("gone", "moved", "kept"):
        app.publish("job", name, id=name, track=True)
    app.publish("job", "delayed", id="delayed", delay=3600)
    assert app.cancel("gone") and app.cancel("delayed") and app.reschedule("moved", delay=3600)
    first = []
    app.on("job", name="first")(lambda event: first.append(event))
    second = collect(project, "job")
    app.drain()
    assert data(first) == data(second) == ["kept"]
    assert [app.status(each).state for each in ("gone", "moved")] == ["cancelled", "delayed"]
    assert app.reschedule("moved", delay=0)
    wait_for(lambda: app.drain() and app.status("moved").ended)
    assert data(first) == data(second) == ["kept", "moved"] and not leftovers(project)


def test_a_group_counts_each_cancelled_event_once_and_waits_for_a_rescheduled_one(project):
    app, ran, summaries = project.app, collect(project, "job"), collect(project, "done")
    group = app.publish_many("job", range(5), summary="done", track=True)
    assert app.cancel(f"{group.id}-0") and app.abort(f"{group.id}-1")
    assert app.reschedule(f"{group.id}-2", delay=3600) and app.reschedule(f"{group.id}-3", delay=0)
    app.drain()
    assert sorted(data(ran)) == [3, 4] and not summaries
    assert app.cancel(f"{group.id}-2")
    app.drain()
    (summary,) = data(summaries)
    assert (summary["succeeded"], summary["expired"], summary["complete"]) == (2, 3, True)


def test_cancelled_events_use_up_no_rate(project):
    app, ran = project.app, collect(project, "job", rate="1/h", max_running=1)
    for number in range(150):
        assert app.cancel(app.publish("job", number, track=True))
    app.publish("job", "kept")
    app.drain(5)
    assert data(ran) == ["kept"]


def test_cancel_and_reschedule_follow_a_rename_and_a_merge(project):
    collect(project, "a"), collect(project, "b")
    for topic in "ab":
        for fate in ("before", "after", "moved", "kept"):
            project.app.publish(topic, topic + fate, id=topic + fate, track=True)
        assert project.app.cancel(topic + "before")
        assert project.app.reschedule(topic + "moved", delay=3600)
    app, ran = project.new_app(), []
    app.on("a", "b", name="both", previous_names=["a", "b"])(lambda event: ran.append(event.data))
    app.declare()
    assert app.cancel("aafter") and app.cancel("bafter")
    app.drain()
    assert sorted(ran) == ["akept", "bkept"]
    for topic in "ab":
        status = app.status(topic + "kept")
        assert (list(status.deliveries), status.state) == (["shop.both"], "succeeded")
        assert app.status(topic + "moved").state == "delayed"


def test_the_async_twins_do_the_same(project):
    app, ran = project.app, collect(project, "job")

    async def act():
        for name in "abc":
            await app.apublish("job", name, id=name, track=True)
        waiter = asyncio.create_task(app.astatus("a", wait=20))
        await asyncio.sleep(0.05)
        done = [await app.acancel("a"), await app.aabort("b"), await app.areschedule("c", delay=60)]
        return done, (await waiter).state, (await app.astatus("c")).state

    assert asyncio.run(act()) == ([True] * 3, "cancelled", "delayed")
    app.drain()
    assert not ran
