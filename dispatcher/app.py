"""The object that an application declares handlers on and publishes through."""

import inspect
import os
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, Unpack, cast
from weakref import WeakSet

from . import schedule, tracing
from .adoption import Adoption, adopted_channel, adopted_list
from .draft import PublishOptions, Timing, draft, label
from .errors import ConfigError, InvalidEvent
from .group import Group, GroupWriter
from .handler import Handler, HandlerOptions, check_name, make_handler
from .settings import Settings, load_settings, parse_table
from .store import declaring
from .store.link import Operation
from .store.producer import Producer
from .topics import check_pattern
from .units import Duration, seconds

if TYPE_CHECKING:
    from .live import AsyncListener, Listener, OnGap, Switchboard
    from .subscriber.drain import Drained

Function = TypeVar("Function", bound=Callable[..., Any])
Middleware = TypeVar("Middleware", bound=Callable[[Any], Iterator[None]])
Item = TypeVar("Item")


class Dispatcher:
    """Nothing is read or connected until it is used. Any setting may be given as an argument."""

    _in_use: ClassVar["WeakSet[Dispatcher]"] = WeakSet()
    _overrides: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        name: str,
        *,
        url: str | None = None,
        namespace: str | None = None,
        release: str | None = None,
        spool: str | os.PathLike[str] | None = None,
        lifespan: Any = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.name = check_name(name, "app")
        self.lifespan = lifespan
        self.handlers: dict[str, Handler] = {}
        self._middlewares: list[Callable[[Any], AbstractContextManager[None]]] = []
        self.adoptions: list[Adoption] = []
        settings.update(url=url, namespace=namespace, release=release, spool=spool)
        self._arguments = parse_table(Settings, settings, Path())
        self._config = config
        self._producers: dict[int, Producer] = {}

    @cached_property
    def settings(self) -> Settings:
        self._in_use.add(self)
        return replace(load_settings(self._config, **self._arguments), **self._overrides)

    @staticmethod
    @contextmanager
    def _all_using(**overrides: Any) -> Iterator[None]:
        """For `dispatcher.testing`: settings that beat every app's own, for a while."""

        def switch(to: dict[str, Any]) -> None:
            Dispatcher._overrides = to
            for app in list(Dispatcher._in_use):
                app._producers.clear()
                for cached in ("settings", "_switchboard"):
                    vars(app).pop(cached, None)

        before = Dispatcher._overrides
        switch(overrides)
        try:
            yield
        finally:
            switch(before)

    @property
    def producer(self) -> Producer:
        """This process's. A parent's stays, since dropping it would unregister shared sockets."""
        try:
            return self._producers[os.getpid()]
        except KeyError:
            pass
        return self._producers.setdefault(os.getpid(), Producer(self.settings))

    @cached_property
    def _switchboard(self) -> "Switchboard":
        from .live import Switchboard

        return Switchboard(self.producer.endpoint)

    def on(
        self, topic: str, *topics: str, **options: Unpack[HandlerOptions]
    ) -> Callable[[Function], Function]:
        """Declares a handler for every event that matches a topic or a pattern."""
        if callable(topic):
            raise ConfigError('@app.on needs a topic, as in @app.on("user.created").')
        return self._registering([check_pattern(each) for each in (topic, *topics)], options)

    def cron(
        self,
        expression: str,
        *,
        timezone: str = "UTC",
        overlap: bool = False,
        missed: Literal["once", "skip"] = "once",
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Function], Function]:
        """Declares a handler that runs by a cron expression, on one subscriber."""
        rule = schedule.with_policy(schedule.cron(expression, timezone), overlap, missed)
        return self._registering([], options, rule)

    def every(
        self,
        interval: Duration,
        *,
        overlap: bool = False,
        missed: Literal["once", "skip"] = "once",
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Function], Function]:
        """Declares a handler that runs at each multiple of an interval, on one subscriber."""
        rule = schedule.with_policy(schedule.every(interval), overlap, missed)
        return self._registering([], options, rule)

    def _registering(
        self, topics: list[str], options: Mapping[str, Any], rule: schedule.Schedule | None = None
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self._add(make_handler(self.name, function, topics, options, rule))
            return function

        return register

    def _add(self, handler: Handler) -> None:
        for other in self.handlers.values():
            handler.check_beside(other)
        self.handlers[handler.name] = handler

    def middleware(self, function: Middleware) -> Middleware:
        """Wraps every attempt in a generator that takes the event and yields once."""
        if not inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"The middleware {function.__name__} must be a plain `def` that takes the event "
                "and yields where the handler runs. It wraps async handlers too."
            )
        self._middlewares.append(contextmanager(function))
        return cast(Middleware, function)

    @property
    def middlewares(self) -> list[Callable[[Any], AbstractContextManager[None]]]:
        """Outermost first. A runner asks after the lifespan, which may have set tracing up."""
        return [tracing.processing, *self._middlewares] if tracing.is_on() else self._middlewares

    def adopt_list(
        self,
        name: str,
        *,
        topic: str,
        pushed: Literal["left", "right"] = "left",
        wake: str | None = None,
    ) -> None:
        """Turns each JSON value that a producer pushes onto a list into an event."""
        self._adopt(adopted_list(name, topic, pushed, wake))

    def adopt_channel(self, name: str, *, topic: str) -> None:
        """Turns each JSON message on a channel into an event."""
        self._adopt(adopted_channel(name, topic))

    def _adopt(self, adoption: Adoption) -> None:
        if any(adoption.source == other.source for other in self.adoptions):
            raise ConfigError(f"The {adoption.source} is adopted twice.")
        self.adoptions.append(adoption)

    def publish(self, topic: str, data: object = None, **options: Unpack[PublishOptions]) -> str:
        """Stores an event for every matching handler, and returns its id."""
        producer = self.producer
        return producer.link.perform(_publishing(producer, topic, data, options))

    async def apublish(
        self, topic: str, data: object = None, **options: Unpack[PublishOptions]
    ) -> str:
        producer = self.producer
        return await producer.async_link.perform(_publishing(producer, topic, data, options))

    def publish_many(
        self,
        topic: str,
        items: Iterable[Item],
        *,
        key: Callable[[Item], object] | None = None,
        summary: str | None = None,
        **options: Unpack[Timing],
    ) -> Group:
        """Publishes each item as an event. `summary` is a topic to publish after the last ends."""
        with tracing.producing(topic, options) as (traced, attributes):
            writer = GroupWriter(self.producer, topic, items, key, summary, traced)
            group = self.producer.link.perform(writer.write(items))
            attributes[tracing.COUNT] = group.count
            return group

    async def apublish_many(
        self,
        topic: str,
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        key: Callable[[Item], object] | None = None,
        summary: str | None = None,
        **options: Unpack[Timing],
    ) -> Group:
        with tracing.producing(topic, options) as (traced, attributes):
            writer = GroupWriter(self.producer, topic, items, key, summary, traced)
            group = await self._awrite(writer, items)
            attributes[tracing.COUNT] = group.count
            return group

    async def _awrite(
        self, writer: GroupWriter, items: Iterable[Any] | AsyncIterable[Any]
    ) -> Group:
        perform = self.producer.async_link.perform
        if not isinstance(items, AsyncIterable):
            return await perform(writer.write(items))
        try:
            async for item in items:
                if writer.add(item):
                    await perform(writer.flush())
        except InvalidEvent:
            await perform(writer.flush())
            raise
        return await perform(writer.flush(last=True))

    def results(self, group_id: str) -> list[Any]:
        """What the handlers of a group with a summary have returned, in order of finishing."""
        return self.producer.link.perform(self.producer.results(group_id))

    async def aresults(self, group_id: str) -> list[Any]:
        return await self.producer.async_link.perform(self.producer.results(group_id))

    def request(
        self,
        topic: str,
        data: object = None,
        *,
        timeout: Duration = 5,
        key: str | int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Returns what the topic's one handler returns."""
        return self.producer.link.perform(self._requesting(topic, data, timeout, key, headers))

    async def arequest(
        self,
        topic: str,
        data: object = None,
        *,
        timeout: Duration = 5,
        key: str | int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        operation = self._requesting(topic, data, timeout, key, headers)
        return await self.producer.async_link.perform(operation)

    def _requesting(
        self, topic: str, data: object, timeout: Duration, key: object, headers: object
    ) -> Operation[Any]:
        wait = seconds(timeout, "timeout", InvalidEvent)
        with tracing.producing(topic, {"key": key, "headers": headers}) as (traced, _):
            event = draft(topic, data, traced, self.settings.max_event_size)
            return (yield from self.producer.request(event, wait))

    def cancel(self, event_id: str | int) -> bool:
        """Removes an event that is still delayed. Returns whether there was one."""
        return self.producer.link.perform(self.producer.cancel(label(event_id, "event_id")))

    async def acancel(self, event_id: str | int) -> bool:
        operation = self.producer.cancel(label(event_id, "event_id"))
        return await self.producer.async_link.perform(operation)

    def listen(
        self,
        pattern: str,
        *,
        key: str | int | None = None,
        on_gap: "OnGap | None" = None,
        timeout: Duration | None = None,
    ) -> "Listener":
        """Events as they are published, from now on. Nothing is stored for a listener."""
        from .live import Listener

        return Listener(self._switchboard, pattern, key, on_gap, timeout)

    def alisten(
        self,
        pattern: str,
        *,
        key: str | int | None = None,
        on_gap: "OnGap | None" = None,
        timeout: Duration | None = None,
    ) -> "AsyncListener":
        from .live import AsyncListener

        return AsyncListener(self._switchboard, pattern, key, on_gap, timeout)

    def declare(self) -> None:
        """Registers the handlers, so that their events wait for them. Subscribers do this too."""
        self.producer.link.perform(self._declaring())

    async def adeclare(self) -> None:
        await self.producer.async_link.perform(self._declaring())

    def _declaring(self) -> Operation[None]:
        yield from declaring.declare(self.name, (h.declaration for h in self.handlers.values()))
        yield from declaring.catch_up()

    def drain(
        self, max_time: Duration = 55, *, wait: bool = False, grace: Duration | None = None
    ) -> "Drained":
        """Handles events in this process, until none is due or the time is up."""
        from .subscriber.drain import drain_in_process

        return drain_in_process(self, max_time, wait, grace).run()

    async def adrain(
        self, max_time: Duration = 55, *, wait: bool = False, grace: Duration | None = None
    ) -> "Drained":
        from .subscriber.drain import drain_in_process

        return await drain_in_process(self, max_time, wait, grace).arun()


def _publishing(
    producer: Producer, topic: str, data: object, options: Mapping[str, Any]
) -> Operation[str]:
    if tracing.is_on():
        return _publishing_in_span(producer, topic, data, options)
    return producer.publish(draft(topic, data, options, producer.settings.max_event_size))


def _publishing_in_span(
    producer: Producer, topic: str, data: object, options: Mapping[str, Any]
) -> Operation[str]:
    with tracing.producing(topic, options) as (traced, attributes):
        event = draft(topic, data, traced, producer.settings.max_event_size)
        attributes[tracing.ID] = event_id = yield from producer.publish(event)
        return event_id
