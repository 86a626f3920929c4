"""Failures in the log: a WARNING for an attempt, and one ERROR for giving up."""

import logging
from contextlib import ExitStack
from time import monotonic

from .. import logs
from ..model.event import Event
from ..store.claims import Outcome
from . import sentry
from .handler_state import HandlerState
from .outcomes import HEADING

log = logging.getLogger("dispatcher")

MOST_WARNINGS_PER_SECOND = 100  # for one handler
_warned: dict[str, list[float]] = {}  # by handler: since when, and how many since then


def gives_up(handler: HandlerState, event: Event | None, outcome: Outcome) -> bool:
    """As `store/lua/parts/delivery/retry.lua` will decide."""
    if "together" in outcome or (event and event._stored("reply")):
        return False
    exhausted = (
        not outcome.get("spared") and (event.attempt if event else 1) >= handler.most_attempts
    )
    return bool(exhausted or outcome.get("final") or outcome.get("unreadable"))


def report(
    handler: HandlerState,
    event: Event | None,
    outcome: Outcome,
    error: BaseException,
    final: bool,
    sentry_scope: object,
) -> None:
    if not final and (outcome.get("asked") or "together" in outcome or _is_flooding(handler.name)):
        return
    name, summary, details = handler.name, outcome["error"], outcome["traceback"].rstrip()
    fields: dict[str, object] = {"handler": name}
    fields |= (
        {"event_id": event.id, "topic": event.topic, "attempt": event.attempt} if event else {}
    )
    what = f"event {event.id}, attempt {event.attempt}" if event else "an entry"
    with ExitStack() as stack:
        if sentry.is_on():
            stack.enter_context(sentry.reporting(sentry_scope, fields, error if final else None))
        if final:
            fields[logs.TRACEBACK] = details if details.startswith(HEADING) else None
            log.error("%s gave up on %s: %s", name, what, summary, exc_info=error, extra=fields)
        else:
            log.warning("%s failed on %s: %s\n%s", name, what, summary, details, extra=fields)


def _is_flooding(handler: str) -> bool:
    """Every failure is still counted, and is in the record."""
    now = monotonic()
    window = _warned.setdefault(handler, [now, 0])
    if now - window[0] > 1:
        window[:] = now, 0
    window[1] += 1
    if window[1] == MOST_WARNINGS_PER_SECOND + 1:
        log.warning(
            "%s is failing too often to log each attempt", handler, extra={"handler": handler}
        )
    return window[1] > MOST_WARNINGS_PER_SECOND
