"""Ends a thread's wait in `poll`, from any other."""

import socket
from contextlib import suppress


class Waker:
    """Register it for reading, and `clear` it once it is ready."""

    def __init__(self) -> None:
        self._sender, self._receiver = socket.socketpair()
        self._sender.setblocking(False)

    def fileno(self) -> int:
        return self._receiver.fileno()

    def wake(self) -> None:
        with suppress(OSError):  # it is being woken already, or has been closed
            self._sender.send(b"!")

    def clear(self) -> None:
        self._receiver.recv(4096)

    def close(self) -> None:
        self._sender.close()
        self._receiver.close()
