"""A task's result."""

from dataclasses import dataclass

import pytest

from dispatcher import (
    TaskFailed,
    current_event,
)

from ...support.waiting import wait_for
from .helpers import collect


@dataclass
class Size:
    width: int


def test_a_task_takes_a_handlers_options_and_a_publishs(project):
    app, seen = project.app, []

    @app.task(ordered=True, skip_dead=True, retry_on=OSError, on_dead="failed", tenant_rate="999/s")
    def resize(width: int) -> Size:
        seen.append((width, current_event() and current_event().tenant))
        return Size(100 // width)

    reports = collect(project, "failed")
    jobs = [resize.options(key="k", tenant="acme").delay(width) for width in (1, 0, 2, 4)]
    assert jobs[2].cancel() and resize(50) == Size(2)
    wait_for(lambda: app.drain() and app.status(jobs[3].id).ended)
    assert seen == [(50, None), (1, "acme"), (0, "acme"), (4, "acme")]
    assert (jobs[0].result(5), resize.job(jobs[3].id).result(5)) == (Size(100), Size(25))
    for job, why in ((jobs[1], "ZeroDivisionError"), (jobs[2], "cancelled")):
        with pytest.raises(TaskFailed, match=why):
            job.result(5)
    assert [(each.data["data"], each.tenant) for each in reports] == [({"width": 0}, "acme")]
