from contextlib import suppress

from dispatcher import DispatcherError
from dispatcher.record.record import Record

from ..support.waiting import wait_for


def await_states(project, expected, seconds=20):
    """Until the last delivery of each of these ids has that state in the record."""
    found = {}

    def agrees():
        with suppress(DispatcherError):
            events = project.app.events(ids=list(expected))
            found.update((each.id, each.deliveries[-1].state) for each in reversed(events))
        return found == expected

    with suppress(AssertionError):
        wait_for(agrees, seconds)
    assert found == expected, found


def marks(project):
    with Record(project.app.settings) as record:
        return [mark.kind for mark in record.marks()]


def await_restores(project, count=1):
    def restored():
        assert "The recorder failed" not in project.log()
        return project.log().count("it had recorded was at") >= count

    wait_for(restored, 40)
