"""Event ids. One names its sender and its place in that sender's order, so Redis can tell a
resend from a new event while remembering only each sender's last."""

import os
import re
from base64 import b32encode
from functools import lru_cache
from time import time_ns
from zlib import crc32

_OWN_ID = re.compile(r"([0-9a-f]{13})([a-z2-7]{11})([a-z2-7]{6})")


class Sender:
    """Has one event in flight, and is never used again after an unknown outcome."""

    __slots__ = ("name", "stamp")

    def __init__(self) -> None:
        self.name = _letters(os.urandom(7))[:11]
        self.stamp = 0

    def next_id(self, topic: str) -> str:
        now = time_ns() // 1000
        self.stamp = stamp = now if now > self.stamp else self.stamp + 1
        return f"{stamp:013x}{self.name}{_topic_mark(topic)}"


def origin(event_id: str, topic: str) -> tuple[str, int]:
    """The sender and stamp, if this id was made for this topic; otherwise no sender."""
    match = _OWN_ID.fullmatch(event_id)
    return (match[2], int(match[1], 16)) if match and match[3] == _topic_mark(topic) else ("", 0)


def random_id() -> str:
    """For an event whose publishing is made safe to repeat in another way."""
    return f"{time_ns() // 1000:013x}{os.urandom(8).hex()}"


@lru_cache(maxsize=4096)
def _topic_mark(topic: str) -> str:
    return _letters(crc32(topic.encode()).to_bytes(4))[:6]


def _letters(raw: bytes) -> str:
    return b32encode(raw).decode().lower()
