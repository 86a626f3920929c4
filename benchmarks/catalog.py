"""The systems that are compared, and their installation."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import click

HERE = Path(__file__).resolve().parent
# Every Python peer gets the accelerators that this product can use.
ACCELERATORS = ("hiredis", "orjson", "uvloop")
RELEASED_COMMIT = "9822c0c"


@dataclass(frozen=True)
class System:
    name: str
    title: str
    backlog: int  # up to about a second of draining, in a multiple of 500
    packages: tuple[str, ...] = ()
    acknowledges: bool = True
    asynchronous: bool = False
    node: bool = False
    runs_many_at_once: bool = True  # in one worker process
    warm_up_seconds: float = 0.1
    python: tuple[int, int] = (3, 11)  # the oldest that it runs on
    keeps_results: bool = False  # its adapter can

    @property
    def environment(self) -> Path:
        return HERE / ".peers" / self.name

    @property
    def command(self) -> list[str]:
        if self.node:
            return ["node", str(HERE / "child.mjs")]
        return [self.interpreter, "-m", "benchmarks.child"]

    @property
    def interpreter(self) -> str:
        return str(self.environment / "bin/python") if self.packages else sys.executable


PRODUCT = System("dispatcher", "dispatcher", 250_000, asynchronous=True, keeps_results=True)
RELEASED = replace(
    PRODUCT,
    name="released",
    title="0.1.0",
    packages=(f"git+{HERE.parent.as_uri()}@{RELEASED_COMMIT}",),
    keeps_results=False,
)
BARE = System("bare", "bare loop", 15_000, acknowledges=False, runs_many_at_once=False)
HELD = replace(BARE, name="held", title="bare, held")
BULLMQ = System(
    "bullmq",
    "BullMQ",
    40_000,  # longer, like its warm-up, to give Node's compiler time
    ("bullmq", "ioredis"),
    asynchronous=True,
    node=True,
    warm_up_seconds=1.0,
    keeps_results=True,
)
GROUPMQ = replace(
    BULLMQ,
    name="groupmq",
    title="GroupMQ",
    backlog=20_000,
    packages=("groupmq", "ioredis"),
    keeps_results=False,
)
BLITZQ = System(
    "blitzq", "BlitzQ", 20_000, ("blitzq",), asynchronous=True, python=(3, 12), keeps_results=True
)
ARDIQ = replace(BLITZQ, name="ardiq", title="ArdiQ", backlog=10_000, packages=("ardiq",))
CELERY = System("celery", "Celery", 2000, ("celery[redis]",), keeps_results=True)
FASTEST = (BLITZQ, ARDIQ, BULLMQ, GROUPMQ)  # at draining
IN_BULK = (BLITZQ, ARDIQ, BULLMQ)  # have a call that publishes many events
PEERS = (
    *FASTEST,
    System("taskiq", "taskiq", 5000, ("taskiq", "taskiq-redis"), asynchronous=True),
    System("faststream", "FastStream", 5000, ("faststream[redis]",), asynchronous=True),
    System("streaq", "streaq", 1500, ("streaq",), asynchronous=True),
    CELERY,
    System("dramatiq", "Dramatiq", 5000, ("dramatiq[redis]",)),
    System("rq", "RQ", 500, ("rq",), runs_many_at_once=False),
    System("huey", "Huey", 5000, ("huey", "redis"), acknowledges=False),
)
SYSTEMS = {system.name: system for system in (PRODUCT, RELEASED, *PEERS, BARE, HELD)}


def install(peer: System) -> dict[str, str]:
    """Installs a peer's newest release unless it is there, and returns its packages' versions."""
    record = peer.environment / "installed.json"
    if not record.exists():
        click.echo(f"Installing {peer.title} into {peer.environment}", err=True)
        record.write_text(json.dumps(_with_npm(peer) if peer.node else _with_pip(peer)))
    versions: dict[str, str] = json.loads(record.read_text())
    return versions


def _with_pip(peer: System) -> dict[str, str]:
    _output(_python_for(peer), "-m", "venv", "--clear", str(peer.environment))
    pip = [peer.interpreter, "-m", "pip"]
    _output(*pip, "install", *peer.packages, *ACCELERATORS)
    listed = json.loads(_output(*pip, "list", "--format=json"))
    python = _output(peer.interpreter, "--version").split()[1]
    return {"python": python} | {package["name"]: package["version"] for package in listed}


def _python_for(peer: System) -> str:
    if sys.version_info >= peer.python:
        return sys.executable
    name = "python{}.{}".format(*peer.python)
    if not shutil.which(name):
        raise click.ClickException(f"{peer.title} needs {name} on the PATH. Or choose --systems.")
    return name


def _with_npm(peer: System) -> dict[str, str]:
    if not shutil.which("npm"):
        raise click.ClickException(f"{peer.title} needs Node.js and npm. Or choose --systems.")
    peer.environment.mkdir(parents=True, exist_ok=True)
    npm = ["npm", "--prefix", str(peer.environment)]
    _output(*npm, "install", "--no-package-lock", *(f"{name}@latest" for name in peer.packages))
    listed = json.loads(_output(*npm, "ls", "--json"))["dependencies"]
    node = _output("node", "--version").strip()
    return {"node": node} | {name: package["version"] for name, package in listed.items()}


def _output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return result.stdout
