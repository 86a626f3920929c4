"""Assembles each Lua script from its file, the shared files it includes, and the key map."""

import re
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from .keys import CHANNELS, FORMAT, KEYS

FOLDER = Path(__file__).with_name("lua")
FUNCTION = re.compile(r"^local function (\w+)\((?:[^\n]* end$|.*?^end$)", re.MULTILINE | re.DOTALL)
VARIABLES = re.compile(r"^local (\w+(?:, \w+)*) = .*$", re.MULTILINE)
DEFERRING = """local rest
{kept}
function rest()
{definitions}
local defined = {{{table}}}
rest = function() return defined end
return defined
end"""
# With `replicas` set, these wait for their copies.
PUBLISHING = ("publish", "publish_chunk", "forward")


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    flags, text = _read(name).split("\n", 1)
    parts: dict[str, str] = {}
    if not text.startswith("--- standalone"):
        _include("--- include: base\n" + text, parts)
    shared = "\n".join(parts.values())
    if usual := _directive("usually", text):
        shared, text = _defer_the_rest(shared, text, usual)
    source = "\n".join([flags, shared, text]).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())


def _read(name: str) -> str:
    text = (FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    text = re.sub(r"\bK\.(\w+)", lambda key: f"NS .. '{KEYS[key[1]]}'", text)
    text = re.sub(r"\bC\.(\w+)", lambda key: f"CHANNELS .. '{CHANNELS[key[1]]}'", text)
    return re.sub(r"(?<!')\bFORMAT\b", f"'{FORMAT}'", text)


def _directive(word: str, text: str) -> list[str]:
    return " ".join(re.findall(rf"^--- {word}: (.*)$", text, re.MULTILINE)).split()


def _include(text: str, parts: dict[str, str]) -> None:
    for name in _directive("include", text):
        if name not in parts:
            shared = _read(f"shared/{name}")
            _include(shared, parts)
            parts[name] = shared


def _defer_the_rest(shared: str, text: str, usual: list[str]) -> tuple[str, str]:
    """Redis defines a script's functions anew on each call, which costs more than a publish does.

    So a busy script names those that it usually needs, and the rest are defined on first use.
    """
    rare = {found[1]: found[0] for found in FUNCTION.finditer(shared) if found[1] not in usual}
    kept = FUNCTION.sub(lambda found: "" if found[1] in rare else found[0], shared)
    code = re.sub(r"--.*", "", kept + text)
    unused = [
        found[0]
        for found in VARIABLES.finditer(kept)
        if all(len(re.findall(rf"\b{name}\b", code)) == 1 for name in found[1].split(", "))
    ]
    kept = VARIABLES.sub(lambda found: "" if found[0] in unused else found[0], kept)
    definitions = "\n".join([*unused, *rare.values()])
    table = ", ".join(f"{name} = {name}" for name in rare)
    calls = re.compile(rf"(?<![\w.:])({'|'.join(rare)})\(")
    kept, text = (calls.sub(r"rest().\1(", each) for each in (kept, text))
    return DEFERRING.format(kept=kept, definitions=definitions, table=table), text
