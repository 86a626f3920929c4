"""Where one event is. Redis knows, unless it is deep in a backlog; then the record does."""

from functools import partial

from dispatcher.record.database import read_fact
from dispatcher.record.progress import Progress
from dispatcher.record.record import Record
from dispatcher.record.settings import place_of
from dispatcher.record.views import RecordedDelivery, RecordedEvent
from dispatcher.store.operator import Operator, shown_place
from dispatcher.store.views import Delivery

from ..text import count, duration
from .search import ask_record
from .stored import Sizes, find_by_id

MOST_WITH_ONE_ID = 100
# A recorder that keeps up is never further behind.
CURRENT_WITHIN_SECONDS = 2.0


def locate(
    operator: Operator, sizes: Sizes, event_id: str, now: float
) -> tuple[list[Delivery], str]:
    """Its deliveries, and any reason to doubt them."""
    found, unsure = find_by_id(operator, sizes, event_id)
    if not unsure:
        return found, ""
    answer, problem = ask_record(operator.settings, partial(_ask, event_id))
    if answer:
        events, progress = answer
        problem = _why_behind(operator, progress, now)
        found += (
            _as_waiting(event, each)
            for event in events
            for each in event.deliveries
            if each.handler in unsure and _is_due(each, now)
        )
    backlog = count(sum(sizes[name, "waiting"] for name in unsure), "delivery", "deliveries")
    return found, problem and f"Only the record can search the {backlog} waiting. {problem}"


def _ask(event_id: str, record: Record) -> tuple[list[RecordedEvent], Progress]:
    # First, so that the events are at least as recent as it says.
    with record.database.transaction() as connection:
        progress = Progress(**read_fact(connection, "progress") or {"address": ""})
    return list(record.events(ids=[event_id], limit=MOST_WITH_ONE_ID)), progress


def _why_behind(operator: Operator, progress: Progress, now: float) -> str:
    journal, age = operator.journal(), now - progress.whole_at / 1000
    if progress.loss or progress.pending_bytes or progress.copying_from is not None:
        return "It has yet to catch up with Redis."
    is_kept = any(each.place == place_of(operator.settings) for each in journal.recorders)
    if journal.is_on and is_kept and (not journal.unread_bytes or age < CURRENT_WITHIN_SECONDS):
        return ""
    return f"It was last up to date {duration(age)} ago. A running subscriber keeps it so."


def _is_due(delivery: RecordedDelivery, now: float) -> bool:
    """Nothing is journaled when a retry's wait ends."""
    if delivery.state == "retrying" and delivery.next_at:
        return delivery.next_at.timestamp() <= now
    return delivery.state in ("waiting", "running")


def _as_waiting(event: RecordedEvent, delivery: RecordedDelivery) -> Delivery:
    return Delivery(
        handler=delivery.handler,
        place="running"
        if delivery.state == "running"
        else shown_place(delivery.handler, "waiting"),
        raw=b"",
        id=event.id,
        topic=event.topic,
        key=event.key,
        headers=event.headers,
        data=event.data,
        published_at=event.published_at.timestamp(),
        attempts=len(delivery.attempts) if delivery.state == "retrying" else 0,
        at=delivery.changed_at.timestamp(),
        error=delivery.attempts[-1].error if delivery.attempts else None,
        traceback=None,
        ref="",
        tenant=event.tenant,
    )
