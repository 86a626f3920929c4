"""A large event for many handlers."""

import pytest

from dispatcher import (
    Event,
    Reject,
)

from ...support.leftovers import bytes_stored, leftovers
from .helpers import LARGE


@pytest.mark.parametrize("end", ["run", "cancel", "delayed", "purge", "expire", "dead", "retried"])
def test_a_large_event_is_stored_once_for_20_handlers_and_wholly_freed(project, end):
    app, whole, failing = project.app, [], end in ("dead", "retried")

    def job(event: Event):
        if failing:
            raise Reject
        whole.append(event.data == LARGE and event.headers == {"a": "b"})

    names = [f"h{number}" for number in range(20)]
    for number, name in enumerate(names):
        app.on("job", name=name, ordered=bool(number % 2))(job)
    app.declare()
    timing = {"expire": {"expires_in": 0.001}, "delayed": {"delay": 3600}}.get(end, {})
    app.publish("job", LARGE, id="e", key="k", headers={"a": "b"}, track=True, **timing)
    assert 500_000 < bytes_stored(project) < 800_000
    if end in ("cancel", "delayed"):
        assert app.cancel("e")
    for name in names if end == "purge" else ():
        assert sum(project.operator.purge(f"shop.{name}", 10)) == 1
    app.drain()
    if failing:
        assert bytes_stored(project) < 900_000
        letters, failing = [letter for name in names for letter in project.dead(name)], False
        assert [letter.data == LARGE for letter in letters] == [True] * 20
        act = project.operator.delete_dead if end == "dead" else project.operator.retry_dead
        assert sum(act(letters)) == 20
        app.drain()
    assert whole == [True] * (20 if end in ("run", "retried") else 0)
    assert not leftovers(project) and bytes_stored(project) < 200_000


@pytest.mark.parametrize("way", ["unrouted", "emit", "many", "debounce", "reschedule"])
def test_a_large_event_is_stored_once_however_it_arrives(project, way):
    app, whole = project.app, []
    if way == "unrouted":
        app.publish("job", LARGE)
    for number in range(20):
        app.on("job", name=f"h{number}")(lambda event: whole.append(event.data == LARGE))
    app.on("source", name="source")(lambda event: event.emit("job", LARGE, id="e", delay=3600))
    app.declare()
    if way == "emit":
        app.publish("source"), app.drain()
    elif way == "many":
        app.publish_many("job", [LARGE], tenant="acme")
    elif way == "debounce":
        for id in ("old", "e"):
            app.publish("job", LARGE, id=id, key="k", debounce=3600)
    elif way == "reschedule":
        app.reschedule(app.publish("job", LARGE, id="e", track=True), delay=3600)
        app.drain()
    assert bytes_stored(project) < 900_000
    assert way in ("unrouted", "many") or app.reschedule("e", delay=0)
    app.drain()
    assert whole == [True] * 20 and not leftovers(project)
