"""Limits on a connection, which hold before any app has seen its request or checked a token."""

import asyncio
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEAD_BYTES = 64 * 2**10
MOST_PIPELINED = 256
HEAD_SECONDS = 10
SLICE_BYTES = 16 * 2**10
TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\nconnection: close\r\n\r\n"
    b'{"error":"The URL and headers are over the limit of %d bytes."}\n' % MOST_HEAD_BYTES
)


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn's own buffers headers and pipelined requests without limit, and waits for ever."""

    def __init__(self, *, body_seconds: float, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._body_seconds = body_seconds
        self._due_at = monotonic() + HEAD_SECONDS
        self._framing_bytes = 0  # all but the body, since the last of it that the app wanted

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_time()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        # The parser can't be interrupted, so it gets a little at a time.
        for start in range(0, len(data), SLICE_BYTES):
            if self.transport.is_closing():
                return
            piece = bytes(data[start : start + SLICE_BYTES])
            self._framing_bytes += len(piece)
            super().data_received(piece)
            if self._framing_bytes > MOST_HEAD_BYTES:
                self._refuse()
            elif len(self.pipeline) > MOST_PIPELINED:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._framing_bytes, self._due_at = 0, monotonic() + self._body_seconds
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        # A refused client may finish sending, so that it gets to read why, but not in tiny chunks.
        refused = self.cycle.response_complete
        self._framing_bytes = max(self._framing_bytes - len(body), 0) if refused else 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self._due_at = monotonic() + HEAD_SECONDS
        super().on_response_complete()

    def _check_time(self) -> None:
        self._timer: asyncio.TimerHandle = self.loop.call_later(1, self._check_time)
        is_our_turn = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        if monotonic() > self._due_at and not is_our_turn:
            # `close` lets a slow reader have the rest of its answer.
            self.transport.close()

    def _refuse(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(TOO_LARGE)
            self.transport.close()
