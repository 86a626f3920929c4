"""An event that is handed to an idle runner comes back, and runs once, if that runner can't."""

import os
import signal
import time
from functools import partial

import psutil
import pytest

from ..support.mishaps import (
    listening_runners,
    offering_runners,
    prefer_offer_of,
    unconfirmed_handovers,
)
from ..support.project import signal_process, signal_tree
from ..support.waiting import wait_for

HANDLER = """
@app.on("e", attempts=1, ordered=True)
def handle(event):
    record([event.data, event.attempt])
"""


def warm_up(project):
    project.app.publish("e", "first")
    project.await_idle()
    wait_for(lambda: offering_runners(project) and listening_runners(project))


def assert_each_ran_once(project, count):
    project.await_idle()
    assert project.records()[1:] == [[number, 1] for number in range(count)]
    assert project.handler("handle").totals["succeeded"] == count + 1


@pytest.mark.parametrize(
    ("frozen", "lease", "then"),
    [
        ("runner", 60, signal.SIGKILL),
        ("runner", 60, signal.SIGCONT),
        ("subscriber", 5, signal.SIGCONT),
    ],
)
def test_a_frozen_runners_event_goes_to_a_peer(project, frozen, lease, then):
    """With its keeper frozen too, nobody can say that it never started, so the lease must end."""
    project.write(HANDLER)
    project.configure(lease=lease)
    keepers = [project.subscribe(), project.subscribe()]
    warm_up(project)
    wait_for(lambda: len(offering_runners(project)) == len(listening_runners(project)) == 2)
    chosen = offering_runners(project)[0]
    (keeper,) = (each for each in keepers if chosen.startswith(project.subscriber(each).id))
    runner = project.subscriber(keeper).runner_pid
    send = partial(signal_process, runner) if frozen == "runner" else partial(signal_tree, keeper)
    send(signal.SIGSTOP)
    prefer_offer_of(project, chosen)
    project.app.publish("e", 0, key="k")
    assert unconfirmed_handovers(project) == 1
    project.await_records(2, 12)
    send(then)
    project.app.publish("e", 1, key="k")
    assert_each_ran_once(project, 2)


def test_the_only_runner_dies_with_an_event_on_its_way(project):
    project.write(HANDLER)
    keeper = project.subscribe()
    warm_up(project)
    runner = project.subscriber(keeper).runner_pid
    signal_process(runner, signal.SIGSTOP)
    project.app.publish("e", 0, key="k")
    assert unconfirmed_handovers(project) == 1
    project.app.publish("e", 1, key="k")
    os.kill(runner, signal.SIGKILL)
    assert_each_ran_once(project, 2)


def test_an_event_that_is_lost_on_its_way_comes_back(project, proxy):
    project.write(HANDLER)
    project.configure(lease=60)
    project.subscribe("--url", proxy.url)
    warm_up(project)
    proxy.silence()
    project.app.publish("e", 0, key="k")
    assert unconfirmed_handovers(project) == 1
    proxy.cut()
    project.app.publish("e", 1, key="k")
    project.await_records(3, 12)
    assert_each_ran_once(project, 2)


@pytest.mark.parametrize("seconds", [0, 4])
def test_a_subscriber_that_is_cut_off_as_an_event_arrives_runs_it_once(project, proxy, seconds):
    project.write(HANDLER + f"    time.sleep({seconds} * (event.data == 0))")
    project.configure(lease=60)
    keeper = project.subscribe("--url", proxy.url)
    project.subscribe()
    warm_up(project)
    wait_for(lambda: len(offering_runners(project)) == len(listening_runners(project)) == 2)
    own = project.subscriber(keeper).id
    prefer_offer_of(project, *(each for each in offering_runners(project) if each.startswith(own)))
    before, proxy.swallowing_requests = proxy.handovers, True
    project.app.publish("e", 0, key="k")
    project.await_records(2)
    project.app.publish("e", 1, key="k")
    time.sleep(9)
    assert (proxy.handovers - before, len(project.records())) == (1, 2)
    proxy.swallowing_requests = False
    assert_each_ran_once(project, 2)


def test_an_event_handed_to_a_runner_whose_gil_is_held_runs_once(project):
    project.write(
        HANDLER
        + """
def hold(*_):
    import ctypes
    (HERE / "holding").touch()
    ctypes.PyDLL(None).sleep(3)

import threading
threading.Thread(target=lambda: (until_released(), first_time("hold") and hold())).start()
"""
    )
    project.subscribe()
    warm_up(project)
    project.release()
    wait_for((project.folder / "holding").exists)
    for number in range(2):
        project.app.publish("e", number, key="k")
    assert_each_ran_once(project, 2)


def test_a_paused_handler_is_handed_nothing(project):
    project.write(HANDLER)
    project.subscribe()
    warm_up(project)
    project.operator.pause("shop.handle")
    project.app.publish("e", 0)
    assert (unconfirmed_handovers(project), project.handler("handle").waiting) == (0, 1)


@pytest.mark.parametrize("limit", ["rate", "tenant_rate"])
def test_a_frozen_runner_spends_none_of_a_rate(project, limit):
    project.write(HANDLER + f'app.on("rare", name="rare", {limit}="1/h")(handle)')
    keeper = project.subscribe()
    warm_up(project)
    runner = project.subscriber(keeper).runner_pid
    signal_process(runner, signal.SIGSTOP)
    project.app.publish("rare", 0, tenant="a")
    os.kill(runner, signal.SIGKILL)
    assert project.await_records(2)[1] == [0, 1]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_handovers_go_on_through_reconnects_that_leave_nothing_open(new_project, own_redis, kind):
    server = own_redis()
    project = new_project(server.url)
    project.write(HANDLER.replace("def ", f"{kind} ") + "    event.data == 0 and until_released()")
    runner = psutil.Process(project.subscriber(project.subscribe()).runner_pid)
    warm_up(project)
    descriptors = runner.num_fds()
    project.app.publish("e", 0)
    project.await_records(2)
    for _ in range(6):
        server.client.client_kill_filter(_type="pubsub")
        wait_for(lambda: listening_runners(project))
    wait_for(lambda: runner.num_fds() <= descriptors)
    project.release()
    wait_for(lambda: offering_runners(project))
    project.app.publish("e", 1)
    assert_each_ran_once(project, 2)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_quick_handler_that_is_slow_for_once_runs_once_beside_a_frozen_keeper(project, kind):
    project.write(f"""
@app.on("e", attempts=1, ordered=True)
{kind} handle(event):
    if event.data:
        os.kill(os.getppid(), signal.SIGSTOP)
        record(event.data)
        time.sleep(4)
        os.kill(os.getppid(), signal.SIGCONT)
""")
    project.subscribe(), project.subscribe()
    for _ in range(300):
        project.app.publish("e")
        time.sleep(0.003)
    project.app.publish("e", "slow", key="k")
    project.await_idle()
    assert project.records() == ["slow"]


@pytest.mark.parametrize("source", ["tracked", "inbox", "two handlers"])
def test_an_event_from_any_source_comes_back_from_a_frozen_runner(project, source):
    names = ["handle", "other"][: 1 + (source == "two handlers")]
    project.write("".join(f"@app.on('e')\ndef {n}(event): record(event.data)\n" for n in names))
    runner = project.subscriber(project.subscribe()).runner_pid
    warm_up(project)
    signal_process(runner, signal.SIGSTOP)
    if source == "inbox":
        project.client.lpush(project.inbox, '{"topic": "e", "data": 0}')
        project.client.publish(project.inbox, "")
    else:
        project.app.publish("e", 0, id="x", track=True)
        assert project.app.status("x").state == "running"
    wait_for(lambda: unconfirmed_handovers(project))
    wait_for(lambda: not unconfirmed_handovers(project))
    assert source == "inbox" or project.app.status("x").state == "waiting"
    signal_process(runner, signal.SIGCONT)
    project.await_idle()
    assert project.records() == ["first"] * len(names) + [0] * len(names)


def publish_a_flow(project, count=120):
    for _ in range(count):
        project.app.publish("e")
        time.sleep(0.003)


def runs_in_history(project):
    periods = project.operator.history("shop.handle", since=0)
    return sum(runs for each in periods for runs, _ in each.releases.values())


def test_a_flows_runs_reach_the_history_when_it_ends_and_at_a_stop(project):
    project.write('app.on("e", name="handle")(lambda event: None)')
    keeper = project.subscribe()
    publish_a_flow(project)
    wait_for(lambda: runs_in_history(project) == 120, 3)
    publish_a_flow(project)
    keeper.terminate()
    assert keeper.wait(20) == 0
    assert runs_in_history(project) == project.handler("handle").totals["succeeded"]


def test_runs_reach_the_history_though_a_stop_cuts_their_neighbour_short(project):
    project.write("""
app.on("e", name="handle")(lambda event: None)
app.on("long", name="long")(lambda event: (record(0), until_released()))
""")
    keeper = project.subscribe("--grace", 1)
    project.app.publish("long")
    project.await_records(1)
    publish_a_flow(project, 20)
    wait_for(lambda: project.handler("handle").totals["succeeded"] == 20)
    keeper.terminate()
    keeper.wait(20)
    assert runs_in_history(project) == 20


def test_a_stop_doesnt_wait_out_its_grace_for_measures_that_redis_cant_take(new_project, own_redis):
    project = new_project((server := own_redis()).url)
    project.write('app.on("e", name="handle")(lambda event: None)')
    keeper = project.subscribe("--grace", 100)
    publish_a_flow(project)
    wait_for(lambda: project.handler("handle").totals["succeeded"] == 120)
    server.kill()
    keeper.terminate()
    keeper.wait(30)
