"""What a producer asks of the store, as operations that either link can perform."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import orjson

from ..draft import DEDUPE_MS, Draft
from ..errors import ConfigError, Full, RequestFailed, RequestTimeout, Unavailable
from ..settings import Settings
from .endpoint import Argument, Call, Endpoint
from .link import Link, Operation
from .senders import Sender, origin, random_id

if TYPE_CHECKING:
    from .async_link import AsyncLink
    from .spool import Spool

# Replies of `lua/publish_chunk.lua`.
NEXT_CHUNK, CHUNK_AGAIN = -1, -3


def event_arguments(draft: Draft, event_id: str, sender: str, stamp: int) -> list[Argument]:
    """An event as the scripts take it."""
    options = orjson.dumps(draft.options) if draft.options else b""
    return [draft.topic, sender, stamp, options, orjson.dumps(event_id) + draft.after_id]


def unsent_arguments(draft: Draft) -> list[Argument]:
    """For an event that goes in a call which is itself safe to repeat."""
    event_id = draft.id or random_id()
    return event_arguments(draft, event_id, *origin(event_id, draft.topic))


class Producer:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.endpoint = Endpoint(settings)
        # With a spool, half of the deadline is kept for the disk, and a dead Redis isn't awaited.
        self._patience = (
            (settings.deadline / 2, 3) if settings.spool else (settings.deadline, 10**6)
        )
        self.link = Link(self.endpoint, *self._patience)
        self._senders: list[Sender] = []
        self._spool: Spool | None = None
        self._pid = 0

    @cached_property
    def async_link(self) -> "AsyncLink":
        from .async_link import AsyncLink

        return AsyncLink(self.endpoint, *self._patience)

    def _start_in_this_process(self) -> None:
        spool = None
        if self.settings.spool:
            from .spool import Spool

            spool = Spool(self.settings.spool, self.settings)
            spool.resume()
        # Threads may race here, and must end up with one spool between them.
        if self._pid != os.getpid():
            self._senders, self._spool, self._pid = [], spool, os.getpid()

    def publish(self, draft: Draft) -> Operation[str]:
        if self._pid != os.getpid():
            yield self._start_in_this_process
        sender = None
        if draft.id:
            event_id, (name, stamp) = draft.id, origin(draft.id, draft.topic)
        else:
            try:
                sender = self._senders.pop()
            except IndexError:
                sender = Sender()
            event_id, name, stamp = sender.next_id(draft.topic), sender.name, sender.stamp
        try:
            if self._spool and self._spool.in_use and "live" not in draft.options:
                name = name if draft.id else ""  # never sent, so Redis needn't remember a sender
                raise Unavailable("Earlier events are still in the spool.")
            yield Call("publish", event_arguments(draft, event_id, name, stamp))
        except Unavailable as error:
            error.event_id = event_id
            if "live" in draft.options:
                raise
            again = draft._replace(options={"dedupe_for": DEDUPE_MS} | draft.options)
            yield self._spooling(
                Call("publish", event_arguments(again, event_id, name, stamp)), error
            )
        else:
            if sender:
                self._senders.append(sender)
        return event_id

    def publish_chunk(self, header: dict[str, Any], bodies: Iterable[bytes]) -> Operation[int]:
        """Returns the script's reply; see `lua/publish_chunk.lua`."""
        if self._pid != os.getpid():
            yield self._start_in_this_process
        call = Call("publish_chunk", [orjson.dumps(header), *bodies])
        live = "live" in header["options"]
        try:
            if self._spool and self._spool.in_use and not live:
                raise Unavailable("Earlier events are still in the spool.")
            while (reply := (yield call)) == CHUNK_AGAIN:
                pass
            return int(reply)
        except Unavailable as error:
            error.event_id = header["id"]
            if live:
                raise
            again = orjson.dumps({"dedupe_for": DEDUPE_MS} | header)
            yield self._spooling(Call(call.script, [again, *call.arguments[1:]]), error)
            return NEXT_CHUNK

    def _spooling(self, call: Call, error: Unavailable) -> Callable[[], None]:
        # A full Redis is a signal to slow down, which a spool would only hide.
        if not self._spool or isinstance(error, Full):
            raise error
        return partial(_add_to_spool, self._spool, call, error)

    def cancel(self, event_id: str) -> Operation[bool]:
        return bool((yield Call("cancel", [orjson.dumps(event_id), random_id()])))

    def results(self, group_id: str) -> Operation[list[Any]]:
        results: list[Any] = []
        while page := (yield Call("results", [group_id, len(results)])):
            results += map(orjson.loads, page)
        if page is None:
            raise ConfigError(
                f"There is no group {group_id!r} with a summary. Results are kept for groups "
                "published with summary=, until a day after it fires."
            )
        return results

    def request(self, draft: Draft, timeout: float) -> Operation[Any]:
        ends_at, sender = monotonic() + timeout, Sender()
        event_id = sender.next_id(draft.topic)
        draft.options.update(reply=event_id, expires_in=int(timeout * 1000))
        names = yield Call("request", event_arguments(draft, event_id, sender.name, sender.stamp))
        if len(names) != 1:
            found = ", ".join(sorted(name.decode() for name in names)) or "none is declared"
            raise RequestFailed(f"A request to {draft.topic} needs exactly one handler: {found}.")
        key = self.endpoint.key("reply", event_id)
        while (left := ends_at - monotonic()) > 0:
            # Moving the answer onto its own list reads it, and leaves it there for a resend.
            wait = f"{max(min(left, self.link.timeout / 2), 0.001):.3f}"
            if reply := (yield Call(None, ["BLMOVE", key, key, "LEFT", "LEFT", wait])):
                answer = orjson.loads(reply)
                if "error" in answer:
                    raise RequestFailed(f"{names[0].decode()} failed: {answer['error']}")
                return answer["result"]
        raise RequestTimeout(f"{names[0].decode()} didn't answer within {timeout:g} s.")


def _add_to_spool(spool: "Spool", call: Call, cause: Unavailable) -> None:
    try:
        spool.add(call)
    except Unavailable as error:
        raise type(error)(f"{cause} {error}", cause.event_id) from None
