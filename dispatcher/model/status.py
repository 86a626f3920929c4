"""What has become of a tracked event."""

from dataclasses import dataclass
from typing import Any, Literal

State = Literal[
    "running", "retrying", "waiting", "delayed", "dead", "cancelled", "expired", "succeeded"
]
# An event is in the first of these that any of its deliveries is in.
STATES: tuple[State, ...] = State.__args__  # type: ignore[attr-defined]
ENDED = STATES[STATES.index("dead") :]
RESULT_NOT_KEPT = "The handler ran to its end, but "  # how such an error begins


@dataclass(frozen=True)
class Progress:
    """What the handler last gave to `event.progress`."""

    done: float | None = None
    total: float | None = None
    note: str | None = None


@dataclass(frozen=True)
class DeliveryStatus:
    """What has become of a tracked event at one handler."""

    state: State
    attempt: int
    progress: Progress
    result: Any  # what the handler returned
    error: str | None  # the last one


@dataclass(frozen=True)
class EventStatus:
    """What has become of a tracked event, at each of its handlers."""

    id: str
    topic: str
    deliveries: dict[str, DeliveryStatus]  # by handler, or under "unrouted"
    version: int  # rises with each change

    @property
    def state(self) -> State:
        return min((each.state for each in self.deliveries.values()), key=STATES.index)

    @property
    def ended(self) -> bool:
        return self.state in ENDED
