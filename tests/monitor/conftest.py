import os
import subprocess
from contextlib import chdir
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from dispatcher.cli import MODULE_OF_COMMAND, main
from tests.support.project import Project


@pytest.fixture
def quick_commands(monkeypatch):
    """Runs the monitor's commands in the test's process, since starting Python is most of one."""
    in_a_process = Project.run

    def run(project, *arguments, check=True, input=None, env=None):
        if env or arguments[0] in MODULE_OF_COMMAND:
            return in_a_process(project, *arguments, check=check, input=input, env=env)
        # A command exports its options as variables.
        with chdir(project.folder), patch.dict(os.environ):
            done = CliRunner().invoke(main, [*map(str, arguments)], input, catch_exceptions=False)
        assert not check or done.exit_code == 0, done.output
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)

    monkeypatch.setattr(Project, "run", run)
