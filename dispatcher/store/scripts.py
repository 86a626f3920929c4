"""Assembles each Lua script from its file, the shared files it includes, and the key map."""

import re
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from .keys import CHANNELS, FORMAT, KEYS

FOLDER = Path(__file__).with_name("lua")
# With `replicas` set, these wait for their copies.
PUBLISHING = ("publish", "publish_chunk", "forward")


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    flags, text = (FOLDER / f"{name}.lua").read_text(encoding="utf-8").split("\n", 1)
    parts: dict[str, str] = {}
    if not text.startswith("--- standalone"):
        _include("--- include: base\n" + text, parts)
    source = "\n".join([flags, *parts.values(), text])
    source = re.sub(r"\bK\.(\w+)", lambda key: f"NS .. '{KEYS[key[1]]}'", source)
    source = re.sub(r"\bC\.(\w+)", lambda key: f"CHANNELS .. '{CHANNELS[key[1]]}'", source)
    encoded = re.sub(r"(?<!')\bFORMAT\b", f"'{FORMAT}'", source).encode()
    return Script(encoded, sha1(encoded, usedforsecurity=False).hexdigest().encode())


def _include(text: str, parts: dict[str, str]) -> None:
    for name in " ".join(re.findall(r"^--- include: (.*)$", text, re.MULTILINE)).split():
        if name not in parts:
            shared = (FOLDER / "shared" / f"{name}.lua").read_text(encoding="utf-8")
            _include(shared, parts)
            parts[name] = shared
