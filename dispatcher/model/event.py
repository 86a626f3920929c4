"""An event, as a handler or a listener sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

import orjson

from .codec import encode
from .encoded_event import EncodedEvent, PublishOptions
from .errors import DispatcherError, InvalidEvent
from .ids import emitted_id
from .topics import Payload, Topic
from .tracing import encode_for_later

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Data = TypeVar("Data", default=Any)
else:
    from typing import TypeVar

    Data = TypeVar("Data")

MOST_EMITS, MOST_EMITTED_BYTES = 10_000, 16 * 2**20
MOST_CHECKPOINT_BYTES, LONGEST_NOTE = 65_536, 500


@dataclass(frozen=True)
class Context:
    """What all the events of one handler in one runner share."""

    handler: str | None = None
    state: Any = None
    max_event_size: int = 2**20
    on_progress: Callable[["Event"], None] = lambda event: None


class Event(Generic[Data]):
    """What a handler gets. `Event[Model]` in its annotation makes `data` a `Model`."""

    __slots__ = (
        "_context",
        "_due",
        "_emitted_bytes",
        "_headers",
        "_key",
        "_state",
        "_ticket",
        "data",
        "emitted",
        "id",
        "topic",
    )

    id: str
    topic: str
    data: Data
    _emitted_bytes: int
    emitted: list[EncodedEvent] | None  # None once it is too late to emit

    def __init__(self, fields: list[Any], context: Context, ticket: bytes = b"") -> None:
        """`fields` is a stored entry; see `envelope`."""
        self._due, self._state, self.id, self.topic, self._key, self._headers, self.data = fields
        self._context, self._ticket = context, ticket
        self.emitted = []

    def _stored(self, field: str, default: Any = None) -> Any:
        return self._state.get(field, default) if self._state else default

    @property
    def key(self) -> str | None:
        return self._key or None

    @property
    def tenant(self) -> str | None:
        return self._stored("tenant")  # type: ignore[no-any-return]

    @property
    def headers(self) -> dict[str, str]:
        return self._headers or {}

    @property
    def published_at(self) -> datetime:
        """On Redis's clock."""
        return datetime.fromtimestamp(self._stored("published", self._due) / 1000, UTC)

    @property
    def attempt(self) -> int:
        """1 on the first run."""
        return int(self._stored("attempts", 0)) + 1

    @property
    def replayed(self) -> bool:
        """Whether `replay` sent it again."""
        return bool(self._stored("replayed"))

    @property
    def checkpoint(self) -> Any:
        """The last one given to `progress`, by this attempt or an earlier one. None at first."""
        return orjson.loads(self._stored("checkpoint", "null"))

    @property
    def handler(self) -> str | None:
        """The name of the handler that it was delivered to."""
        return self._context.handler

    @property
    def state(self) -> Any:
        """What the app's `lifespan` yielded."""
        return self._context.state

    def progress(
        self,
        done: float | None = None,
        total: float | None = None,
        *,
        note: str | None = None,
        checkpoint: object = None,
    ) -> None:
        """Says how far the handler is. It never waits, and the latest is stored within 0.1 s."""
        if not all(each is None or isinstance(each, int | float) for each in (done, total)):
            raise InvalidEvent("progress takes numbers, as in event.progress(3, 10).")
        report = {"done": done, "total": total, "note": note and str(note)[:LONGEST_NOTE]}
        fields = {"progress": encode(report, "progress").decode()}
        if checkpoint is not None:
            if len(encoded := encode(checkpoint, "checkpoint")) > MOST_CHECKPOINT_BYTES:
                raise InvalidEvent("A checkpoint can be 64 KiB. Store more elsewhere, and name it.")
            fields["checkpoint"] = encoded.decode()
        self._state = (self._state or {}) | fields
        self._context.on_progress(self)

    @overload
    def emit(
        self, topic: Topic[Payload], data: Payload, **options: Unpack[PublishOptions]
    ) -> str: ...
    @overload
    def emit(self, topic: str, data: object = None, **options: Unpack[PublishOptions]) -> str: ...

    def emit(self, topic: Any, data: object = None, **options: Unpack[PublishOptions]) -> str:
        """Publishes an event if, and when, this delivery succeeds. Returns its id.

        It has this event's headers and tenant, unless it is given others.
        """
        if self.emitted is None:
            raise DispatcherError(
                "emit works only while the event's handler runs. Use app.publish."
            )
        if self._headers and isinstance(given := options.get("headers") or {}, dict):
            options["headers"] = self._headers | given
        emitted = encode_for_later(topic, data, options, self._context.max_event_size)
        size = len(emitted.after_id) + (self._emitted_bytes if self.emitted else 0)
        if len(self.emitted) >= MOST_EMITS or (self.emitted and size > MOST_EMITTED_BYTES):
            raise InvalidEvent(
                f"One delivery can emit {MOST_EMITS:,} events, or 16 MiB. Use app.publish_many."
            )
        self._emitted_bytes = size
        emitted.id = emitted.id or emitted_id()
        emitted.options["cause"] = self.id
        if state := self._state:
            if "tenant" not in options and (tenant := state.get("tenant")):
                emitted.options["tenant"] = tenant
            if state.get("reports_dead"):
                emitted.options["reports_dead"] = True
        self.emitted.append(emitted)
        return emitted.id

    def __repr__(self) -> str:
        return f"<Event {self.topic} {self.id}>"
