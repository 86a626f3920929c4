"""A failure is described as Python would print it, but for the marks under each line."""

import json
import logging
import re
import traceback
from io import StringIO
from unittest.mock import patch

import pytest

from dispatcher.worker.outcomes import LONGEST_TRACEBACK, failed

from .support.waiting import wait_for


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


class Empty(Exception):
    def __len__(self):
        return 0


class Noted(Exception):
    __notes__ = ("from its class",)


def raised(error, cause=None, context=None, note=None):
    error.__cause__, error.__context__, error.__suppress_context__ = cause, context, False
    if note:
        error.add_note(note)
    try:
        raise error
    except BaseException:
        return error


def from_a_library():
    try:
        json.loads("{")
    except ValueError as error:
        return error


def hiding_its_context():
    error = raised(KeyError("k"), context=raised(OSError("hidden")))
    error.__suppress_context__ = True
    return error


def in_a_circle():
    first = raised(OSError(2, "No such file"))
    first.__context__ = second = raised(KeyError(), context=first)
    return second


CASES = {
    "no text": lambda: raised(ValueError()),
    "several lines": lambda: raised(ValueError("a\nb")),
    "a cause": lambda: raised(RuntimeError("order 7"), from_a_library()),
    "a context": lambda: raised(KeyError("k"), context=raised(OSError(), from_a_library())),
    "an empty cause": lambda: raised(KeyError(), raised(Empty("e"))),
    "a hidden context": hiding_its_context,
    "a cause that was never raised": lambda: raised(KeyError(), OSError("x")),
    "a circle": in_a_circle,
    "a note": lambda: raised(ValueError("v"), raised(OSError(), note="while saving")),
    "a class's note": lambda: raised(Noted()),
    "unprintable": lambda: raised(Unprintable(), raised(Unprintable())),
    "syntax": lambda: raised(SyntaxError("bad", ("f.py", 1, 2, "a b\n"))),
    "a group": lambda: raised(ExceptionGroup("g", [from_a_library(), raised(KeyError())])),
    "caused by a group": lambda: raised(OSError(), raised(ExceptionGroup("g", [KeyError()]))),
}


def without_marks(text):
    return re.sub(r"(?m)^[ |]*[~^]+\n", "", text)


@pytest.mark.parametrize("case", CASES)
def test_it_reads_as_pythons_own(case):
    error = CASES[case]()
    expected = "".join(traceback.format_exception(error))
    assert without_marks(failed(error, 1)["traceback"]) == without_marks(expected)


def test_a_secret_is_masked_wherever_in_the_chain_it_is():
    secret = "hunter" + "2"
    first = raised(OSError(f"redis://u:{secret}@host"), note=f"token={secret}")
    outcome = failed(raised(ValueError(f"password={secret}"), raised(KeyError(), first)), 1)
    assert secret not in str(outcome) and outcome["traceback"].count("***") == 3


def test_of_a_long_chain_the_end_is_kept():
    error = None
    for number in range(5000):
        error = raised(OSError(f"try {number}"), context=error)
    described = failed(error, 1)["traceback"]
    assert len(described) == LONGEST_TRACEBACK and described.endswith("OSError: try 4999\n")


@pytest.mark.parametrize("in_a_group", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "cookie: " + "s3" * 20_000,
        f"postgres://user:{'s3' * 1200}@host",
        f"token={'z' * 7900} at postgres://user:{'s3' * 60}@host",
    ],
    ids=len,
)
def test_a_secret_is_masked_wherever_its_text_is_cut(text, in_a_group):
    error = raised(ValueError(text))
    outcome = failed(raised(ExceptionGroup("g", [error])) if in_a_group else error, 1)
    assert "s3s3" not in str(outcome)


def test_a_long_text_keeps_its_ends_and_leaves_room_for_its_frames_and_its_cause():
    error = raised(ValueError(f"start {'x' * 40_000} end"), from_a_library(), note="a note")
    expected = r"(?s)JSONDecodeError.*in raised.*ValueError: start x.*x end\na note"
    assert re.search(expected, failed(error, 1)["traceback"])


def test_the_same_function_in_two_files_is_told_apart():
    for file in ("first.py", "second.py"):
        with pytest.raises(ZeroDivisionError) as caught:
            exec(compile("1 / 0", file, "exec"))
        outcome = failed(caught.value, 1)
        assert file in outcome["traceback"] and file in outcome["place"]


def test_an_apps_own_formatter_describes_a_dead_letter_in_its_own_way(project):
    class Redacting(logging.Formatter):
        def formatException(self, ei):
            return "[redacted]"

    @project.app.on("e", attempts=1)
    def charge(event):
        raise RuntimeError("declined") from ValueError("card 4111")

    logger = logging.getLogger("dispatcher")
    own = logging.StreamHandler(written := StringIO())
    own.setFormatter(Redacting())
    with patch.multiple(logger, handlers=[own], propagate=False, disabled=False):
        project.app.publish("e")
        project.app.drain(20)
    assert "[redacted]" in written.getvalue() and "4111" not in written.getvalue()


def test_the_log_of_a_timeouts_dead_letter_has_a_whole_traceback(project):
    project.write("@app.on('e', attempts=1, timeout=0.2)\ndef slow(event): until_released()")
    project.subscribe()
    project.app.publish("e")
    logged = wait_for(lambda: project.log().partition("gave up on")[2])
    assert re.search(r"(?s)Traceback \(most.*in slow\n.*TimeoutError: Timeout", logged), logged
