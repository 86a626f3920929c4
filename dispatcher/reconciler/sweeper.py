"""The heartbeat, and the store's timers: dead owners, schedules, groups and history."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from ..store.claims import Outcome
from ..store.maintenance import Maintenance
from .schedules import Schedules

log = logging.getLogger("dispatcher")

IDLE_SECONDS = 6.0
# After being cut off or frozen itself, a sweeper gives the others this long to come back.
GRACE_SECONDS = 6.0
LATE_SECONDS, LOG_EVERY_SECONDS = 1.0, 60.0


class Lease(NamedTuple):
    seconds: float
    accepted: Callable[[], int]  # the call whose hand-over the runner last took


class Departure(NamedTuple):
    runner: str
    outcomes: Mapping[str, Mapping[str, Outcome]]  # by queue and ticket
    stopped: bool  # with its subscriber, on purpose


class Sweeper:
    def __init__(self, maintenance: Maintenance) -> None:
        self._maintenance, self._schedules = maintenance, Schedules(maintenance)
        self.leases: dict[str, Lease] = {}  # by runner
        self.subscriber: tuple[str, str] | None = None  # its app and its id
        self.reconnected = True
        self._departures: deque[Departure] = deque()
        self._notes: deque[tuple[str, Mapping[str, object]]] = deque()
        self._expected_at: float | None = None
        self._grace_until = 0.0
        self._clock: tuple[float, int] | None = None  # ours and Redis's, at the last sweep
        self._logged_at: dict[str, float] = {}

    def note(self, runner: str, fields: Mapping[str, object]) -> None:
        self._notes.append((runner, fields))

    def depart(self, departure: Departure) -> None:
        self._departures.append(departure)

    @property
    def owes_departures(self) -> bool:
        return bool(self._departures)

    def sweep(self) -> tuple[dict[str, Any], float]:
        """Returns the store's reply, and the seconds until the next sweep."""
        began, dead = monotonic(), self._report_departures()
        notes, reconnected, self.reconnected = list(self._notes), self.reconnected, False
        self._note_lateness(self._expected_at)
        self._expected_at = min(self._expected_at or began, began)
        leases = self.leases.copy()
        reply = self._maintenance.sweep(
            {
                runner: (round(each.seconds * 1000), each.accepted())
                for runner, each in leases.items()
            },
            seen_after=self._clock[1] if self._clock else 0,
            notes=dict(notes),
            judge_until=self._judge_until(),
            reconnected=reconnected,
            awaited=(not leases and self.subscriber) or False,
            skip=self._schedules.left_to_others(),
        )
        self._note_lateness(self._expected_at)
        self._clock = (monotonic(), reply["now"])
        for _ in notes:
            self._notes.popleft()
        self._log(reply)
        reply["dead"] = [*dead, *reply["dead"]]
        for schedule in reply["schedules"]:
            self._schedules.fire(schedule, reply["now"] / 1000)
        longest = min([IDLE_SECONDS, *(each.seconds * 0.4 for each in leases.values())])
        pause = (
            0
            if reply["schedules"]
            else min(reply["next"] / 1000, 1 if self._departures else longest, longest)
        )
        self._expected_at = monotonic() + pause
        return reply, pause

    def _report_departures(self) -> list[dict[str, Any]]:
        dead: list[dict[str, Any]] = []
        for departure in list(self._departures):
            died, error = self._maintenance.leave(*departure)
            dead += _logged(died)
            if error:
                self._log_error(f"putting back what runner {departure.runner} held", error)
            else:
                self._departures.remove(departure)
                self.leases.pop(departure.runner, None)
        return dead

    def _log(self, reply: Mapping[str, Any]) -> None:
        for each in reply["requeued"]:
            log.warning(
                "Subscriber %s on %s %s. Deliveries put back: %d",
                *(each.get("pid"), each.get("host"), each["reason"], each["released"]),
            )
        _logged(reply["dead"])
        for timer, error in reply["errors"].items():
            self._log_error(f"the timer {timer!r}", error)

    def _log_error(self, what: str, error: str) -> None:
        if monotonic() - self._logged_at.get(what, -LOG_EVERY_SECONDS) >= LOG_EVERY_SECONDS:
            self._logged_at[what] = monotonic()
            log.error("Redis can't go on with %s, and is asked again: %s", what, error)

    def _note_lateness(self, expected_at: float | None) -> None:
        if expected_at is not None and monotonic() - expected_at > LATE_SECONDS:
            self._grace_until = monotonic() + GRACE_SECONDS

    def _judge_until(self) -> int:
        """On Redis's clock. A sweep that waited out a frozen Redis mustn't judge on arrival."""
        if monotonic() < self._grace_until:
            return 0
        if not self._clock:
            return 2**53
        return int(self._clock[1] + (monotonic() - self._clock[0] + LATE_SECONDS) * 1000)


def _logged(dead: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Dead letters that no runner lived to report."""
    for each in dead:
        log.error(
            "%s gave up on event %s, attempt %d: %s\n%s",
            *(each["handler"], each["event_id"], each["attempt"], each["error"]),
            each.get("traceback", "").rstrip(),
            extra={name: each[name] for name in ("handler", "event_id", "topic", "attempt")},
        )
    return dead
