"""Finding a supervisord and its children among the system's processes, and ending them."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from .control import Address

T = TypeVar("T")
GONE = (psutil.Error, OSError)


def wait_until(condition: Callable[[], T], seconds: float) -> T:
    """The condition's first true value, or its last."""
    ends_at = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < ends_at:
        time.sleep(0.05)
    return value


def is_alive(process: psutil.Process) -> bool:
    with suppress(*GONE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def has_pid(pid: int) -> bool:
    with suppress(*GONE):
        return is_alive(psutil.Process(pid))
    return False


def listens_on(pid: int, port: int) -> bool:
    with suppress(*GONE):
        sockets = [each for process in family(pid) for each in process.net_connections("tcp")]
        return any(
            each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets
        )
    return False


def family(pid: int) -> list[psutil.Process]:
    """A process, then everything under it."""
    with suppress(*GONE):
        if pid:
            root = psutil.Process(pid)
            return [root, *root.children(recursive=True)]
    return []


def send(processes: Iterable[psutil.Process], *signals: int) -> None:
    for process in processes:
        with suppress(*GONE):
            for number in signals:
                process.send_signal(number)


def boot_id() -> str:
    # Linux's boot time moves whenever the clock is set.
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return str(round(psutil.boot_time() / 600))


def find_supervisord(address: Address) -> psutil.Process | None:
    """Without its help. A pid file alone proves nothing, since pids are used again."""
    recorded, written_at = 0, 0.0
    with suppress(OSError, ValueError):
        recorded, written_at = int(address.pidfile.read_text()), address.pidfile.stat().st_mtime
    found = []
    for process in psutil.process_iter():
        with suppress(*GONE):
            if _is_a_supervisord(process) and (
                (process.pid == recorded and process.create_time() < written_at + 2)
                or (str(address.conf) in process.cmdline() and _may_be_ours(process))
            ):
                found.append(process)
    # A child that it has only just forked looks the same.
    return min(filter(is_alive, found), key=psutil.Process.create_time, default=None)


def orphans(address: Address) -> list[psutil.Process]:
    """The programs that a dead supervisord left running."""
    found = []
    for process in psutil.process_iter():
        with suppress(*GONE):
            pid = process.pid
            # supervisord makes each a group's leader. What has a session of its own is a runner or
            # its lifeline, which follow their keeper, or a daemon that a handler meant to leave.
            if (
                os.getpgid(pid) == pid != os.getsid(pid)
                and pid != os.getpgrp()
                and _descends_from(address, process)
                and _may_be_ours(process)
                and is_alive(process)
                and not _is_looked_after(address, process)
            ):
                found.append(process)
    return found


def _descends_from(address: Address, process: psutil.Process) -> bool:
    return process.environ().get("SUPERVISOR_SERVER_URL") == address.url


def _is_looked_after(address: Address, process: psutil.Process) -> bool:
    """By a supervisord, or by one of its programs, whose job it is."""
    if process.ppid() == 1:
        return False
    parent = psutil.Process(process.ppid())
    with suppress(psutil.AccessDenied):  # systemd --user adopts orphans, and hides its variables
        return _is_a_supervisord(parent) or _descends_from(address, parent)
    return False


def is_supervisord_here(pid: int) -> bool:
    """One in a container, or on another host, tells of pids that are other processes' here."""
    with suppress(*GONE):
        return _is_a_supervisord(psutil.Process(pid))
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)  # root's, on a system that hides those
    return False


def _is_a_supervisord(process: psutil.Process) -> bool:
    """Not a command that only names one, as sudo or grep may."""
    words = [Path(word).name for word in process.cmdline()[:5]]
    names = set(words if words and re.search(r"(?i)python|pypy", words[0]) else words[:1])
    return not names.isdisjoint({"supervisord", "supervisor.supervisord"})


def _may_be_ours(process: psutil.Process) -> bool:
    """A container's processes show on its host, and may use the very same paths."""
    own = Path("/proc/self/ns/pid")
    return not own.exists() or own.samefile(f"/proc/{process.pid}/ns/pid")


def end(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Asks, waits that long, then kills them and what they started."""
    send(processes, signal.SIGTERM, signal.SIGCONT)
    if not wait_until(lambda: not any(map(is_alive, processes)), seconds):
        kill([each for process in filter(is_alive, processes) for each in family(process.pid)])


def kill(processes: Sequence[psutil.Process]) -> None:
    leaders = []
    for process in filter(is_alive, processes):
        with suppress(*GONE):
            if os.getsid(process.pid) == process.pid:
                leaders.append(process.pid)
    # The keeper goes first, or it would count its runner's death against the running events.
    send(processes, signal.SIGKILL)
    # A handler's background job may have lost its parent, but it is still in its runner's group.
    for leader in leaders:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, processes)), 10)
