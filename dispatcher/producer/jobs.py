"""A call of a task that has been published, and a group of them."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, TypeVar, cast

from ..connection.link import Operation, Wait
from ..model.errors import InvalidEvent, NotTracked, TaskFailed, TaskTimeout
from ..model.status import ENDED, RESULT_NOT_KEPT, DeliveryStatus, EventStatus
from ..model.steering import Reject
from ..model.units import LONGEST_SECONDS, Duration, seconds
from .producer import Producer

Result = TypeVar("Result", covariant=True)
SPOOL_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class JobSource:
    """What all the jobs of one task share."""

    producer: Callable[[], Producer]
    names: list[str]  # the handler's, then its previous ones
    topics: list[str]
    known_handlers: Collection[str]
    read_result: Callable[[Any], Any]

    def delivery(self, status: EventStatus) -> DeliveryStatus:
        """A pattern such as `#` gets the event too, and newer code may have renamed the task."""
        found = status.deliveries
        for name in self.names:
            if name in found:
                return found[name]
        others = [name for name in found if name not in self.known_handlers]
        if len(others) != 1:
            raise NotTracked(f"Job {status.id} went to {', '.join(found)}, not {self.names[0]}.")
        return found[others[0]]


def _deadline(timeout: Duration | None) -> float:
    wait = LONGEST_SECONDS if timeout is None else seconds(timeout, "timeout", InvalidEvent)
    return monotonic() + wait


class Job(Generic[Result]):
    """One call of a task. `task.job(id)` gives it again, in any process."""

    __slots__ = ("_source", "_topic", "id")

    def __init__(self, source: JobSource, id: str, topic: str | None) -> None:
        self._source, self.id, self._topic = source, id, topic

    def status(self) -> DeliveryStatus:
        """Its `state`, `attempt`, `progress` and `error` now."""
        return self._source.producer().link.perform(self._waiting(0))

    async def astatus(self) -> DeliveryStatus:
        return await self._source.producer().async_link.perform(self._waiting(0))

    def result(self, timeout: Duration | None = None) -> Result:
        """Waits through any retries for what it returns. Raises `TaskFailed` or `TaskTimeout`."""
        return self._source.producer().link.perform(self._result(_deadline(timeout)))

    async def aresult(self, timeout: Duration | None = None) -> Result:
        return await self._source.producer().async_link.perform(self._result(_deadline(timeout)))

    def cancel(self) -> bool:
        """Ends it unless it is running or has ended. Returns whether it did."""
        return self._source.producer().link.perform(self._ending(abort=False))

    async def acancel(self) -> bool:
        return await self._source.producer().async_link.perform(self._ending(abort=False))

    def abort(self) -> bool:
        """As `cancel`, and also interrupts it while it runs."""
        return self._source.producer().link.perform(self._ending(abort=True))

    async def aabort(self) -> bool:
        return await self._source.producer().async_link.perform(self._ending(abort=True))

    def _ending(self, abort: bool) -> Operation[bool]:
        producer, ended = self._source.producer(), False
        for topic in [self._topic] if self._topic else self._source.topics:
            ended |= yield from producer.cancel(self.id, topic, abort)
        return ended

    def _waiting(self, deadline: float) -> Operation[DeliveryStatus]:
        source, producer = self._source, self._source.producer()

        def has_ended(status: EventStatus) -> bool:
            return source.delivery(status).state in ENDED

        while True:
            spooled = producer.is_spooling
            for topic in [self._topic] if self._topic else source.topics:
                left = max(deadline - monotonic(), 0)
                if status := (yield from producer.status(self.id, topic, has_ended, left)):
                    return source.delivery(status)
            if not spooled or monotonic() >= deadline:
                raise NotTracked(
                    f"{source.names[0]} has no job {self.id!r}. It may be untracked, in the spool, "
                    "or over for more than a day."
                )
            yield Wait(Future(), SPOOL_CHECK_SECONDS)

    def _result(self, deadline: float) -> Operation[Result]:
        status = yield from self._waiting(deadline)
        if status.state != "succeeded":
            error = f": {status.error}" if status.error else "."
            if status.state in ENDED:
                raise TaskFailed(f"{self} is {status.state}{error}")
            raise TaskTimeout(f"{self} is still {status.state}{error}")
        if status.result is None and (status.error or "").startswith(RESULT_NOT_KEPT):
            raise TaskFailed(f"{self}: {status.error}")
        try:
            return cast(Result, self._source.read_result(status.result))
        except Reject as error:
            raise TaskFailed(f"{self} ran to its end, but: {error}") from None

    def __repr__(self) -> str:
        return f"<Job {self._source.names[0]} {self.id}>"


class JobGroup(Generic[Result]):
    """What `task.map` published. Iterating gives each item's job."""

    def __init__(self, source: JobSource, id: str, count: int) -> None:
        self._source, self.id, self.count = source, id, count

    def __iter__(self) -> Iterator[Job[Result]]:
        topic = self._source.topics[0]
        return (Job(self._source, f"{self.id}-{index}", topic) for index in range(self.count))

    def results(self, timeout: Duration | None = None) -> list[Result]:
        """In the order of the items. It raises for the first that has none."""
        link, deadline = self._source.producer().link, _deadline(timeout)
        return [link.perform(job._result(deadline)) for job in self]

    async def aresults(self, timeout: Duration | None = None) -> list[Result]:
        link, deadline = self._source.producer().async_link, _deadline(timeout)
        return [await link.perform(job._result(deadline)) for job in self]
