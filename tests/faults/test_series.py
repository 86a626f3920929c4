"""Deliveries that are claimed together and run in turn keep their order and their limit."""

import asyncio
import signal
import time
from itertools import pairwise

import pytest

from ..support.mishaps import CONFIRMING_IN_A_SERIES, PAUSE, forget_confirmations
from ..support.project import signal_tree
from ..support.waiting import wait_for

COUNT = 300
one_at_a_time = pytest.mark.parametrize("option", ["ordered=True", "max_running=1"])
both_kinds = pytest.mark.parametrize("kind", ["def", "async def"])
# A series begins wherever a call falls, so each mishap comes at several places.
PLACES = (100, 121, 143)


def stage(project, option, action="pass", kind="def"):
    """The handler does `action` at each of the places, the first time that it gets there."""
    project.write(f"""{PAUSE}
@app.on("e", attempts=2, backoff=0.05, {option})
{kind} handle(event):
    record(event.data)
    if event.data in {PLACES} and first_time(str(event.data)):
        {action}
""")
    project.run("declare")
    project.app.publish_many("e", range(COUNT), key=lambda _: "k", id="n")


def assert_all_succeeded(project, records):
    project.await_idle()
    assert project.records() == records
    handler = project.handler("handle")
    assert (handler.totals["succeeded"], handler.running, handler.behind_keys) == (COUNT, 0, 0)
    project.await_events()
    wait_for(lambda: len(project.app.events(state="succeeded", limit=COUNT)) == COUNT)


def with_repeats_at_each_place():
    return sorted([*range(COUNT), *PLACES])


@one_at_a_time
@both_kinds
def test_a_lost_confirmation_repeats_and_skips_nothing(project, proxy, option, kind):
    project.configure(url=proxy.url)
    stage(project, option, kind=kind)
    proxy.drop_reply(request=CONFIRMING_IN_A_SERIES + b"shop.handle\r\n$2\r\nXX", times=3)
    project.subscribe()
    assert_all_succeeded(project, list(range(COUNT)))
    assert proxy.dropped == 3


@one_at_a_time
def test_a_lost_claim_of_a_series_repeats_and_skips_nothing(project, proxy, option):
    project.configure(url=proxy.url)
    stage(project, option)
    proxy.drop_reply(request=b'"followers"', reply=b":2f\r\n", times=3)
    project.subscribe()
    assert_all_succeeded(project, list(range(COUNT)))
    assert proxy.dropped == 3


@one_at_a_time
def test_a_pause_stops_it_at_once(project, option):
    stage(project, option, "pause(event.handler)")
    project.subscribe()
    for last in PLACES:
        wait_for(lambda: (handler := project.handler("handle")).paused and not handler.running)
        assert project.records() == list(range(last + 1))
        assert project.handler("handle").waiting == COUNT - last - 1
        project.operator.pause("shop.handle", False)
    assert_all_succeeded(project, list(range(COUNT)))


@one_at_a_time
@both_kinds
def test_a_runners_death_repeats_only_what_was_running(project, option, kind):
    stage(project, option, "os.kill(os.getpid(), signal.SIGKILL)", kind)
    project.subscribe()
    assert_all_succeeded(project, with_repeats_at_each_place())


def test_so_does_the_death_of_its_keeper_too(project):
    stage(project, "ordered=True", "os.kill(os.getppid(), 9), os.kill(os.getpid(), 9)")
    for _ in PLACES:
        subscriber = project.start("subscribe")
        assert subscriber.wait(30) == -signal.SIGKILL
    project.subscribe()
    assert_all_succeeded(project, with_repeats_at_each_place())


def test_a_failure_keeps_those_behind_it_waiting(project):
    stage(project, "ordered=True", "raise ValueError")
    project.subscribe()
    assert_all_succeeded(project, with_repeats_at_each_place())


@one_at_a_time
def test_what_one_emits_is_published(project, option):
    stage(project, option, "event.emit('unheard', event.data)")
    project.subscribe()
    assert_all_succeeded(project, list(range(COUNT)))
    assert project.operator.status().unrouted == len(PLACES)


@one_at_a_time
def test_a_slow_one_ends_it_so_that_the_counts_are_right_meanwhile(project, option):
    stage(project, option, "until_released()")
    subscriber = project.subscribe()

    def counts():
        handler = project.handler("handle")
        return handler.totals.get("succeeded"), handler.running, handler.waiting

    wait_for(lambda: counts() == (PLACES[0], 1, COUNT - PLACES[0] - 1))
    signal_tree(subscriber, signal.SIGKILL)
    project.release()
    project.subscribe()
    assert_all_succeeded(project, sorted([*range(COUNT), PLACES[0]]))


@one_at_a_time
def test_a_purge_takes_those_that_have_yet_to_start(project, option):
    stage(project, option, "sum(Operator(app.settings).purge(event.handler, 10**6))")
    project.subscribe()
    project.await_records(PLACES[0] + 1)
    project.await_idle()
    totals = project.handler("handle").totals
    assert project.records() == list(range(PLACES[0] + 1))
    assert (totals["succeeded"], totals["purged"]) == (PLACES[0] + 1, COUNT - PLACES[0] - 1)


@pytest.mark.parametrize("option", [{"ordered": True}, {"max_running": 1}])
def test_what_redis_forgot_before_closing_it_runs_again_in_order(project, option):
    ran = []

    @project.app.on("e", **option)
    def handle(event):
        ran.append(event.data)
        if len(ran) == len(set(ran)) and forget_confirmations(project, "shop.handle"):
            project.operator.pause("shop.handle", False)  # any control closes it

    project.app.publish_many("e", range(COUNT), key=lambda _: "k")
    project.app.drain(30)
    assert len(ran) > COUNT and ran[-1] == COUNT - 1
    assert all(later <= earlier + 1 for earlier, later in pairwise(ran))
    handler = project.handler("handle")
    assert (handler.totals["succeeded"], handler.running, handler.waiting) == (COUNT, 0, 0)


def test_a_confirmation_without_an_answer_holds_the_event_loop_only_briefly(project, proxy):
    project.configure(url=proxy.url)
    app, ran, ticks = project.new_app(), [], []

    async def tick():
        while True:
            ticks.append(time.monotonic())
            await asyncio.sleep(0.01)

    @app.on("e", ordered=True)
    async def handle(event):
        ran.append(event.data)
        if not event.data:
            handle.ticking = asyncio.create_task(tick())
        elif event.data == PLACES[0]:
            proxy.silence()

    app.publish_many("e", range(COUNT), key=lambda _: "k")
    app.drain(30)
    assert ran == list(range(COUNT))
    assert ticks[-1] - ticks[0] > 3 > max(later - earlier for earlier, later in pairwise(ticks))


def test_a_cancellation_that_comes_just_after_one_spares_the_next(project):
    @project.app.on("e", ordered=True, attempts=1)
    async def handle(event):
        await asyncio.sleep(0)
        if event.data in PLACES:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    project.app.publish_many("e", range(COUNT), key=lambda _: "k")
    assert project.app.drain(30).succeeded == COUNT
