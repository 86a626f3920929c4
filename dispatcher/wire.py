"""Events from outside Python: the inbox's entries, and options given as JSON."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from .codec import decode
from .draft import Draft, draft
from .errors import InvalidEvent

EXAMPLE = '{"topic": "user.created", "data": {"id": 7}}'


def draft_from_entry(raw: bytes, max_size: int) -> Draft:
    """An object with `topic`, `data`, and any of `publish`'s options."""
    entry = decode(raw)
    if not isinstance(entry, dict) or "topic" not in entry:
        raise InvalidEvent(f"An entry is a JSON object with a topic, such as {EXAMPLE}.")
    topic, data = entry.pop("topic"), entry.pop("data", None)
    return draft(topic, data, options_from_json(entry), max_size)


def options_from_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Times are ISO 8601 with an offset, or Unix seconds."""
    converted = dict(options)
    if converted.get("headers") == []:  # PHP's json_encode of an empty array
        del converted["headers"]
    for name in ("at", "expires_at"):
        if converted.get(name) is not None:
            converted[name] = _moment(converted[name], name)
    return converted


def _moment(value: Any, what: str) -> datetime:
    try:
        if type(value) in (int, float):
            return datetime.fromtimestamp(value, UTC)
        if (moment := datetime.fromisoformat(value)).tzinfo:
            return moment
    except (TypeError, ValueError, OverflowError, OSError):
        pass
    raise InvalidEvent(
        f"{what} must be Unix seconds, or ISO 8601 with an offset, such as 2030-01-31T09:00:00Z."
    )
