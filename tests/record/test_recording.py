"""The recorder, with real subscribers."""

import fcntl
import json
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, suppress
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
from dispatcher_monitor.health.conditions import AlertSettings, current

from dispatcher.record.database import Database
from dispatcher.record.record import NoRecord, Record

from ..support.journal import recorder_in_this_process
from ..support.project import clean_environment
from ..support.waiting import wait_for
from .waiting import await_states, marks

SHOP = """
    @app.on("order.paid", attempts=2, backoff=0.01)
    def ship(event):
        record(event.id)
        if event.data == "bad" or event.data == "flaky" and event.attempt == 1:
            raise OSError("no route")
        event.emit("order.shipped", event.data)

    @app.on("order.shipped")
    def mail(event):
        pass
"""
PLAIN = """
    @app.on("e")
    def work(event):
        record(event.id)
"""


def record_file(project):
    (file,) = project.folder.rglob("*.sqlite")
    return file


def recorders_of(keeper):
    found = []
    for child in psutil.Process(keeper.pid).children():
        with suppress(psutil.Error):
            found += [child] if "dispatcher.record" in child.cmdline() else []
    return found


def check(project):
    return " ".join(each.message for each in current(project.operator, AlertSettings()))


def test_every_attempt_and_what_it_caused_is_recorded(recorded):
    recorded.configure(release="v7")
    recorded.write(SHOP)
    recorded.app.publish("order.paid", "early", id="early")  # before any record or handler
    recorded.subscribe()
    recorded.app.publish("order.paid", "flaky", id="flaky", key="k", headers={"h": "1"})
    recorded.app.publish("order.paid", "bad", id="bad")
    recorded.app.publish("order.paid", id="later", delay=600)
    recorded.app.publish("order.paid", id="never", delay=600)
    recorded.app.cancel("never")
    recorded.app.publish("nobody.cares", id="stray")
    states = {"early": "succeeded", "flaky": "succeeded", "bad": "dead", "later": "delayed"}
    await_states(recorded, states | {"never": "cancelled", "stray": "waiting"})
    wait_for(lambda: recorded.app.events(caused_by="flaky", state="succeeded"))

    paid, shipped = json.loads(recorded.run("trace", "flaky", "--json").stdout)
    assert (shipped["topic"], shipped["caused_by"]) == ("order.shipped", "flaky")
    assert (paid["key"], paid["headers"], paid["data"]) == ("k", {"h": "1"}, "flaky")
    failed, succeeded = paid["deliveries"][0]["attempts"]
    assert (failed["number"], failed["error"]) == (1, "OSError: no route")
    assert "handlers.py" in failed["traceback"]
    assert (succeeded["number"], succeeded["outcome"]) == (2, "succeeded")
    for attempt in (failed, succeeded, *shipped["deliveries"][0]["attempts"]):
        assert attempt["release"] == "v7"
        assert attempt["pid"]
        assert abs(attempt["started_at"] - paid["published_at"]) < 20
    wait_for(lambda: not recorded.operator.journal().unread_bytes, what="the journal is trimmed")


def test_running_is_shown_and_a_successor_carries_on(recorded):
    recorded.write("@app.on('e')\ndef work(event):\n    until_released()")
    first = recorded.subscribe("--grace", "0")
    recorded.app.publish("e", id="a")
    await_states(recorded, {"a": "running"})
    assert [event.id for event in recorded.app.events(state="running")] == ["a"]
    recorded.subscribe()
    first.kill()
    recorded.release()
    await_states(recorded, {"a": "succeeded"})
    assert marks(recorded) == ["start"]


def test_drain_records_privately_but_not_under_test(project):
    project.write(PLAIN)
    project.app.publish("e", id="a")

    @project.app.on("e")
    def work(event):
        pass

    assert project.app.drain().succeeded == 1
    assert not (project.folder / ".dispatcher").exists()

    project.app.publish("e", id="b")
    program = [sys.executable, "-c", "import handlers; handlers.app.drain()"]
    subprocess.run(program, cwd=project.folder, env=clean_environment(), check=True)
    project.app.publish("e", id="c")
    project.run("drain")
    assert {each.id: each.deliveries[0].state for each in project.app.events()} == {
        "b": "succeeded",
        "c": "succeeded",
    }
    assert stat.S_IMODE(record_file(project).stat().st_mode) == 0o600
    assert (project.folder / ".dispatcher/.gitignore").exists()


def test_a_locked_record_delays_nothing_fills_nothing_and_shows_its_gap(new_project, own_redis):
    project = new_project(own_redis("--maxmemory", "8mb").url)
    project.write(PLAIN)
    project.subscribe()
    project.app.publish("e", id="ends-unseen", delay=600)
    await_states(project, {"ends-unseen": "delayed"})
    with closing(sqlite3.connect(record_file(project), isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        project.app.cancel("ends-unseen")
        project.app.publish("e", id="begins-unseen", delay=600)
        for count in range(200, 2001, 200):  # more than Redis has room for
            project.app.publish_many("e", ["x" * 5000] * 200)
            project.await_records(count)
        assert project.operator.journal().unread_bytes < 2**21
        wait_for(lambda: "database is locked" in check(project))
        for _ in range(20):  # through its next try
            assert "database is locked" in check(project)
            time.sleep(0.1)
    await_states(project, {"ends-unseen": "unknown", "begins-unseen": "delayed"})
    wait_for(lambda: "locked" not in check(project))
    assert "has a gap" in check(project)
    assert "has a gap" in project.run("events").stderr
    assert "has a gap" in project.log()


def test_a_damaged_record_is_set_aside_and_a_killed_recorder_replaced(project):
    project.write(PLAIN)
    project.app.publish("e", id="later", delay=600)
    project.run("drain")
    record_file(project).write_bytes(b"not a database" * 1000)
    for leftover in project.folder.rglob("*.sqlite-*"):
        leftover.unlink()
    keeper = project.subscribe()
    wait_for(lambda: "was damaged" in check(project))
    await_states(project, {"later": "delayed"})
    (recorder,) = recorders_of(keeper)
    recorder.send_signal(signal.SIGKILL)
    project.app.publish("e", id="b")
    await_states(project, {"b": "succeeded"})
    (recorder,) = recorders_of(keeper)
    keeper.kill()
    with record_file(project).with_suffix(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the recorder ends with its keeper


@pytest.mark.parametrize("broken", ["url", "folder"])
def test_a_record_that_cant_be_reached_is_reported_and_delivery_goes_on(project, broken):
    if broken == "url":
        project.configure(record={"url": "postgresql://me:hunter2@127.0.0.1:1/shop"})
    else:
        project.configure(data_dir="handlers.py/data")
    project.write(PLAIN)
    project.subscribe()
    project.app.publish("e")
    project.await_records(1)
    wait_for(lambda: "The record at" in check(project))
    assert "hunter2" not in check(project) + project.log()
    project.run("drain")


def test_two_hosts_record_and_a_third_says_where(project):
    project.write(PLAIN)
    hosts = [project.new_app(data_dir=project.folder / f"host-{number}") for number in range(3)]
    for count, host in enumerate(hosts[:2], 1):
        project.subscribe(env={"DISPATCHER_DATA_DIR": str(host.settings.data_dir)})
        wait_for(lambda: len(project.operator.journal().recorders) == count)  # noqa: B023
    project.subscribe(env={"DISPATCHER_DATA_DIR": str(hosts[2].settings.data_dir)})
    wait_for(lambda: list(hosts[2].settings.data_dir.rglob("*.sqlite")))
    project.app.publish("e", id="a")
    for host in hosts[:2]:
        await_states(SimpleNamespace(app=host), {"a": "succeeded"})
    assert len(project.operator.journal().recorders) == 2
    with pytest.raises(NoRecord, match=r"host-[01].*PostgreSQL"):
        Record(hosts[2].settings)


def test_turning_it_off_leaves_no_journal(project):
    project.write(PLAIN)
    project.run("drain")
    project.app.publish("e")
    assert project.operator.journal().unread_bytes
    project.subscribe(env={"DISPATCHER_RECORD_ENABLED": "false"})
    wait_for(lambda: not project.operator.journal().is_on)
    project.app.publish("e")
    assert not project.operator.journal().unread_bytes


def test_omitted_data_leaves_the_files(new_project, redis_server):
    project = new_project(redis_server.url, record={"omit_data": ["user.#"]})
    project.write("@app.on('user.#')\ndef greet(event):\n    until_released()")
    project.subscribe()
    project.app.publish("user.joined", "a secret", id="joined")
    await_states(project, {"joined": "running"})

    def is_on_disk():
        return any(b"a secret" in file.read_bytes() for file in project.folder.rglob("*.sqlite*"))

    assert is_on_disk()
    project.release()
    wait_for(lambda: not is_on_disk())


def test_the_next_recorder_erases_omitted_data_that_the_last_left(new_project, redis_server):
    project = new_project(redis_server.url, record={"omit_data": ["user.#"]})
    project.app.on("user.#", name="greet")(lambda event: None)
    project.app.declare()

    def is_on_disk():
        return any(b"a secret" in file.read_bytes() for file in project.folder.rglob("*.sqlite*"))

    def catch_up(recorder):
        while recorder.step() == 0:
            pass

    with recorder_in_this_process(project) as first:
        project.app.publish("user.joined", "a secret", id="joined", track=True)
        catch_up(first)
        assert project.app.cancel("joined")
        with patch.object(Database, "erase_remnants"):  # as if it died just before
            catch_up(first)
        assert project.app.events()[0].data_omitted and is_on_disk()
        with recorder_in_this_process(project) as second:
            catch_up(second)
            assert not is_on_disk()


def test_no_read_has_a_success_without_what_it_emitted(project, cleanup):
    def catch_up():
        while recorder.step() == 0:
            parents = project.app.events(topic="parent", state="succeeded", limit=9999)
            assert len(project.app.events(topic="child", limit=9999)) == len(parents)
        return len(project.app.events(topic="child", limit=9999))

    project.app.on("parent", name="parent")(lambda event: event.emit("child", "x" * 3000))
    project.app.declare()
    recorder = cleanup.enter_context(recorder_in_this_process(project))
    project.app.publish_many("parent", range(1500))
    assert catch_up() == 0
    project.app.drain(60)
    assert catch_up() == 1500
