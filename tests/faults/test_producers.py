"""Publishing from wherever web apps do it, and with whatever clock they have."""

import asyncio
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ..support.project import clean_environment
from ..support.waiting import free_port, wait_for


def stored(project):
    return list(project.operator.deliveries("unrouted", "waiting"))


def test_preloaded_gunicorn_workers_publish_after_their_parent_did(project):
    project.write("""
        app.publish("imported")
        asyncio.run(app.apublish("imported"))

        def site(environ, start_response):
            start_response("200 OK", [])
            time.sleep(0.002)
            return [f"{os.getpid()} {app.publish('e')}".encode()]
    """)
    port = free_port()
    options = ["--preload", "--workers", "3", "--threads", "4", "--bind", f"127.0.0.1:{port}"]
    command = [sys.executable, "-m", "gunicorn", *options, "handlers:site"]
    environment = clean_environment(HOME=str(project.folder))
    project.processes.append(subprocess.Popen(command, cwd=project.folder, env=environment))
    answers = []

    def ask(_):
        with suppress(OSError):
            answers.append(
                urllib.request.urlopen(f"http://127.0.0.1:{port}").read().decode().split()
            )

    def all_workers_have_answered():
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(ask, range(100)))
        return len({pid for pid, _ in answers}) == 3

    wait_for(all_workers_have_answered, 60)
    ids = [each.id for each in stored(project) if each.topic == "e"]
    assert sorted(ids) == sorted({event_id for _, event_id in answers})
    assert len(ids) == len(answers)


def test_many_threads_each_get_their_own_ids(project):
    with ThreadPoolExecutor(32) as threads:
        ids = list(threads.map(lambda number: project.app.publish("e", number), range(2000)))
    assert {each.id: each.data for each in stored(project)} == dict(
        zip(ids, range(2000), strict=True)
    )


def test_successive_event_loops_and_cancelled_tasks(project):
    confirmed = {}

    async def publish(number):
        confirmed[await project.app.apublish("e", number)] = number

    async def main(start):
        await publish(start)
        tasks = [asyncio.create_task(publish(start + n)) for n in range(1, 50)]
        await asyncio.sleep(0)
        for task in tasks[::3]:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await publish(start + 50)

    for start in range(0, 500, 100):
        asyncio.run(main(start))
    events = stored(project)
    assert len(confirmed) == 5 * 34
    assert confirmed.items() <= {each.id: each.data for each in events}.items()
    assert len({each.data for each in events}) == len(events)


def test_an_event_id_can_be_passed_on_to_another_topic_or_namespace(project):
    other = project.new_app(namespace=f"{project.namespace}-other")
    ids = [other.publish("e") for _ in range(3)]
    for event_id in reversed(ids):
        project.app.publish("e", id=event_id)
    project.app.publish("next", id=project.app.publish("first"))
    assert len(stored(project)) == 5


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_hosts_wrong_clock_has_no_effect(project, skew):
    project.write("""
        @app.on("e", backoff=0.2, rate="50/s")
        def handle(event):
            record([event.data, event.attempt, time.time()])
            time.sleep(3 if event.data == "slow" else 0)
            1 / (event.attempt - 1 or event.data != "retried")

        @app.every(1)
        def tick(event):
            pass
    """)
    (project.folder / "sitecustomize.py").write_text(
        "import time\n"
        "real = time.time_ns\n"
        f"time.time_ns = lambda: real() + {skew} * 10**9\n"
        "time.time = lambda: time.time_ns() / 1e9\n"
    )
    skewed = {"PYTHONPATH": str(project.folder)}
    project.subscribe(env=skewed)
    project.start("reconcile")
    began = time.time()
    script = """from handlers import app
app.publish("e", "slow", expires_in=60)
app.publish("e", "retried")
app.publish("e", "delayed", delay=1)"""
    environment = clean_environment(**skewed)
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, env=environment, check=True)
    project.await_records(4)
    project.await_idle()
    runs = sorted(each[:2] for each in project.records())
    assert runs == [["delayed", 1], ["retried", 1], ["retried", 2], ["slow", 1]]
    assert 500 < abs(project.records()[0][2] - began) < 700, "the clock is really wrong"
    assert 1 <= project.handler("tick").totals["succeeded"] <= time.time() - began + 5
