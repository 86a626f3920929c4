"""Turns MONITOR's lines into commands. Values end here: only names and keys are passed on."""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple, TextIO

from .keys import EFFECT_ON_FIRST_ARGUMENT, FINDERS, Touches

LONGEST_LINE = 4 * 2**20
LONGEST_KEY = 256

# 1700000000.123456 [0 127.0.0.1:50000] "GET" "key", with a "+" in front if saved from the socket.
# The client is also [::1]:50000, unix:/any path, or lua.
LINE = re.compile(
    r'\s*+\+?(\d{1,11}\.\d{1,9}) \[(\d{1,9}) (.{1,200}?)\] "([\w.-]{1,64})"'
    r'(?: "([^"\\]*+(?:\\.[^"\\]*+)*+)")?',
    re.ASCII,
)


class Command(NamedTuple):
    at: float
    db: int
    connection: str
    in_script: bool
    name: str
    touches: Touches


class Log:
    """The commands in some lines, and a count of the lines that aren't commands."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = lines
        self.skipped = 0
        self.first_skipped: int | None = None

    def __iter__(self) -> Iterator[Command]:
        connection = "lua"
        for number, line in enumerate(self._lines, 1):
            if not (match := LINE.match(line)):
                if line.strip() not in ("", "OK", "+OK"):
                    self.skipped += 1
                    self.first_skipped = self.first_skipped or number
                continue
            at, db, client, name, first = match.groups()
            # Scripts run alone, and Redis logs their commands straight after the call.
            if client != "lua":
                connection = client
            name = name.upper()
            touches: Touches
            if first is not None and (effect := EFFECT_ON_FIRST_ARGUMENT.get(name)):
                touches = [(effect, _key(first))]
            elif find := FINDERS.get(name):
                found = find(_arguments(line[match.end(4) + 1 :]))
                touches = [(effect, _key(key)) for effect, key in found]
            else:
                touches = []
            yield Command(float(at), int(db), connection, client == "lua", name, touches)


def lines_of(file: TextIO) -> Iterator[str]:
    """A file's lines, each cut to LONGEST_LINE: one value can be 512 MB."""
    while line := file.readline(LONGEST_LINE):
        yield line
        while len(line) == LONGEST_LINE and not line.endswith("\n"):
            line = file.readline(LONGEST_LINE)


def _arguments(text: str) -> list[str]:
    """The quoted arguments, still escaped. One that lacks its closing quote is left out."""
    return text.replace("\\\\", r"\x5c").replace('\\"', r"\x22").split('"')[1:-1:2]


def _key(escaped: str) -> str:
    key = escaped
    if "\\" in key:
        raw = key.encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
        key = raw.decode(errors="backslashreplace")
    if len(key) > LONGEST_KEY:
        # The digest keeps apart long keys that start alike.
        key = f"{key[:LONGEST_KEY]}…{blake2b(key.encode(), digest_size=6).hexdigest()}"
    return key
