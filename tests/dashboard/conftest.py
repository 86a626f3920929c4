from contextlib import closing

import pytest
from dispatcher_monitor.dashboard.app import create_app
from starlette.testclient import TestClient

from dispatcher.supervision.dashboard_settings import DashboardSettings

from ..support.project import Project
from .example import seed


@pytest.fixture(scope="package")
def charity(tmp_path_factory, redis_server):
    """Shared, so tests only look at it."""
    with closing(Project(tmp_path_factory.mktemp("charity"), redis_server.url)) as project:
        yield seed(project)


@pytest.fixture
def visitor():
    """Makes a client of a project's dashboard, which runs in the test's own process."""

    def create(project, **settings):
        app = create_app(project.operator, DashboardSettings(**settings))
        return TestClient(app, base_url="http://127.0.0.1:8787")

    return create


@pytest.fixture
def shop(project):
    """A handler and a schedule, declared and not served."""
    project.app.on("topic", name="mail", attempts=1)(lambda event: None)
    project.app.cron("30 2 * * *", name="report")(lambda event: None)
    project.app.declare()
    return project
