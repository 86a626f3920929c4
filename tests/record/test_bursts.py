"""A burst is saved as it is, and becomes rows later."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dispatcher import DispatcherError, Unavailable
from dispatcher.record import bursts
from dispatcher.record import record as record_module
from dispatcher.record.database import Database, read_fact
from dispatcher.record.record import Record
from dispatcher.record.recorder import Recorder
from dispatcher.record.resetting import reset

from ..support.journal import recorder_in_this_process

COUNT, PADDING = 4000, "x" * 1000


@pytest.fixture
def project(new_project, server, record_table):
    project = new_project(server.url, record=record_table)
    project.app.on("e", name="work", ordered=True)(print)
    project.app.declare()
    return project


def pending_bytes(project):
    with closing(Database(project.app.settings)) as database, database.transaction() as connection:
        return read_fact(connection, "progress")["pending_bytes"]


def count_of_rows(project, **filters):
    with Record(project.app.settings) as record:
        return record.count(**filters)


def save_a_burst(project, recorder):
    project.app.publish_many("e", ([n, PADDING] for n in range(COUNT)), key=lambda _: "k")
    recorder.step()
    assert pending_bytes(project) and count_of_rows(project) < COUNT


def catch_up(recorder):
    while recorder.step() == 0:
        pass


def test_what_is_saved_is_restored_in_order_though_it_had_no_rows(project, server):
    with recorder_in_this_process(project) as recorder:
        save_a_burst(project, recorder)
        project.app.producer._recent._kept.clear()  # so that nothing is resent
        project.client.flushall()
        catch_up(recorder)
    project.app.handlers.clear()
    ran = []
    project.app.on("e", name="work", ordered=True)(lambda event: ran.append(event.data[0]))
    project.app.drain(60)
    assert ran == list(range(COUNT))


def test_the_next_recorder_makes_the_rows_and_later_changes_follow_them(project):
    with recorder_in_this_process(project) as recorder:
        save_a_burst(project, recorder)
        recorder.step()
        assert project.operator.journal().unread_bytes
        recorder.step(leaving=True)
    assert pending_bytes(project)
    assert sum(project.operator.purge("shop.work", 10)) == 10
    catch_up(recorder := Recorder(project.app.settings))
    recorder._close_database()
    assert (count_of_rows(project), count_of_rows(project, state="cancelled")) == (COUNT, 10)
    assert not pending_bytes(project) and not project.operator.journal().unread_bytes


def test_forget_waits_for_the_rows_and_questions_say_that_some_are_missing(project, monkeypatch):
    monkeypatch.setattr(record_module, "ROWS_COME_WITHIN_SECONDS", 0.2)
    with recorder_in_this_process(project) as recorder, Record(project.app.settings) as record:
        save_a_burst(project, recorder)
        with pytest.raises(DispatcherError, match="can't be searched yet"):
            record.forget(key="k")
        assert "can't be searched yet" in " ".join(project.run("events").stderr.split())
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            forgetting = pool.submit(lambda: (record.forget(key="k"), record.count(key="k"))[1])
            catch_up(recorder)
        assert forgetting.result() == COUNT


def test_a_steady_flow_doesnt_keep_it_behind(project):
    with recorder_in_this_process(project) as recorder:
        save_a_burst(project, recorder)
        for _ in range(8):
            project.app.publish("e")
            recorder.step()
        assert not pending_bytes(project) and count_of_rows(project) == COUNT + 8


def test_the_rows_are_made_while_redis_is_down(project, server):
    with recorder_in_this_process(project) as recorder:
        save_a_burst(project, recorder)
        server.kill()
        for _ in range(10):
            with pytest.raises(Unavailable):
                recorder.step()
        assert not pending_bytes(project) and count_of_rows(project) > COUNT * 0.8


def test_a_reset_keeps_its_history_and_leaves_nothing_to_come_back(project):
    with recorder_in_this_process(project) as recorder:
        save_a_burst(project, recorder)
        reset(project.app.settings)
        project.app.declare()
        recorder._close_database()
        catch_up(recorder)
        project.app.publish("e", PADDING * 1000)
        project.app.publish("e", PADDING * 1000)
        catch_up(recorder)
        assert count_of_rows(project, state="waiting") == 2
        assert count_of_rows(project, state="cancelled") == COUNT


def test_no_more_than_a_quarter_of_max_size_waits(project, record_table):
    project.configure(record=record_table | {"max_size": "2MB"})
    project.app = project.new_app()
    with recorder_in_this_process(project) as recorder:
        project.app.publish_many("e", [PADDING] * COUNT * 3)
        while recorder.step() == 0:
            assert pending_bytes(project) <= 2**19
    assert count_of_rows(project) == COUNT * 3


class Host:
    """A clock, and cores that are free."""

    def __init__(self, monkeypatch, free_cores):
        self.now = 100.0
        monkeypatch.setattr(bursts, "monotonic", lambda: self.now)
        monkeypatch.setattr(bursts, "_free_seconds", lambda: self.now * free_cores)
        self.bursts = bursts.Bursts()

    def seconds_waited(self, reads, size=bursts.BURST_BYTES):
        waits = 0
        for _ in range(reads):
            self.now += 0.05
            self.bursts.note_read(size, is_behind=False)
            waits += self.bursts.should_wait()
        return waits * 0.05


def test_rows_wait_only_for_the_start_of_a_burst_and_only_on_a_busy_host(monkeypatch):
    busy = Host(monkeypatch, free_cores=1)
    assert busy.seconds_waited(100, size=1000) == 0
    assert busy.seconds_waited(1000) == pytest.approx(5, abs=0.1)
    assert busy.seconds_waited(10, size=0) == 0
    assert busy.seconds_waited(10) + busy.seconds_waited(100, size=0) == pytest.approx(0.7, abs=0.1)
    assert Host(monkeypatch, free_cores=3).seconds_waited(1000) < 0.3
