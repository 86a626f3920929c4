"""Django, in processes of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

from ..support.project import clean_environment
from ..support.waiting import free_port, wait_for
from .conftest import Client, copy_example


def python(project, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=project.folder,
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_checks_that_run_inside_a_project(project):
    shutil.copytree(Path(__file__).with_name("django_project"), project.folder, dirs_exist_ok=True)
    variables = {"DJANGO_SETTINGS_MODULE": "settings", "NAMESPACE": project.namespace}
    options = ["-q", "--tb=short", "-p", "dispatcher.testing.plugin", "-p", "no:cacheprovider"]
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    python(project, "-m", "pytest", *options, "checks.py", **variables)


def test_the_example_under_gunicorn_and_manage_py(project, spawn):
    copy_example("django_site", project)
    project.config.write_text(f'namespace = "{project.namespace}"')
    variables = {"REDIS_URL": project.settings["url"], "DJANGO_SETTINGS_MODULE": "mysite.settings"}
    python(project, "manage.py", "migrate", "--run-syncdb", **variables)
    site = Client(free_port())
    wsgi = ["django.core.wsgi:get_wsgi_application()", "--bind", f"127.0.0.1:{site.port}"]
    spawn(sys.executable, "-m", "gunicorn", *wsgi, HOME=str(project.folder), **variables)
    spawn(sys.executable, "manage.py", "dispatcher", "subscribe", REDIS_URL=variables["REDIS_URL"])
    wait_for(site.is_up, 60)
    form = "application/x-www-form-urlencoded"
    assert site.post("/donations", "email=ada@example.org", Content_Type=form).status == 201
    wait_for(lambda: "Thank you, ada@example.org" in project.log(), 60)
    wait_for(lambda: "A receipt for ada@example.org" in project.log())
    python(
        project,
        "manage.py",
        "dispatcher",
        "publish",
        "a",
        "1",
        "--settings=mysite.settings",
        **variables,
    )
    project.run(
        "declare", "mysite.events:app", "--check", env={"REDIS_URL": variables["REDIS_URL"]}
    )


def test_a_missing_settings_module_is_a_clear_error(project):
    failed = project.run("declare", "dispatcher.contrib.django:app", check=False)
    assert "DJANGO_SETTINGS_MODULE" in failed.stderr and "Traceback" not in failed.stderr
