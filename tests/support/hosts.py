"""Several hosts on one machine: network namespaces round a bridge, on which Redis listens."""

import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL

import redis

from .project import COMMAND, clean_environment
from .topologies import server_program
from .waiting import wait_for

REDIS_ADDRESS = "10.77.0.1"


class Host:
    def __init__(self, cleanup):
        self._cleanup, self.name = cleanup, f"dispatcher-{uuid.uuid4().hex[:8]}"
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", self.name], check=True)

    def ip(self, *lines):
        batch = ["ip", "-netns", self.name, "-batch", "-"]
        subprocess.run(batch, input="\n".join(lines), text=True, check=True)

    def start(self, *command, **options):
        process = subprocess.Popen(["ip", "netns", "exec", self.name, *command], **options)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def subscribe(self, project, *arguments):
        """A subscriber of the project's, which reaches Redis over the bridge."""
        environment = clean_environment(DISPATCHER_URL=f"redis://{REDIS_ADDRESS}", HOST=self.name)
        with (project.folder / "log").open("ab") as log:
            options = {"cwd": project.folder, "env": environment, "stdout": log, "stderr": log}
            process = self.start(*COMMAND, "subscribe", *arguments, **options)
        project.processes.append(process)
        project.await_serving(process)
        return process

    def round_trip_seconds(self):
        """The median of 21 PINGs."""
        source = (
            f"import redis, timeit; ping = redis.Redis('{REDIS_ADDRESS}').ping; "
            "print(sorted(timeit.repeat(ping, number=1, repeat=21))[10])"
        )
        process = self.start(sys.executable, "-c", source, stdout=subprocess.PIPE)
        return float(process.communicate(timeout=60)[0])


class Network(ExitStack):
    """Nothing is added to this machine's own network: `url` is Redis's Unix socket."""

    def __enter__(self):
        with ExitStack() as cleanup:
            self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            self._hub, self._ports = Host(cleanup), {}
            self._hub.ip(
                "link add net type bridge",
                f"address add {REDIS_ADDRESS}/24 dev net",
                "link set net up",
            )
            socket = self._folder / "redis.sock"
            options = ["--bind", REDIS_ADDRESS, "--protected-mode", "no", "--unixsocket", socket]
            self._hub.start(
                server_program(), *options, "--save", "", "--logfile", "log", cwd=self._folder
            )
            wait_for(socket.exists, what="Redis starts")
            self.url = f"unix://{socket}"
            self.client = redis.Redis.from_url(self.url)
            self.push(cleanup.pop_all())
        return self

    def add_host(self):
        host, number = Host(self), len(self._ports) + 2
        port = self._ports[host] = f"port{number}"
        self._hub.ip(
            f"link add {port} type veth peer name eth0 netns {host.name}",
            f"link set {port} master net up",
        )
        host.ip(f"address add 10.77.0.{number}/24 dev eth0", "link set eth0 up")
        return host

    def cut_off(self, host):
        """Its packets vanish, and neither end is told."""
        self._hub.ip(f"link set {self._ports[host]} nomaster")

    def heal(self, host):
        self._hub.ip(f"link set {self._ports[host]} master net")

    def delay(self, host, each_way_ms):
        """Through a relay in user space, since not every kernel has netem."""
        port = self._ports[host]
        near, far, switch = f"{port}near", f"{port}far", self._folder / port
        self._hub.ip(
            f"link add {port}net type bridge",
            f"link set {port}net up",
            f"link set {port} master {port}net",
            *(f"tuntap add {tap} mode tap" for tap in (near, far)),
            f"link set {near} master {port}net up",
            f"link set {far} master net up",
        )
        # Both quit when their input ends.
        quiet = {"stdin": subprocess.PIPE, "stdout": DEVNULL, "stderr": DEVNULL}
        self._hub.start("vde_switch", "--hub", "--tap", near, "--sock", switch, **quiet)
        wait_for((switch / "ctl").exists, what="the relay starts")
        self._hub.start(
            "wirefilter", "-v", f"{switch}:tap://{far}", "-d", str(each_way_ms), **quiet
        )
