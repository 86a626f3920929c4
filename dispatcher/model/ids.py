"""Event ids. One names its sender and its place in that sender's order, so Redis can tell a
resend from a new event while remembering only each sender's last."""

import os
import re
from base64 import b32encode
from functools import lru_cache
from random import Random
from time import time_ns
from zlib import crc32

_OWN_ID = re.compile(r"([0-9]{1,16})([a-z2-7]{11})([a-z2-7]{6})")
_random = Random()  # of its own, since handlers may seed the shared one
os.register_at_fork(after_in_child=_random.seed)


class Sender:
    """Has one event in flight, and is never used again after an unknown outcome."""

    __slots__ = ("_microseconds", "name", "stamp")

    def __init__(self) -> None:
        self.name = _letters(os.urandom(7))[:11]
        self._microseconds = 0
        self.stamp = ""

    def next_id(self, topic: str) -> str:
        now = time_ns() // 1000
        self._microseconds = now if now > self._microseconds else self._microseconds + 1
        self.stamp = f"{self._microseconds}"
        return f"{self.stamp}{self.name}{_topic_mark(topic)}"


class IdleSenders(list[Sender]):
    """Redis remembers each sender for a day, so those whose last event it confirmed are reused."""

    def take(self) -> Sender:
        try:
            return self.pop()
        except IndexError:
            return Sender()


def origin(event_id: str, topic: str) -> tuple[str, str]:
    """The sender and stamp, if this id was made for this topic; otherwise no sender."""
    match = _OWN_ID.fullmatch(event_id)
    return (match[2], match[1]) if match and match[3] == _topic_mark(topic) else ("", "")


def random_id() -> str:
    """For an event whose publishing is made safe to repeat in another way."""
    return f"{time_ns() // 1000}{os.urandom(8).hex()}"


def emitted_id() -> str:
    """Asking the system for random bytes would hand the GIL to another worker each time."""
    return f"{time_ns() // 1000}{_random.getrandbits(64).to_bytes(8).hex()}"


@lru_cache(maxsize=4096)
def _topic_mark(topic: str) -> str:
    return _letters(crc32(topic.encode()).to_bytes(4))[:6]


def _letters(raw: bytes) -> str:
    return b32encode(raw).decode().lower()
