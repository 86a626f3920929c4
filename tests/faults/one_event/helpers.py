"""For following and controlling one event, beside other features and through failures."""

from ...support.leftovers import leftovers
from ...support.waiting import wait_for

LARGE = "é" * 250_000


def collect(project, topic, name=None, **options):
    """Declares a handler for `drain`, and returns the list of its events."""
    events = []
    project.app.on(topic, name=name or topic, **options)(lambda event: events.append(event))
    project.app.declare()
    return events


def data(events):
    return [event.data for event in events]


def delivery(project, event_id):
    (only,) = project.app.status(event_id).deliveries.values()
    return only


def await_state(project, event_id, state):
    wait_for(lambda: project.app.status(event_id).state == state, 30, f"{event_id} is {state}")


def await_no_leftovers(project):
    wait_for(lambda: not leftovers(project), 10, f"none of {leftovers(project)}")
