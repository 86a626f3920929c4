"""The HTTP door's latency at a steady rate: python -m benchmarks.http_door

Requests leave on a schedule, whether or not earlier ones have been answered, and each is timed
from when it was due. Redis, the door, a subscriber and this client all run on this machine.
"""

import argparse
import asyncio
import gc
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import redis

HANDLERS = """
from dispatcher import Dispatcher
app = Dispatcher("bench")
app.on("order.placed", name="ignore")(lambda event: None)
"""
BODY = json.dumps({"id": 7, "email": "ada@example.org", "note": "x" * 150}).encode()
REQUEST = (
    b"POST /events/order.placed HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer bench\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
)
WARM_UP_SECONDS, CONNECTIONS = 2, 64


async def load(port: int, rate: int, seconds: float) -> tuple[list[float], list[float]]:
    """Each request's latency, and how late this client was in starting it."""
    idle: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    for _ in range(CONNECTIONS):
        idle.put_nowait(await asyncio.open_connection("127.0.0.1", port))
    latencies: list[float] = []
    lateness: list[float] = []

    async def post(due: float, counted: bool) -> None:
        began = time.perf_counter()
        reader, writer = await idle.get()
        writer.write(REQUEST)
        answer = await reader.readuntil(b"}\n")
        if not answer.startswith(b"HTTP/1.1 202"):
            raise RuntimeError(answer.decode())
        if counted:
            latencies.append(time.perf_counter() - due)
            lateness.append(began - due)
        idle.put_nowait((reader, writer))

    start = time.perf_counter()
    async with asyncio.timeout(WARM_UP_SECONDS + seconds + 30), asyncio.TaskGroup() as tasks:
        for number in range(int((WARM_UP_SECONDS + seconds) * rate)):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            tasks.create_task(post(due, number >= WARM_UP_SECONDS * rate))
    return latencies, lateness


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def await_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise SystemExit(f"Nothing listens on port {port}.")


def percentiles(seconds: list[float]) -> dict[str, float]:
    ordered = sorted(seconds)
    shares = {"p50": 0.5, "p99": 0.99, "max": 1}
    return {k: round(ordered[int((len(ordered) - 1) * v)] * 1000, 2) for k, v in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000, help="requests a second")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "handlers.py").write_text(HANDLERS)
        redis_port, door_port = free_port(), free_port()
        url = f"redis://127.0.0.1:{redis_port}"
        environment = {k: v for k, v in os.environ.items() if not k.startswith("DISPATCHER_")}
        environment |= {"DISPATCHER_URL": url, "DISPATCHER_INGEST_TOKEN": "bench"}

        def start(*command: object) -> int:
            arguments = [str(each) for each in command]
            process = subprocess.Popen(
                arguments, cwd=folder, env=environment, stdout=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process.pid

        durability = ("--save", "", "--appendonly", "yes", "--appendfsync", given.fsync)
        start("redis-server", "--bind", "127.0.0.1", "--port", redis_port, *durability)
        await_port(redis_port)
        start(sys.executable, "-m", "dispatcher", "subscribe", "handlers:app")
        door = psutil.Process(
            start(sys.executable, "-m", "dispatcher", "ingest", "--port", door_port)
        )
        await_port(door_port)
        with redis.Redis.from_url(url) as client:
            for _ in range(600):
                if client.pubsub_shardchannels("*wake"):
                    break
                time.sleep(0.05)
        gc.freeze()
        door.cpu_percent()
        latencies, lateness = asyncio.run(load(door_port, given.rate, given.seconds))
        result = vars(given) | {
            "answered_202": len(latencies),
            "latency_ms": percentiles(latencies),
            "of_which_client_lateness_ms": percentiles(lateness),
            "door_cpu_percent": door.cpu_percent(),
            "load_average": round(os.getloadavg()[0], 1),
        }
        print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
