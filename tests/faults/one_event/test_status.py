"""A tracked event's status."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher import (
    InvalidEvent,
    NotTracked,
)

from ...support.leftovers import leftovers, status_lifetimes
from ...support.waiting import wait_for
from .helpers import LARGE, collect, data, delivery


def test_an_untracked_event_has_no_status_and_a_tracked_ones_expires_after_its_end(project):
    app, _ = project.app, collect(project, "job")
    plain = app.publish("job")
    with pytest.raises(NotTracked):
        app.status(plain)
    assert not app.cancel(plain) and not app.abort(plain) and not app.reschedule(plain, delay=5)
    assert status_lifetimes(project) == []
    app.publish("job", track=True)
    assert status_lifetimes(project) == [-1]
    app.drain()
    assert status_lifetimes(project) == [pytest.approx(86400, abs=100)]


def test_a_status_follows_an_event_from_unrouted_to_its_handlers(project):
    app = project.app
    app.publish("job", 1, id="now", track=True)
    app.publish("job", 2, id="later", track=True, delay=3600)
    assert list(app.status("now").deliveries) == ["unrouted"]
    ran = collect(project, "job")
    app.drain()
    assert {name: each.state for name, each in app.status("now").deliveries.items()} == {
        "shop.job": "succeeded"
    }
    assert app.status("later").state == "delayed" and app.reschedule("later", delay=0)
    wait_for(lambda: app.drain() and app.status("later").ended)
    assert data(ran) == [1, 2] and list(app.status("later").deliveries) == ["shop.job"]


def test_a_delayed_event_whose_time_has_come_is_waiting(project):
    app, _ = project.app, collect(project, "job")
    app.publish("job", id="e", track=True, delay=0.05)
    wait_for(lambda: project.handler("job").waiting == 1)
    assert app.status("e").state == "waiting"


def test_a_dead_letter_that_is_retried_is_followed_again(project):
    app, healthy = project.app, []
    app.on("job", name="job", attempts=1)(lambda event: healthy[0])
    app.publish("job", id="e", track=True)
    app.drain()
    assert (delivery(project, "e").state, delivery(project, "e").attempt) == ("dead", 1)
    assert not app.cancel("e") and not app.abort("e") and not app.reschedule("e", delay=0)
    assert sum(project.operator.retry_dead(project.dead("job"))) == 1
    assert app.status("e").state == "waiting" and status_lifetimes(project) == [-1]
    healthy.append("done")
    app.drain()
    ended = delivery(project, "e")
    assert (ended.state, ended.result, ended.error) == ("succeeded", "done", None)


def test_what_is_purged_or_debounced_away_is_cancelled(project):
    app, ran = project.app, collect(project, "job")
    app.publish("job", id="old", key="k", debounce=3600, track=True)
    app.publish("job", id="new", key="k", debounce=3600, track=True)
    app.publish("job", id="listed", track=True)
    states = lambda: [app.status(each).state for each in ("old", "new", "listed")]  # noqa: E731
    assert states() == ["cancelled", "delayed", "waiting"]
    assert sum(project.operator.purge("shop.job", 10)) == 2
    assert states() == ["cancelled"] * 3 and not ran and not leftovers(project)


def test_results_of_every_shape_come_back_exactly(project):
    app = project.app
    app.on("job", name="job")(lambda event: event.data)
    values = [[], {}, 0, False, "", 2**63 - 1, 0.1 + 0.2, {"a\n": [None, "\0é/😀"]}, LARGE]
    ids = [app.publish("job", value, track=True) for value in values]
    app.drain()
    assert [repr(delivery(project, each).result) for each in ids] == list(map(repr, values))


def test_one_id_on_two_topics_needs_the_topic(project):
    app, first, second = project.app, collect(project, "a"), collect(project, "b")
    odd = 'a "b"\\ é/1'
    app.publish("a", 1, id=odd, track=True), app.publish("b", 2, id=odd, track=True)
    for call in (app.status, app.cancel, app.abort, lambda id: app.reschedule(id, delay=1)):
        with pytest.raises(InvalidEvent, match="topic="):
            call(odd)
    assert app.cancel(odd, "a")
    app.drain()
    assert (data(first), data(second)) == ([], [2])
    assert [app.status(odd, topic).state for topic in "ab"] == ["cancelled", "succeeded"]


@pytest.mark.parametrize("handlers", [["a"], ["a", "b"]])
def test_an_ids_earlier_use_leaves_the_status_of_its_latest_alone(project, handlers):
    app, seen = project.app, [collect(project, "e", name) for name in handlers]
    app.publish("e", "earlier", id="cart", dedupe_for=0.001, track=True)
    time.sleep(0.01)
    app.publish("e", "latest", id="cart", delay=3600, track=True)
    app.drain()
    assert [len(each) for each in seen] == [1] * len(handlers)
    assert app.status("cart").state == "delayed"


def test_an_id_that_unique_skipped_has_the_status_of_its_next_use(project):
    app, seen = project.app, collect(project, "e")
    app.publish("e", "first", key="k", unique=True)
    app.publish("e", "skipped", id="cart", dedupe_for=0.001, key="k", unique=True, track=True)
    assert app.status("cart").state == "cancelled"
    app.drain()
    app.publish("e", "next", id="cart", track=True)
    app.drain()
    assert data(seen) == ["first", "next"] and delivery(project, "cart").state == "succeeded"


def test_a_wait_doesnt_poll_and_outlasts_its_subscription(new_project, own_redis):
    project = new_project(own_redis().url)
    app, client = project.app, project.client
    app.publish("job", id="e", track=True)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(app.status, "e", wait=60)
        wait_for(lambda: client.client_list("pubsub"))
        time.sleep(0.2)
        client.config_resetstat()
        time.sleep(1)
        assert client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"] <= 2
        client.client_kill_filter(_type="pubsub")
        assert app.cancel("e")
        assert waiting.result(20).state == "cancelled"
