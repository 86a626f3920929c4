"""POST /drain: `dispatcher drain`, in processes of its own so that no handler stalls the door."""

import asyncio
import os
import sys
from contextlib import suppress
from typing import Any

import orjson

from ..settings import Settings
from .access import Refusal


class Drainer:
    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._busy = False

    async def run(self, settings: Settings, max_time: float, wait: bool) -> Any:
        if self._busy:
            raise Refusal(429, "A drain is running already.", {"Retry-After": "5"})
        self._busy = True
        try:
            return await self._run(settings, max_time, wait)
        finally:
            self._busy = False

    async def _run(self, settings: Settings, max_time: float, wait: bool) -> Any:
        # The URL may hold a password, so it stays off the command line.
        shared = {"URL": settings.url, "NAMESPACE": settings.namespace}
        shared["CONFIG"] = str(settings.config_file or "")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "dispatcher", "drain", self._reference, "--json"),
            *("--max-time", f"{max_time:.3f}", *["--wait"] * wait),
            env=os.environ | {f"DISPATCHER_{k}": value for k, value in shared.items() if value},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        assert process.stdout
        tail = b""
        try:
            # What handlers print comes first, and belongs in this process's log.
            while output := await process.stdout.read(2**16):
                print(output.decode(errors="replace"), end="", flush=True)
                tail = (tail + output)[-4096:]
            status = await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
        start = tail.rfind(b'{"succeeded":')
        if status or start < 0:
            raise Refusal(503, "The drain failed. The cause is in the door's log.")
        return orjson.loads(tail[start:].splitlines()[0])
