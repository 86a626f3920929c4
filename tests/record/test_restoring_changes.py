"""Deliveries that were rescheduled, retried by hand, replayed or moved before Redis lost them."""

import signal
import time
from contextlib import suppress

import pytest
import sqlalchemy as sql

from dispatcher import DispatcherError
from dispatcher.reconciler.reconciler import Reconciler
from dispatcher.record.record import Record
from dispatcher.record.schema import groups

from ..support.journal import recorder_in_this_process
from ..support.mishaps import PAUSE
from ..support.project import signal_tree
from ..support.waiting import wait_for
from .test_restoring import restart, stop
from .waiting import await_restores, await_states, marks

WORK = """
    @app.on("e", ordered=True, attempts=1)
    def work(event):
        record(event.data)
        if event.data == "bad":
            raise OSError
"""
BEFORE_MOVING = """
    app.on("a", "both", name="left")(lambda event: record(event.data))

    @app.on("b", "both", attempts=1)
    def right(event):
        raise OSError
"""
AFTER_MOVING = """
    @app.on("a", "b", "both", "new", previous_names=["left", "right"])
    def merged(event):
        record(event.data)
"""


@pytest.fixture
def shop(new_project, server):
    project = new_project(server.url)
    project.write(WORK)
    return project


def states(project):
    found = project.app.events()
    return {each.data: sorted(one.state for one in each.deliveries) for each in found}


def has_copied_a_group(project):
    """Groups are copied last."""
    with (
        suppress(DispatcherError),
        Record(project.new_app().settings) as record,
        record.database.transaction() as connection,
    ):
        return connection.execute(sql.select(groups)).first()


def lose_twice(project, server, expected):
    """The snapshot comes back, and then nothing does. Neither may change the record."""
    wait_for(lambda: states(project) == expected)
    for count, lose in enumerate((lambda: restart(server), server.client.flushdb), 1):
        lose()
        await_restores(project, count)
        project.app.publish("probe", "probe", id=f"probe {count}")
        await_states(project, {f"probe {count}": "waiting"})
        assert states(project) == expected | {"probe": ["waiting"]}
        yield


def test_an_ids_next_use_and_a_replay_arent_taken_for_what_has_ended(shop, server):
    shop.subscribe()
    app = shop.app
    shop.operator.pause("shop.work")
    app.publish("e", "done", id="done")
    app.publish("e", "old", id="again", delay=3600, track=True)
    await_states(shop, {"again": "delayed"})
    server.client.save()
    app.cancel("again")
    shop.operator.pause("shop.work", False)
    await_states(shop, {"done": "succeeded"})
    shop.operator.pause("shop.work")
    app.publish("e", "new", id="again", track=True)
    assert app.replay("shop.work", ids=["done"]) == 1
    expected = {"done": ["succeeded", "waiting"], "old": ["cancelled"], "new": ["waiting"]}
    for _ in lose_twice(shop, server, expected):
        assert app.status("again").state == "waiting"
    shop.operator.pause("shop.work", False)
    assert shop.await_records(3) == ["done", "new", "done"]


def test_what_was_rescheduled_in_its_list_keeps_its_time_or_stays_cancelled(shop, server):
    shop.subscribe()
    app = shop.app
    shop.operator.pause("shop.work")
    for name in ("postponed", "cancelled"):
        app.publish("e", name, id=name, track=True)
    await_states(shop, {"cancelled": "waiting"})
    server.client.save()
    assert app.reschedule("postponed", delay=3600) and app.reschedule("cancelled", delay=3600)
    shop.operator.pause("shop.work", False)
    assert app.cancel("cancelled")
    for _ in lose_twice(shop, server, {"postponed": ["delayed"], "cancelled": ["cancelled"]}):
        assert app.status("postponed").state == "delayed"
    app.publish("e", "last")
    assert shop.await_records(1) == ["last"]


def test_a_retry_that_was_rescheduled_in_its_list_keeps_its_time_and_its_key(shop, server):
    shop.write(f"""{PAUSE}
@app.on("e", ordered=True, backoff=0)
def work(event):
    if event.data == "fails" and first_time("fails"):
        pause("shop.work")
        raise OSError
    record(event.data)
""")
    shop.subscribe()
    app = shop.app
    for name in ("fails", "next"):
        app.publish("e", name, id=name, key="k", track=True)
    wait_for(lambda: app.status("fails").state == "retrying")
    await_states(shop, {"next": "waiting"})
    assert app.reschedule("fails", delay=1800)
    server.client.save()
    assert app.reschedule("fails", delay=3600)
    app.publish("e", "other")
    expected = {"fails": ["retrying"], "next": ["waiting"], "other": ["waiting"]}
    for _ in lose_twice(shop, server, expected):
        assert app.status("fails").state == "retrying"
    shop.operator.pause("shop.work", False)
    assert shop.await_records(1) == ["other"] and app.reschedule("fails", delay=0)
    assert shop.await_records(3) == ["other", "fails", "next"]


def test_a_dead_letter_keeps_its_key_after_a_retry_and_frees_its_unique_one(shop, server):
    shop.subscribe()
    app = shop.app
    shop.operator.pause("shop.work")
    app.publish("e", "bad", id="bad", key="k", unique=True, track=True)
    app.publish("e", "behind", key="k")
    await_states(shop, {"bad": "waiting"})
    server.client.save()
    shop.operator.pause("shop.work", False)
    list(shop.operator.retry_dead(wait_for(lambda: shop.dead("work"))))
    shop.await_records(2)
    await_states(shop, {"bad": "dead"})
    server.client.flushdb()
    await_restores(shop)
    app.publish("e", "other")
    assert shop.await_records(3) == ["bad", "bad", "other"]
    assert app.status("bad").deliveries["shop.work"].attempt == 1
    list(shop.operator.delete_dead(shop.dead("work")))
    wait_for(lambda: states(shop).get("behind") == ["succeeded"])
    restart(server)
    await_restores(shop, 2)
    app.publish("e", "unique", key="k", unique=True)
    assert shop.await_records(5)[3:] == ["behind", "unique"]


def test_a_snapshot_from_before_a_merge_or_a_first_handler_brings_nothing_back(shop, server):
    shop.write(BEFORE_MOVING)
    keeper, app = shop.subscribe(), shop.app
    for name in ("dead", "deleted"):
        app.publish("b", name, id=name)
    app.publish("b", "cancelled", id="cancelled", delay=3600, track=True)
    app.publish("both", "twice", delay=3600)
    app.publish("b", "moved", id="moved", delay=3600, track=True)
    app.publish("new", "unrouted", id="unrouted", track=True)
    await_states(shop, {"dead": "dead", "deleted": "dead"})
    stop(keeper)
    server.client.save()
    shop.write(AFTER_MOVING)
    shop.subscribe()
    wait_for(lambda: (merged := shop.handler("merged")).dead == 2 and merged.delayed == 4)
    list(shop.operator.delete_dead([each for each in shop.dead("merged") if each.id == "deleted"]))
    assert app.cancel("cancelled")
    expected = {"dead": ["dead"], "deleted": ["cancelled"], "cancelled": ["cancelled"]}
    expected |= {"twice": ["delayed"] * 2, "moved": ["delayed"], "unrouted": ["succeeded"]}
    for _ in lose_twice(shop, server, expected):
        wait_for(lambda: (merged := shop.handler("merged")).dead == 1 and merged.delayed == 3)
        found = [app.status(name).state for name in ("cancelled", "moved", "unrouted")]
        assert found == ["cancelled", "delayed", "succeeded"]
    assert shop.records() == ["unrouted"]


def test_a_dead_letter_stays_dead_while_a_snapshot_has_yet_to_repeat_its_merge(shop, server):
    shop.write(BEFORE_MOVING)
    keeper = shop.subscribe()
    shop.app.publish("b", "dead", id="dead")
    await_states(shop, {"dead": "dead"})
    stop(keeper)
    server.client.save()
    shop.write(AFTER_MOVING)
    keeper = shop.subscribe()
    wait_for(lambda: shop.handler("merged").dead == 1)
    stop(keeper)
    restart(server)
    with recorder_in_this_process(shop):
        assert "loss" in marks(shop)
        assert states(shop) == {"dead": ["dead"]}
    # No code runs, so it is the last to have started that counts.
    Reconciler(shop.app.settings).run_once()
    assert shop.handler("merged").dead == 1


def test_a_blocked_key_and_a_group_from_before_the_record_are_restored(shop, server):
    shop.write(WORK + '    app.on("sum", name="sum")(lambda event: record(event.data))')
    shop.configure(record={"enabled": False})
    keeper = shop.subscribe()
    items = ["a", "b", "bad", "behind"]
    shop.app.publish_many("e", items, key=lambda item: int(len(item) > 1), summary="sum")
    wait_for(lambda: len(shop.records()) == 3 and shop.dead("work"))
    stop(keeper)
    shop.configure(record={"enabled": True})
    shop.subscribe()
    wait_for(lambda: has_copied_a_group(shop))
    server.client.flushdb()
    await_restores(shop)
    shop.app.publish("e", "other")
    assert shop.await_records(4)[3:] == ["other"]
    list(shop.operator.delete_dead(shop.dead("work")))
    behind, summary = shop.await_records(6)[4:]
    assert behind == "behind"
    assert (summary["succeeded"], summary["dead"], summary["expired"]) == (3, 1, 0)


def test_what_is_forgotten_at_once_isnt_resent(shop, server):
    shop.subscribe()
    shop.app.publish("e", "secret", id="secret", key="user")
    await_states(shop, {"secret": "succeeded"})
    shop.run("forget", "--key", "user", "--yes")
    server.client.flushdb()
    await_restores(shop)
    shop.app.publish("e", "last", id="last")
    await_states(shop, {"last": "succeeded"})
    assert shop.records() == ["secret", "last"] and list(states(shop)) == ["last"]


def test_a_success_is_credited_to_the_right_use_of_an_id(shop, server):
    shop.subscribe()
    shop.app.publish("e", "delayed", id="twice", dedupe_for=0.001, delay=3600)
    await_states(shop, {"twice": "delayed"})
    shop.app.publish("e", "prompt", id="twice")
    wait_for(lambda: states(shop) == {"delayed": ["delayed"], "prompt": ["succeeded"]})


def test_an_id_that_was_cancelled_and_published_again_is_resent(shop, server):
    keeper = shop.subscribe()
    shop.app.publish("e", "old", id="cart", delay=3600)
    time.sleep(1.1)  # any sooner, and it is taken for the same publish
    assert shop.app.cancel("cart")
    await_states(shop, {"cart": "cancelled"})
    signal_tree(keeper, signal.SIGSTOP)
    shop.app.publish("e", "new", id="cart")
    server.client.flushdb()
    signal_tree(keeper, signal.SIGCONT)
    assert shop.await_records(1) == ["new"]


def test_a_dead_letter_blocks_a_key_that_the_snapshot_gives_to_an_earlier_event(shop, server):
    shop.subscribe()
    shop.operator.pause("shop.work")
    shop.app.publish("e", "first", id="first", key="k")
    await_states(shop, {"first": "waiting"})
    server.client.save()
    shop.operator.pause("shop.work", False)
    for name in ("bad", "behind"):
        shop.app.publish("e", name, id=name, key="k")
    await_states(shop, {"bad": "dead", "behind": "waiting"})
    restart(server)
    await_restores(shop)
    wait_for(lambda: shop.handler("work").blocked_keys == 1)
    assert shop.records() == ["first", "bad", "bad"]


def test_one_snapshot_twice_undoes_no_reschedule_and_no_reroute(shop, server):
    keeper, app = shop.subscribe(), shop.app
    app.publish("e", "postponed", id="postponed", delay=3600)
    app.publish("new", "unrouted", id="unrouted", delay=3600, track=True)
    await_states(shop, {"unrouted": "delayed"})
    server.client.save()
    stop(keeper)
    shop.write(WORK + '    app.on("new", name="new")(lambda event: record(event.data))')
    shop.subscribe()
    assert app.reschedule("postponed", delay=7200) and app.reschedule("unrouted", delay=0)
    expected = {"postponed": ["delayed"], "unrouted": ["succeeded"]}
    wait_for(lambda: states(shop) == expected)
    for count in (1, 2):
        restart(server)
        await_restores(shop, count)
        wait_for(lambda: app.status("unrouted").state == "succeeded")
        (postponed,) = shop.operator.deliveries("shop.work", "delayed")
        assert postponed.at > time.time() + 7000 and states(shop) == expected
    assert shop.records() == ["unrouted"]


def test_each_use_of_an_id_that_had_no_handler_is_recorded_as_its_own(shop, server):
    keeper = shop.subscribe()
    for name in ("first", "second"):
        shop.app.publish("new", name, id="twice", dedupe_for=0.001)
        shop.app.publish("nobody.cares", "probe", id=name)
        await_states(shop, {name: "waiting"})
    stop(keeper)
    shop.write('for name in "ab":\n    app.on("new", name=name)(lambda event: None)')
    shop.subscribe()
    both = ["succeeded"] * 2
    wait_for(lambda: states(shop) == {"first": both, "second": both, "probe": ["waiting"]})


def test_a_publish_that_was_confirmed_only_at_a_later_try_isnt_resent(shop, server):
    shop.subscribe()
    first = shop.app.publish("e", "once")
    time.sleep(1.1)
    shop.app.publish("e", "once", id=first)
    await_states(shop, {first: "succeeded"})
    server.client.flushdb()
    await_restores(shop)
    await_states(shop, {shop.app.publish("e", "last"): "succeeded"})
    assert shop.records() == ["once", "last"]


def test_no_tick_fires_during_a_restore_beside_the_one_that_comes_back(new_project, server):
    project = new_project(server.url)
    project.app.every(1, name="tick")(print)
    project.app.declare()
    reconciler = Reconciler(project.app.settings)

    def sweep_for_a_tick():
        reconciler.run_once()
        time.sleep(1.1)
        reconciler.run_once()

    with recorder_in_this_process(project) as recorder:
        sweep_for_a_tick()
        while recorder.step() == 0:
            pass
        project.client.flushall()
        while not project.operator.names():
            recorder.step()
        sweep_for_a_tick()
        while recorder.step() == 0:
            pass
    assert project.handler("tick").waiting == 1
