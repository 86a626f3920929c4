"""Handlers that are slow within their timeout, and handlers that overrun it."""

import os
import time
from collections import Counter

import psutil
import pytest

from ..support.waiting import wait_for


@pytest.mark.parametrize("work", ["ctypes.PyDLL(None).sleep(10)", "time.sleep(10)"])
def test_a_handler_that_outlasts_three_leases_runs_once(new_project, redis_server, work):
    project = new_project(redis_server.url, lease=3)
    project.write(f"""
        import ctypes

        @app.on("e")
        def handle(event):
            record("started")
            {work}  # PyDLL keeps the GIL
            record("finished")
    """)
    keepers = project.subscribe(), project.subscribe()
    project.app.publish("e")
    project.await_records(1)
    (stack,) = project.operator.stacks([project.subscriber(keeper).id for keeper in keepers])
    assert stack.handler == "shop.handle" and "in handle" in stack.stack
    project.await_idle()
    assert project.records() == ["started", "finished"]


OVERRUNS = {
    "sleep": ("def", "time.sleep(1000)"),
    "socket read": ("def", "ends = socket.socketpair(); ends[0].recv(1)"),
    "C loop": ("def", "sum(range(10**13))"),
    "Python loop": ("def", "while True: time.sleep(0.01)"),
    "swallowing": ("def", "while True: swallow()"),
    "child process": ("def", "subprocess.run(['sleep', '1000'])"),
    "await": ("async def", "await asyncio.sleep(1000)"),
    "blocked loop": ("async def", "time.sleep(1000)"),
    "async swallowing": ("async def", "while True: await aswallow()"),
}


@pytest.mark.parametrize("kind", OVERRUNS)
def test_an_overrun_is_stopped_and_costs_its_neighbours_nothing(project, kind):
    keyword, work = OVERRUNS[kind]
    project.write(f"""
        import contextlib, fcntl, socket, subprocess

        def swallow():
            with contextlib.suppress(BaseException):
                while True:
                    time.sleep(0.01)

        async def aswallow():
            with contextlib.suppress(BaseException):
                await asyncio.sleep(1000)

        @app.on("overrun", timeout=0.5, attempts=2, backoff=0)
        {keyword} overrunning(event):
            with open(HERE / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises on an overlap
                record(["overrun", event.attempt, os.getpid()])
                {work}

        @app.on("neighbour", attempts=1)
        {keyword} neighbour(event):
            record(["neighbour", event.attempt, None])
            {"await asyncio.sleep(3)" if "async" in keyword else "time.sleep(3)"}
    """)
    project.subscribe()
    project.app.publish("neighbour")
    project.await_records(1)
    project.app.publish("overrun")
    (letter,) = wait_for(lambda: project.dead("overrunning"), 60)
    project.await_idle()
    assert (letter.error, letter.attempts) == ("Timeout: still running after 0.5 s", 2)
    assert "in overrunning" in letter.traceback
    neighbour = project.handler("neighbour").totals
    assert (neighbour["succeeded"], neighbour["failed"]) == (1, 0)
    if kind not in ("C loop", "blocked loop"):
        runs = Counter(name for name, _, _ in project.records())
        assert runs == {"neighbour": 1, "overrun": 2}
    runners = {pid for _, _, pid in project.records()}
    if kind == "child process":
        wait_for(lambda: not any(runs_in(process, runners) for process in psutil.process_iter()))


def runs_in(process, sessions):
    try:
        return (
            process.name() == "sleep"
            and process.status() != "zombie"
            and os.getsid(process.pid) in sessions
        )
    except (psutil.Error, OSError):
        return False


def test_a_neighbour_made_late_by_a_gil_hog_spends_no_attempt(project):
    project.write("""
        import ctypes

        @app.on("e", timeout=1, attempts=1)
        def victim(event):
            time.sleep(0.5)

        @app.on("e", attempts=1)
        def hog(event):
            if first_time("hog"):
                time.sleep(0.1)
                ctypes.PyDLL(None).sleep(5)
    """)
    project.subscribe()
    project.app.publish("e")
    project.await_idle()
    for name in ("victim", "hog"):
        totals = project.handler(name).totals
        assert (totals["succeeded"], totals["failed"]) == (1, 0)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_quick_events_behind_a_slow_one_dont_wait_for_it(project, concurrency):
    project.write("""
        @app.on("e")
        def handle(event):
            if event.data == 3000:
                until_released()
    """)
    project.app.publish_many("e", range(6000))
    project.subscribe("--concurrency", concurrency)
    if concurrency == 1:
        wait_for(
            lambda: (
                (project.handler("handle").running, project.handler("handle").waiting) == (1, 2999)
            )
        )
        project.subscribe("--concurrency", 1)
    wait_for(lambda: project.handler("handle").totals["succeeded"] == 5999)
    project.release()
    project.await_idle()
    assert project.handler("handle").totals["succeeded"] == 6000


def test_slow_events_spread_over_subscribers(project):
    project.write("""
        @app.on("e")
        def handle(event):
            record(os.getpid())
            until_released()
    """)
    for _ in range(2):
        project.subscribe("--concurrency", 3)
    project.app.publish_many("e", range(20))
    project.await_records(6)
    time.sleep(0.3)
    assert sorted(Counter(project.records()).values()) == [3, 3]
    assert project.handler("handle").running == 6


def test_an_overrun_that_ends_by_itself_leaves_a_long_neighbour_running(project):
    project.write("""
        @app.on("e", timeout=0.2, attempts=1)
        def short(event):
            time.sleep(2)

        @app.on("e")
        def long(event):
            record("started")
            time.sleep(5)
    """)
    project.subscribe("--grace", 2)
    project.app.publish("e")
    project.await_idle()
    assert "is replaced" in project.log()
    assert (project.records(), len(project.dead("short"))) == (["started"], 1)


@pytest.mark.parametrize(
    "hang", ["def hang(e): time.sleep(999)", "async def hang(e): await asyncio.sleep(999)"]
)
def test_600_timeouts_at_once_are_all_enforced(project, hang):
    project.write(f"@app.on('e', timeout=2, attempts=1)\n{hang}")
    project.subscribe("--concurrency", 600)
    project.app.publish_many("e", range(600))
    wait_for(lambda: project.handler("hang").dead == 600, 45)
