"""`on_dead` and `retry_on`."""

import asyncio
import time

import pytest

from dispatcher import (
    Retry,
)

from ...support.waiting import wait_for
from .helpers import LARGE, collect, data, delivery


def test_on_dead_reports_each_cause_once_with_the_key_tenant_headers_and_data(project):
    project.write("""
        from dataclasses import dataclass

        @dataclass
        class Job:
            fate: str
            padding: str

        @app.on("job", attempts=2, backoff=0.01, timeout=1, on_dead="failed")
        def job(event: Event[Job]):
            if event.data.fate == "crash":
                os._exit(3)
            while event.data.fate == "timeout":
                time.sleep(0.01)
            raise (Reject if event.data.fate == "reject" else OSError)('no "é"\\n\\udc80/')

        @app.on("job")
        def bystander(event):
            pass

        @app.on("failed")
        def failed(event):
            record([event.data, event.key, event.tenant, event.headers])
    """)
    project.subscribe()
    headers = {'a"},': '\\",\n0,{"', "é": "}]", "z": "\\"}
    expected = {
        "raise": ("OSError", 2),
        "reject": ("Reject", 1),
        "timeout": ("Timeout", 2),
        7: ("fate", 1),
        "crash": ("Crashed", None),
    }
    for count, (fate, (error, attempts)) in enumerate(expected.items(), 1):
        sent = {"fate": fate, "padding": LARGE if count % 2 else "]"}
        id = project.app.publish("job", sent, key='k",\n', tenant='t"é', headers=headers)
        report, *kept = project.await_records(count, 60)[-1]
        assert kept == ['k",\n', 't"é', headers]
        assert error in report.pop("error")
        made = report.pop("attempts")
        assert made == attempts or (attempts is None and made >= 1)
        assert report == {"id": id, "topic": "job", "data": sent, "handler": "shop.job"}
    project.await_idle()
    assert len(project.records()) == len(project.dead("job")) == 5


def test_on_dead_cant_loop_even_when_its_dead_letter_is_retried(project):
    app = project.app
    for name in "ab":
        app.on("#", name=name, attempts=1, on_dead=f"failed.{name}")(lambda event: 1 / 0)
    app.publish("job")
    assert app.drain(10).dead == 6
    reports = [each for each in project.dead("a") if each.topic != "job"]
    assert sum(project.operator.retry_dead(reports)) == 2
    assert app.drain(10).dead == 2


def test_on_dead_cant_loop_through_an_emit(project):
    app = project.app
    app.on("work.#", name="job", attempts=1, on_dead="failed")(lambda event: 1 / 0)
    app.on("failed", name="alert")(lambda event: event.emit("work.alert"))
    app.publish("work.first")
    assert app.drain(2).dead <= 2


def test_on_dead_names_only_the_bad_event_of_a_batch_and_nothing_cancelled_or_expired(project):
    app = project.app
    app.on("job", name="job", batch_size=10, attempts=1, on_dead="failed")(
        lambda events: [1 / event.data for event in events]
    )
    reports = collect(project, "failed")
    app.cancel(app.publish("job", 0, track=True))
    app.publish("job", 0, expires_in=0.001)
    group = app.publish_many("job", range(-3, 4))
    time.sleep(0.01)
    assert app.drain().dead == 1
    assert [report["id"] for report in data(reports)] == [f"{group.id}-3"]


@pytest.mark.parametrize("batch_size", [None, 10])
def test_retry_on_retries_only_those_exceptions_and_retry_and_timeouts(project, batch_size):
    app = project.app
    errors = {"listed": OSError, "subclass": ConnectionError, "other": KeyError, "asked": Retry}

    @app.on("job", retry_on=OSError, attempts=2, backoff=0.001, timeout=0.3, batch_size=batch_size)
    async def job(given):
        for event in given if batch_size else [given]:
            if event.data == "slow":
                await asyncio.sleep(60)
            if event.data != "fine":
                raise errors[event.data]()

    names = ["other", "fine", "listed", "subclass", "slow", "asked"]
    for name in names:
        app.publish("job", name, id=name, track=True)
    wait_for(lambda: app.drain() and all(app.status(name).ended for name in names))
    ended = [(delivery(project, name).state, delivery(project, name).attempt) for name in names]
    assert ended == [("dead", 1), ("succeeded", 1), *[("dead", 2)] * 4]
