"""A Redis of the benchmark's own, and the systems' processes around it."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import click
import psutil
import redis

from .catalog import HERE, System

EVENT_BYTES = 200
AT_ONCE = 100
WAIT_SECONDS = 0.01
BATCH = 1000
PATIENCE_SECONDS = 120
# Times are counted from here, so that an event's `sent` always has 16 digits.
NOT_TIMED = 10**15


def _event() -> dict[str, object]:
    event = {"sent": NOT_TIMED, "donor": 48213, "email": "ada@example.org", "amount": 25.5}
    used = len(json.dumps(event | {"note": ""}, separators=(",", ":")))
    return event | {"note": ("Keep up the good work. " * 10)[: EVENT_BYTES - used]}


class Failed(Exception):
    """A system's process exited or stalled, so there is no figure."""


class Mark(NamedTuple):
    done: int  # events handled or published so far
    at: int  # microseconds
    sent: int


@dataclass
class Child:
    process: psutil.Popen
    marks_file: Path
    log_file: Path

    def marks(self) -> list[Mark]:
        whole_lines = self.marks_file.read_text().split("\n")[:-1]
        return sorted(Mark(*json.loads(line)) for line in whole_lines)

    def wait_for(self, done: int, meanwhile: Callable[[], object] = lambda: None) -> list[Mark]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (marks := self.marks()) or marks[-1].done < done:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"didn't handle {done:,} events")
            meanwhile()
            time.sleep(0.05)
        return marks

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def failure(self, what: str) -> Failed:
        return Failed(f"{what}:\n{self.log_file.read_text(errors='replace')[-2000:]}")


class Rig:
    def __init__(self, folder: Path, port: int) -> None:
        self.folder = folder
        self._url = f"redis://127.0.0.1:{port}"
        self.redis = redis.Redis.from_url(self._url, socket_timeout=PATIENCE_SECONDS)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DISPATCHER_")}
        self.environ = inherited | {"DISPATCHER_URL": self._url, "PYTHONPATH": str(HERE.parent)}

    def info(self) -> Any:
        return self.redis.info()

    def redis_cpu_seconds(self) -> float:
        info = self.info()
        return float(info["used_cpu_sys"] + info["used_cpu_user"])

    @contextmanager
    def start(self, system: System, do: str, **details: object) -> Iterator[Child]:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "marks").touch()
        job = details | {
            "system": system.name,
            "environment": str(system.environment),
            "do": do,
            "url": self._url,
            "marks": str(folder / "marks"),
            "event": _event(),
            "at_once": AT_ONCE,
            "wait_seconds": WAIT_SECONDS,
            "batch": BATCH,
        }
        environ = self.environ | {"BENCHMARK_JOB": json.dumps(job)}
        with (
            (folder / "log").open("wb") as log,
            _running(system.command, folder, log, environ) as process,
        ):
            yield Child(process, folder / "marks", folder / "log")

    def run(self, system: System, do: str, **details: object) -> list[Mark]:
        with self.start(system, do, **details) as child:
            with suppress(psutil.TimeoutExpired):
                if child.process.wait(PATIENCE_SECONDS) == 0:
                    return child.marks()
            raise child.failure(f"didn't finish its {do}")


@contextmanager
def new_rig() -> Iterator[Rig]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise click.ClickException("The benchmark needs redis-server or valkey-server.")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="benchmark-") as folder,
        _running(command, Path(folder), subprocess.DEVNULL) as server,
    ):
        rig = Rig(Path(folder), port)
        while not _answers(rig, server.pid):
            if server.poll() is not None:
                raise click.ClickException(f"{program} didn't start on port {port}.")
            time.sleep(0.02)
        yield rig


def _answers(rig: Rig, pid: int) -> bool:
    # The benchmark flushes this server, so it must be the one that was started here.
    with suppress(redis.ConnectionError):
        return bool(rig.info()["process_id"] == pid)
    return False


@contextmanager
def _running(
    command: list[str], folder: Path, log: IO[bytes] | int, environ: dict[str, str] | None = None
) -> Iterator[psutil.Popen]:
    process = psutil.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
