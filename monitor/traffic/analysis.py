"""Finds repeated reads, delete-and-rebuild cycles and hot prefixes, in bounded memory."""

import math
import re
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from heapq import nlargest
from typing import TypeAlias

from .log import Command
from .tally import Tally

CAPACITY = 50_000
LEAST_READS = 5
LEAST_REBUILDS = 2
EVERYONE = ""
READS, WRITES, DELETES, REBUILDS = range(4)
COLUMN = {"read": READS, "write": WRITES, "change": WRITES, "delete": DELETES}

# Django's ":1:", then a first part and, if it is a plain word, a second. In a key that has no
# parts, whatever comes before the first digit.
PREFIX = re.compile(r"(?::\d+:)?(?:[^:/|.]*+[:/|.](?:[A-Za-z_-]++[:/|.])?|\D*)")

Place: TypeAlias = tuple[str, int, str]  # a connection or EVERYONE, a database, a key or prefix


@dataclass(frozen=True)
class Use:
    db: int
    name: str
    reads: int
    writes: int
    deletes: int
    rebuilds: int


@dataclass(frozen=True)
class Findings:
    rebuilt_keys: list[Use]
    repeated_reads: list[Use]
    hot_prefixes: list[Use]


@dataclass(frozen=True)
class Connection:
    address: str
    commands: int
    in_scripts: int
    findings: Findings


@dataclass(frozen=True)
class Report:
    commands: int
    started_at: float | None
    seconds: float
    exact: bool  # if not, counts of keys, prefixes and connections are lower bounds
    top_commands: dict[str, int]
    findings: Findings
    connection_count: int
    connections: list[Connection]


class Analysis:
    """Keys that start with `own_prefix` are the dispatcher's, and count only towards prefixes."""

    def __init__(self, own_prefix: str, capacity: int = CAPACITY) -> None:
        self._own_prefix = own_prefix
        self._capacity = capacity
        self._commands = 0
        self._earliest, self._latest = math.inf, -math.inf
        self._names = Tally[str](1, capacity)
        self._connections = Tally[str](2, capacity)
        self._keys = Tally[Place](4, 2 * capacity)
        self._prefixes = Tally[Place](4, capacity)
        # The latest write or delete of each key: the command's number, and who deleted.
        self._changes: OrderedDict[tuple[int, str], tuple[int, str | None]] = OrderedDict()
        self._flushes: dict[int | None, tuple[int, str]] = {}  # None: all databases

    def add(self, command: Command) -> None:
        at, db, connection, in_script, name, touches = command
        self._commands += 1
        if at > self._latest:
            self._latest = at
        if at < self._earliest:
            self._earliest = at
        self._names.add(name, 0)
        self._connections.add(connection, in_script)
        if name in ("FLUSHDB", "FLUSHALL"):
            self._flushes[db if name == "FLUSHDB" else None] = (self._commands, connection)
        for effect, key in touches:
            self._count(connection, db, key, COLUMN[effect])
            if effect == "delete":
                self._note_change(db, key, deleter=connection)
            elif effect == "write":
                # With a pool, another connection may do the writing. The cycle is the deleter's.
                if deleter := self._deleter(db, key):
                    self._count(deleter, db, key, REBUILDS)
                self._note_change(db, key, deleter=None)

    def report(self, top: int) -> Report:
        keys, prefixes = _by_connection(self._keys), _by_connection(self._prefixes)
        connections = [
            Connection(name, direct + scripted, scripted, _find(keys[name], prefixes[name], top))
            for name, (direct, scripted) in self._connections.rows()
        ]
        names = nlargest(top, self._names.rows(), key=lambda row: row[1])
        return Report(
            commands=self._commands,
            started_at=self._earliest if self._commands else None,
            seconds=round(max(self._latest - self._earliest, 0), 6),
            exact=self._keys.exact and self._prefixes.exact and self._connections.exact,
            top_commands={name: calls for name, (calls,) in names},
            findings=_find(keys[EVERYONE], prefixes[EVERYONE], top),
            connection_count=len(connections),
            connections=nlargest(top, connections, key=_interest),
        )

    def _count(self, connection: str, db: int, key: str, column: int) -> None:
        if key.startswith(self._own_prefix):
            prefix = self._own_prefix + "*"
        else:
            prefix = prefix_of(key)
            self._keys.add((connection, db, key), column)
            self._keys.add((EVERYONE, db, key), column)
        self._prefixes.add((connection, db, prefix), column)
        self._prefixes.add((EVERYONE, db, prefix), column)

    def _note_change(self, db: int, key: str, deleter: str | None) -> None:
        if key.startswith(self._own_prefix):
            return
        self._changes[db, key] = (self._commands, deleter)
        self._changes.move_to_end((db, key))
        if len(self._changes) > self._capacity:
            self._changes.popitem(last=False)

    def _deleter(self, db: int, key: str) -> str | None:
        """Who has deleted or flushed this key since it was last written."""
        if (change := self._changes.get((db, key))) is None:
            return None
        changed, deleter = change
        flushed, flusher = max(self._flushes.get(db, (0, "")), self._flushes.get(None, (0, "")))
        return deleter or (flusher if flushed > changed else None)


def prefix_of(key: str) -> str:
    """The family of a key: "user:*" for "user:7:name", and "cache:page:*" for "cache:page:home"."""
    match = PREFIX.match(key)
    return match[0] + "*" if match and match.end() < len(key) else key


def _by_connection(tally: Tally[Place]) -> defaultdict[str, list[Use]]:
    uses = defaultdict(list)
    for (connection, db, name), counts in tally.rows():
        uses[connection].append(Use(db, name, *counts))
    return uses


def _find(keys: list[Use], prefixes: list[Use], top: int) -> Findings:
    rebuilt = [use for use in keys if use.rebuilds >= LEAST_REBUILDS]
    reread = [use for use in keys if use.reads >= LEAST_READS]
    return Findings(
        rebuilt_keys=nlargest(top, rebuilt, key=lambda use: use.writes + use.deletes),
        repeated_reads=nlargest(top, reread, key=lambda use: use.reads),
        hot_prefixes=nlargest(top, prefixes, key=lambda use: use.reads + use.writes + use.deletes),
    )


def _interest(connection: Connection) -> tuple[bool, bool, int]:
    findings = connection.findings
    return bool(findings.rebuilt_keys), bool(findings.repeated_reads), connection.commands
