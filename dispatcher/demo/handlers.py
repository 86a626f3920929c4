"""The demo's app. Each handler writes a line to a ledger, which the demo reads and audits."""

import os
import time

from .. import Dispatcher, Event

app = Dispatcher("demo")


def _note(what: str, event: Event) -> None:
    with open("ledger", "a") as ledger:  # noqa: PTH123
        ledger.write(f"{what} {event.id} {time.time()} {os.getppid()}\n")


@app.on("donation.received")
def thank(event: Event) -> None:
    _note("handled", event)


@app.on("report.requested")
def write_report(event: Event) -> None:
    """Slow, so that its subscriber can be killed in the middle of it."""
    _note("started", event)
    time.sleep(1.5)
    _note("handled", event)
