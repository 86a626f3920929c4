"""One attempt leaves nothing behind for the next, however it ends."""

import _thread
import asyncio
import contextvars
import os
import pty
import subprocess
import time
import weakref
from contextlib import suppress

import pydantic
import pytest

from dispatcher import Event, Retry, Unavailable

from .support.project import COMMAND, clean_environment


def test_context_variables_dont_pass_from_one_event_to_the_next(project):
    app, user, seen = project.new_app(concurrency=1), contextvars.ContextVar("user"), []

    @app.on("e")
    def plain(event):
        seen.append(user.get(None))
        user.set(event.data)

    @app.on("e")
    async def awaiting(event):
        plain(event)

    app.publish_many("e", ["alice", "bob", "carol"])
    app.drain(20)
    assert seen == [None] * 6


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("how", ["at once", "and waits", "weakly"])
def test_a_deadline_that_a_handler_forgot_doesnt_cancel_the_next_event(project, ordered, how):
    app = project.new_app(concurrency=1)

    @app.on("e", attempts=1, ordered=ordered)
    async def handle(event):
        if event.data == "forgets":
            task = asyncio.current_task()
            held = weakref.WeakSet([task]) if how == "weakly" else [task]
            asyncio.get_running_loop().call_later(0.2, lambda: [each.cancel() for each in held])
        if how == "and waits" or event.data == "next":
            await asyncio.sleep(0.4 if event.data == "next" else 0.001)

    app.publish_many("e", ["forgets", "next"] * 2, key=lambda _: "k")
    assert app.drain(20).succeeded == 4


def test_handlers_that_leave_nothing_behind_share_a_task(project):
    app, tasks = project.new_app(concurrency=1), set()

    @app.on("e")
    async def handle(event):
        tasks.add(asyncio.current_task().get_name())
        async with asyncio.timeout(5):
            await asyncio.sleep(event.data)

    app.publish_many("e", [0, 0.001] * 5)
    assert app.drain(20).succeeded == 10 and len(tasks) == 1


class Busy(Retry):
    def __init__(self):
        pass


class Undescribable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize("error", [Busy, Undescribable])
def test_an_odd_exception_is_an_ordinary_failure(project, error):
    @project.app.on("e", attempts=2, backoff=0)
    def handle(event):
        raise error

    project.app.publish("e")
    assert project.app.drain(10).dead == 1
    assert error.__name__ in project.dead("handle")[0].error


def test_emits_are_limited_in_bytes(project):
    @project.app.on("e", attempts=1)
    def handle(event):
        for _ in range(20):
            event.emit("large", "x" * 1_000_000)

    project.app.publish("e")
    project.app.drain(10)
    assert "16 MiB. Use app.publish_many" in project.dead("handle")[0].error


def test_a_burst_of_requests_is_answered(project):
    project.write("app.on('e', name='echo')(lambda event: event.data)")
    project.subscribe()

    async def main():
        return await asyncio.gather(*(project.app.arequest("e", n, timeout=30) for n in range(400)))

    assert asyncio.run(main()) == list(range(400))


def test_a_burst_of_calls_may_take_longer_than_one_deadline(new_project, proxy):
    app = new_project(proxy.url, deadline=3).app
    event_id = app.publish("e", track=True)
    proxy.reply_delay = 0.1

    async def main():
        return await asyncio.gather(*(app.astatus(event_id) for _ in range(320)))

    assert {each.state for each in asyncio.run(main())} == {"waiting"}


def test_a_burst_of_calls_to_a_frozen_redis_fails_without_a_thread_for_each(new_project, own_redis):
    server = own_redis()
    app, before, most = new_project(server.url).app, _thread._count(), 0
    server.freeze()

    async def ask():
        nonlocal most
        with pytest.raises(Unavailable):
            await app.astatus("any")
        most = max(most, _thread._count() - before)

    async def main():
        await asyncio.gather(*(ask() for _ in range(2000)))

    asyncio.run(main())
    assert most < 50


def test_a_cancelled_adrain_starts_nothing_more(project):
    seen = []
    project.app.on("e", name="handle")(seen.append)

    async def main():
        draining = asyncio.create_task(project.app.adrain(60, wait=True))
        while not project.operator.status([]).subscribers:
            await asyncio.sleep(0.02)
        draining.cancel()
        ends_at = time.monotonic() + 20
        while project.operator.status([]).subscribers and time.monotonic() < ends_at:
            await asyncio.sleep(0.02)

    asyncio.run(main())
    project.app.publish("e")
    assert (project.operator.status().subscribers, project.handler("handle").waiting) == ([], 1)


def test_drain_shows_its_progress_on_a_terminal(project):
    project.write("app.on('e', name='handle')(lambda event: time.sleep(0.1))")
    project.app.publish_many("e", range(100))
    ours, theirs = pty.openpty()
    environment, shown = clean_environment(TERM="xterm", CI=""), b""
    with subprocess.Popen([*COMMAND, "drain"], cwd=project.folder, env=environment, stdout=theirs):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"Draining" in shown and b"100 succeeded" in shown


def test_an_event_whose_validator_breaks_fails_alone_in_its_batch(project):
    class Model(pydantic.BaseModel):
        number: int

        def model_post_init(self, context):
            if self.number == 1:
                raise OSError("the validator's database is down")

    seen = []

    @project.app.on("e", batch_size=4, attempts=1)
    def handle(events: list[Event[Model]]):
        seen.extend(event.data.number for event in events)

    project.app.publish_many("e", [{"number": number} for number in range(4)])
    project.app.drain(10)
    assert (seen, [letter.data for letter in project.dead("handle")]) == (
        [0, 2, 3],
        [{"number": 1}],
    )


@pytest.mark.parametrize("ordered", [False, True])
def test_a_retry_with_no_wait_goes_behind_what_is_waiting(project, ordered):
    runs = []

    @project.app.on("e", attempts=2, backoff=0, max_running=1, ordered=ordered)
    def flaky(event):
        runs.append(event.data)
        if (event.data, event.attempt) == ("a1", 1):
            raise OSError

    for name in ("a1", "b1", "a2"):
        project.app.publish("e", name, key=name[0])
    project.app.drain(20)
    assert runs == (["a1", "b1", "a1", "a2"] if ordered else ["a1", "b1", "a2", "a1"])
