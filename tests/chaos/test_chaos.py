import re
import subprocess
import sys
from pathlib import Path

import pytest

from ..support.project import clean_environment
from .audit import Audit
from .faults import Fault, History
from .ledger import RECORD, Mark
from .workload import KEYS, TOPICS, Step


def soak(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "tests.chaos", *arguments],
        cwd=Path(__file__).parents[2],
        env=clean_environment(TMPDIR=str(folder)),
        capture_output=True,
        text=True,
    )


def figure(done, name):
    return int(re.search(rf"([\d,]+)  {name}\n", done.stdout)[1].replace(",", ""))


@pytest.mark.timeout(300)
def test_the_promises_hold_through_one_of_each_fault(tmp_path):
    done = soak(tmp_path, "--events", "20000", "--faults", "29")
    assert done.returncode == 0, done.stdout + done.stderr
    assert figure(done, "events published") >= 19_999  # one may die with its producer
    assert len(re.findall(r"(?m)^ +1  ", done.stdout.split("\n\n")[1])) == 29  # no kind twice
    assert figure(done, "a handler crashed") >= 1 and figure(done, "hand-overs") >= 1
    assert figure(done, "ticks") >= 1 and figure(done, "requests answered") >= 1


@pytest.mark.timeout(300)
def test_nothing_is_lost_when_redis_loses_its_data(tmp_path):
    size = ("--events=5000", "--faults=4", "--spacing=6")
    kinds = ("--kind=a kill", "--kind=a flush", "--kind=a forced failover", "--kind=snapshot")
    done = soak(tmp_path, *size, *kinds, "--against=no-persistence")
    assert done.returncode == 0, done.stdout + done.stderr
    assert figure(done, "events published") == 5000 and figure(done, "dead letters") > 0


def test_a_run_fails_when_deliveries_keep_running_and_never_end(tmp_path):
    """They retry for three seconds, in which the ledgers grow all the time."""
    done = soak(tmp_path, "--events=10", "--faults=1", "--kind=flooding", "--patience=1")
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"no progress: flooding \d+ was the oldest", done.stdout), done.stdout


def test_plain_pubsub_loses_events_through_faults(tmp_path):
    done = soak(tmp_path, "--events", "20000", "--faults", "9", "--against", "pubsub")
    assert done.returncode == 1 and figure(done, "lost") > 0, done.stdout + done.stderr


def test_plain_pubsub_passes_the_same_audit_without_faults(tmp_path):
    done = soak(tmp_path, "--events", "1000", "--faults", "0", "--against", "pubsub")
    assert done.returncode == 0, done.stdout + done.stderr


def broken_promises(folder, topic, numbers, runs, faults=(), new_code=(), producer=0):
    """A run is its process, which is also its seat, a number, a start, an end and its outcome."""
    index = TOPICS.index(topic)
    marks = [(mark, number) for number in numbers for mark in (Mark.SENDING, Mark.PUBLISHED)]
    (folder / "steps-0").write_bytes(b"".join(RECORD.pack(m, index, 0, n, 0.1) for m, n in marks))
    for pid, number, start, end, *outcome in runs:
        with (folder / f"runs-{pid}-{pid}-0-1").open("ab") as ledger:
            ledger.write(RECORD.pack(Mark.STARTED, index, 1, number, start))
            ledger.write(RECORD.pack(*outcome or [Mark.SUCCEEDED], index, 0, number, end))
    steps = [Step(producer, topic, range(n, n + 1)) for n in numbers]
    audit = Audit(folder, steps, History(list(faults), new_code=list(new_code)))
    audit.check_ledgers()
    return set(audit.findings.violations)


FREEZE = Fault("freeze a subscriber", "suspension", 11, 30, seat=1)


def crash(at, pid=1):
    return Fault("kill a runner", "crash", at, at, pid, pid)


@pytest.mark.parametrize(
    ("faults", "explained"),
    [
        ([crash(11)], True),
        ([], False),
        ([crash(11, pid=3)], False),
        ([crash(5)], False),
        ([crash(18)], False),
        ([Fault("kill Redis", "hindrance", 11, 19), crash(18)], True),
        ([Fault("kill Redis", "hindrance", 11, 30), crash(21)], False),
        ([Fault("kill Redis", "hindrance", 10, 12)], False),
        ([FREEZE], False),
    ],
    ids=[
        "its own crash",
        "no fault",
        "another's crash",
        "a crash before the run",
        "a crash long after the run",
        "a crash before it could settle",
        "a crash after the repeat",
        "an outage alone",
        "a freeze that cost no lease",
    ],
)
def test_a_repeat_needs_a_cause_in_the_process_that_ran_it(tmp_path, faults, explained):
    broken = broken_promises(tmp_path, "plain", [1], [(1, 1, 10, 10.5), (2, 1, 20, 21)], faults)
    assert broken == (set() if explained else {"unexplained repeats"})


@pytest.mark.parametrize("faults", [[FREEZE], []])
def test_a_lost_lease_explains_a_repeat_only_after_a_suspension(tmp_path, faults):
    (tmp_path / "subscriber-1.log").write_text("Runner 1 lost its lease")
    broken = broken_promises(tmp_path, "plain", [1], [(1, 1, 10, 10.5), (2, 1, 20, 21)], faults)
    assert broken == (set() if faults else {"unexplained repeats"})


@pytest.mark.parametrize(
    ("promise", "topic", "numbers", "runs"),
    [
        ("lost", "plain", [1, 2], [(1, 1, 1, 2)]),
        ("ran, but never published", "plain", [], [(1, 1, 1, 2)]),
        ("out of order", "ordered", [0, KEYS], [(1, KEYS, 1, 2), (1, 0, 3, 4)]),
        ("out of order", "ordered", [0, KEYS], [(1, 0, 1, 3), (2, KEYS, 2, 4)]),
        ("limits exceeded", "limited", range(4), [(n, n, 1, 2) for n in range(4)]),
        ("limits exceeded", "paced", range(60), [(1, n, n / 60, 2) for n in range(60)]),
        ("unexplained repeats", "tick", [], [(1, 7, 1, 2), (2, 7, 3, 4)]),
        ("limits exceeded", "tick", [], [(1, 7, 1, 3), (2, 8, 2, 4)]),
        ("limits exceeded", "tenanted", range(3), [(n, n, 1, 2) for n in range(3)]),
        ("limits exceeded", "metered", range(60), [(1, n, n / 60, 2) for n in range(60)]),
        ("ran outside its pool", "pooled", [1], [(0, 1, 1, 2)]),
        ("failures that weren't planned", "plain", [1], [(1, 1, 1, 2, Mark.INTERRUPTED)]),
        ("started early", "delayed", [1], [(1, 1, 0.4, 1)]),
    ],
)
def test_the_audit_sees_each_broken_promise(tmp_path, promise, topic, numbers, runs):
    assert promise in broken_promises(tmp_path, topic, numbers, runs)


@pytest.mark.parametrize(
    ("runs", "faults", "progressed"),
    [
        ([(1, 1, 1, 2), (1, 2, 40, 41)], [], False),
        ([(1, 2, 1, 2), (1, 1, 40, 41)], [], False),
        ([(1, 1, 20, 21), (1, 2, 40, 41)], [], True),
        ([(1, 1, 1, 2), (1, 2, 40, 41)], [Fault("kill Redis", "hindrance", 5, 35)], True),
        ([(1, 1, 1, 2), *((1, 2, at, at, Mark.FAILED) for at in range(41))], [], False),
        (
            [(1, 1, 1, 2), *((at, 2, at, at, Mark.ALIVE) for at in range(2, 12)), (12, 2, 12, 13)],
            [crash(at, at) for at in range(2, 12)],
            False,
        ),
    ],
    ids=[
        "its handler stands still",
        "it is passed over",
        "a long backlog that moves",
        "an outage",
        "it fails without end",
        "it restarts again and again, each time with a cause",
    ],
)
def test_each_delivery_must_make_progress(tmp_path, runs, faults, progressed):
    broken = broken_promises(tmp_path, "plain", [1, 2], runs, faults)
    assert ("no progress" not in broken) == progressed


@pytest.mark.parametrize(("new_code", "broken"), [([[0, 5]], {"lost"}), ([[3, 5]], set())])
def test_an_added_handler_is_owed_what_was_sent_while_its_code_ran(tmp_path, new_code, broken):
    assert broken_promises(tmp_path, "ordered", [1], [(1, 1, 1, 2)], [], new_code, 1) == broken


@pytest.mark.parametrize(("until", "broken"), [(5, {"ran while paused"}), (0.5, set())])
def test_a_pause_holds_what_is_published_during_it(tmp_path, until, broken):
    pause = Fault("pause a handler", "pause", 0, until)
    assert broken_promises(tmp_path, "ordered", [1], [(1, 1, 1, 2)], [pause]) == broken


@pytest.mark.parametrize(
    ("mark", "broken"),
    [
        (Mark.SENDING, set()),
        (Mark.SUCCEEDED, set()),
        (Mark.FAILED, {"wrong answers"}),
        (Mark.MISANSWERED, {"wrong answers"}),
    ],
)
def test_a_request_gets_its_own_answer_or_none(tmp_path, mark, broken):
    (tmp_path / "requests-0").write_bytes(RECORD.pack(mark, TOPICS.index("asked"), 0, 1, 0))
    assert broken_promises(tmp_path, "asked", [], [(1, 1, 1, 2)]) == broken


FLUSH = Fault("lose Redis's data in a flush", "loss", 10, 10)


@pytest.mark.parametrize(
    ("topic", "runs", "broken"),
    [
        ("plain", [(1, 1, 9, 9.9), (2, 1, 12, 13)], set()),
        ("plain", [(1, 1, 4, 5), (2, 1, 12, 13)], {"unexplained repeats"}),
        ("plain", [(1, 1, 8, 8.5), (2, 1, 9, 9.5)], {"unexplained repeats"}),
        ("plain", [], {"lost"}),
        ("inboxed", [], {"lost"}),
    ],
    ids=[
        "a success just before it",
        "a success long before it",
        "a repeat before it",
        "an event",
        "an inbox entry from long before it",
    ],
)
def test_lost_data_excuses_only_what_no_recorder_could_have_read(tmp_path, topic, runs, broken):
    assert broken_promises(tmp_path, topic, [1], runs, [FLUSH]) == broken
