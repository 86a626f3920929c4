"""Turning other producers' lists and channels into events."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from ..adoption import Adoption
from ..codec import decode
from ..draft import Draft, draft
from ..errors import InvalidEvent
from ..store.endpoint import Endpoint
from ..store.senders import Sender
from ..store.upkeep import Batch, Stage, Unreadable, Upkeep
from ..wire import draft_from_entry
from .duty import Duty
from .sweeper import IDLE_SECONDS

log = logging.getLogger("dispatcher")

POLL_SECONDS = 0.25
MOST_UNSTORED_BYTES = 64 * 2**20


class Reader:
    def __init__(self, endpoint: Endpoint, adoption: Adoption) -> None:
        self.adoption = adoption
        self._max_size = endpoint.settings.max_event_size
        self._upkeep = Upkeep(endpoint)
        self.duty = Duty(f"reader of the {adoption.source}", self.step)
        self.caught_up = False

    def step(self) -> float:
        raise NotImplementedError

    def hear(self, message: bytes | None) -> None:
        """A message on its channel, or None when one may have been missed."""
        self.caught_up = False
        self.duty.nudge()

    def stop(self) -> None:
        self.duty.stop(wait_seconds=1.0)
        self._upkeep.link.close()

    def _events(self, entries: Iterable[bytes]) -> Iterator[Draft | Unreadable]:
        topic = self.adoption.topic
        for raw in entries:
            try:
                if topic:
                    yield draft(topic, decode(raw), {}, self._max_size)
                else:
                    yield draft_from_entry(raw, self._max_size)
            except InvalidEvent as error:
                yield Unreadable(raw, f"InvalidEvent: in the {self.adoption.source}: {error}")


class ListReader(Reader):
    """Stages a batch, publishes it idempotently, then drops it, so a crash anywhere is safe."""

    def __init__(self, endpoint: Endpoint, adoption: Adoption) -> None:
        super().__init__(endpoint, adoption)
        self._stage = Stage(endpoint, str(adoption.list_name), adoption.pushed)
        self._published: Batch | None = None

    def step(self) -> float:
        batch, self._published = self._stage.advance(self._published), None
        self.caught_up = batch is False
        if isinstance(batch, Batch):
            reader = f"{self.adoption.list_name} {batch.epoch.decode()}"
            events = self._events(batch.entries)
            self._upkeep.forward(events, reader=reader, number=batch.number.decode())
            self._published = batch
            return 0
        if batch or not self.adoption.channel:
            return POLL_SECONDS
        # The sweep itself looks at the inbox.
        return IDLE_SECONDS if self.adoption.topic else 3600

    def stop(self) -> None:
        super().stop()
        self._stage.link.close()


class ChannelReader(Reader):
    """Every subscriber offers what it hears, and the store takes one's."""

    def __init__(self, endpoint: Endpoint, adoption: Adoption, runner: Callable[[], str]) -> None:
        super().__init__(endpoint, adoption)
        self._runner = runner
        self._heard: deque[bytes] = deque()
        self._bytes_heard = self._bytes_stored = 0
        self._batch: list[bytes] = []
        self._sender = Sender()
        self._overflowing = False

    def hear(self, message: bytes | None) -> None:
        if message is None:
            return
        overflowing = self._bytes_heard - self._bytes_stored > MOST_UNSTORED_BYTES
        if not overflowing:
            self._bytes_heard += len(message) + 64
            self._heard.append(message)
        elif not self._overflowing:
            log.error("The %s outruns Redis, and messages are being lost", self.adoption.source)
        self._overflowing = overflowing
        super().hear(message)

    def step(self) -> float:
        if not self._batch:
            size = 0
            while self._heard and len(self._batch) < 200 and size < 2**20:
                self._batch.append(self._heard.popleft())
                size += len(self._batch[-1])
            self._sender.next_id("")
        self.caught_up = not self._batch
        if self.caught_up:
            return 3600
        if not (runner := self._runner()):
            return POLL_SECONDS
        self._upkeep.forward(
            self._events(self._batch),
            reader=self._sender.name,
            number=str(self._sender.stamp),
            channel=str(self.adoption.channel),
            runner=runner,
        )
        self._bytes_stored += sum(len(message) + 64 for message in self._batch)
        self._batch = []
        return 0
