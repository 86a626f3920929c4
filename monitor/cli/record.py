"""`dispatcher events`, `trace` and `forget`."""

import functools
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import click

from dispatcher.cli.options import TIME, Command, with_settings
from dispatcher.model.settings import Settings
from dispatcher.record.record import MOST_TRACED, NOT_YET_SEARCHABLE, Record
from dispatcher.record.schema import STATES
from dispatcher.record.views import Attempt, Mark, RecordedDelivery, RecordedEvent

from ..text import count, duration, printable, printable_lines
from . import terminal
from .terminal import bold, data_text, dry_run_option, json_option, say, yes_option

LONGEST_PREVIEW = 100
COLOURS = {"succeeded": "green", "dead": "red", "retrying": "yellow"}


def filter_options(command: Command) -> Command:
    when = functools.partial(click.option, type=TIME)
    for option in (
        click.option("--group", metavar="ID", help="Of that publish_many."),
        click.option("--error", metavar="TEXT", help="With that text in an attempt's error."),
        click.option("--text", help="With that text in its id, topic, key, headers or data."),
        click.option("--state", type=click.Choice(STATES)),
        click.option("--tenant"),
        click.option("--key"),
        when("--until", help="Published no later than that."),
        when("--since", help='Published since: how long ago, such as 2h, or "2026-05-01 14:30".'),
    ):
        command = option(command)
    return command


def with_record(command: Command) -> Command:
    @with_settings()
    @functools.wraps(command)
    def run(settings: Settings, **parameters: Any) -> Any:
        with Record(settings) as record:
            return command(record=record, **parameters)

    return run


@click.command()
@click.argument("topic", required=False)
@filter_options
@click.option("--handler", help="Delivered to that handler.")
@click.option("--limit", "-n", type=click.IntRange(0), default=50, help="50 by default; 0 for all.")
@json_option
@with_record
def events(record: Record, limit: int, as_json: bool, **filters: Any) -> None:
    """Search the record of events, newest first. TOPIC may be a pattern."""
    found = record.events(limit=limit or None, **filters)
    if as_json:
        _print_json(found)
    else:
        shown = 0
        for event in found:
            click.echo(_in_brief(event))
            shown += 1
        if not shown:
            say("No recorded event matches.")
        elif shown == limit:
            click.echo(f"Showing the newest {limit:,}. --limit shows more.", err=True)
    warn_of_gaps(record, filters["since"])


@click.command()
@click.argument("event_id", metavar="[ID]", required=False)
@click.option("--key", help="Every event with that key, in place of ID.")
@click.option("--tracebacks", is_flag=True, help="Show each failure's traceback.")
@json_option
@with_record
def trace(
    record: Record, event_id: str | None, key: str | None, tracebacks: bool, as_json: bool
) -> None:
    """Show what happened to an event or a group, what caused it, and all that it caused."""
    if not (found := record.trace(event_id, key=key)):
        warn_of_gaps(record, None)
        subject = f"the key {key}" if event_id is None else f"the id {event_id}"
        oldest = next(record.events(oldest_first=True, limit=1), None)
        reach = f"Its oldest is from {_time(oldest.published_at)}." if oldest else "It is empty."
        raise click.ClickException(
            f"The record has no event with {printable(subject, 100)}. {reach}"
        )
    if len(found) >= MOST_TRACED:
        click.echo(f"This is only the first {MOST_TRACED:,} events found.", err=True)
    if as_json:
        return _print_json(found)
    steps = [step for event in found for step in _steps(event, len(found) > 1, tracebacks)]
    day = None
    for at, text in sorted(steps, key=lambda step: step[0]):
        if day != (day := f"{at.astimezone():%Y-%m-%d %Z}"):
            click.echo(bold(day))
        click.echo(f"{at.astimezone():%H:%M:%S}.{at.microsecond // 1000:03}  {text}")
    for event in found:
        for each in event.deliveries:
            if each.state in ("delayed", "waiting", "running", "retrying"):
                due = f" until {_time(each.next_at)}" if each.next_at else ""
                subject = f" ({_name(event)})" if len(found) > 1 else ""
                click.echo(f"{'now':12}    {printable(each.handler)}: {each.state}{due}{subject}")
    warn_of_gaps(record, found[0].published_at)


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--topic", help="A topic or a pattern.")
@filter_options
@click.option("--handler", help="Delivered to that handler.")
@dry_run_option
@yes_option
@with_record
def forget(record: Record, ids: tuple[str, ...], dry_run: bool, yes: bool, **filters: Any) -> None:
    """Erase finished events from the record, by ids or by filters."""
    filters["ids"] = ids or None
    steps = record.forget(**filters)
    total = record.count(**filters)
    if dry_run or not total:
        return say(f"The record has {count(total, 'matching event')}. Nothing was changed.")
    terminal.confirm(f"Erase {count(total, 'event')} from the record, for good?", yes)
    erased = terminal.in_steps(steps, "Erasing", total)
    say(f"Erased {count(erased, 'event')}.")
    if erased < total:
        raise click.ClickException(
            f"Kept {count(total - erased, 'unfinished event')}: waiting, running, dead or in an "
            "unfinished group. Run this again once they have ended or been deleted."
        )


def warn_of_gaps(record: Record, since: Any) -> None:
    if elsewhere := record.kept_elsewhere():
        click.echo(
            terminal.wrap(f"Note: this one is out of date. {printable(elsewhere)}"), err=True
        )
    if record.pending_positions():
        click.echo(terminal.wrap(f"Note: {NOT_YET_SEARCHABLE}"), err=True)
    for mark in [each for each in record.marks(since) if each.kind == "gap"][-3:]:
        click.echo(terminal.wrap(f"Note: {mark_text(mark)}"), err=True)


def mark_text(mark: Mark) -> str:
    span = f"{_time(mark.since)} to " if mark.since else ""
    return f"{span}{_time(mark.at)}: {printable(mark.text)}"


def _print_json(found: Iterable[RecordedEvent]) -> None:
    """One list, written as it is found."""

    def plain(value: object) -> object:
        if isinstance(value, datetime):
            return value.timestamp()
        hidden = "number" if isinstance(value, RecordedEvent) else None
        return {name: each for name, each in vars(value).items() if name != hidden}

    opening = "["
    for event in found:
        click.echo(opening + json.dumps(event, default=plain), nl=False)
        opening = ",\n"
    click.echo("[]" if opening == "[" else "]")


def _time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def _name(event: RecordedEvent) -> str:
    return f"{event.topic} {printable(event.id)}"


def _data(event: RecordedEvent, limit: int | None) -> str:
    return "(data omitted)" if event.data_omitted else data_text(event.data, limit)


def _state(delivery: RecordedDelivery) -> str:
    return click.style(delivery.state, fg=COLOURS.get(delivery.state))


def _in_brief(event: RecordedEvent) -> str:
    key = f"key {printable(event.key, 60)}" if event.key else ""
    states = ", ".join(
        f"{printable(each.handler)} {_state(each)}" + (" (replay)" if each.replayed_at else "")
        for each in event.deliveries
    )
    parts = (_time(event.published_at), _name(event), key, states, _data(event, LONGEST_PREVIEW))
    return "  ".join(filter(None, parts))


def _steps(event: RecordedEvent, named: bool, tracebacks: bool) -> Iterator[tuple[datetime, str]]:
    labels = {"key": event.key, "tenant": event.tenant, "group": event.group}
    labels["caused by"] = event.caused_by
    about = "".join(f", {name} {printable(value)}" for name, value in labels.items() if value)
    details = [_data(event, None if not named else 300)]
    details += [f"headers {data_text(event.headers)}"] if event.headers else []
    yield event.published_at, _with_details(f"{bold(_name(event))} published{about}", details)
    subject = f" ({_name(event)})" if named else ""
    for each in event.deliveries:
        handler = f"  {printable(each.handler)}"
        if each.replayed_at:
            yield each.replayed_at, f"{handler}: replayed{subject}"
        # A runner's clock is carried over to Redis's, which can be a little off.
        earliest = each.replayed_at or event.published_at
        for attempt in each.attempts:
            details = [printable(attempt.error)] if attempt.error else []
            if tracebacks and attempt.traceback:
                details = printable_lines(attempt.traceback).splitlines()
            line = f"{handler}: {_attempt_text(attempt)}{subject}"
            yield max(attempt.started_at, earliest), _with_details(line, details)
        if each.state in ("dead", "expired", "cancelled", "unknown"):
            why = ", since it ended during a gap" if each.state == "unknown" else ""
            yield each.changed_at, f"{handler}: {_state(each)}{why}{subject}"


def _with_details(line: str, details: list[str]) -> str:
    return f"\n{'':18}".join([line, *details])


def _attempt_text(attempt: Attempt) -> str:
    outcome = click.style(attempt.outcome, fg="green" if attempt.outcome == "succeeded" else "red")
    text = f"attempt {attempt.number} {outcome}" if attempt.number else outcome
    text += f" in {duration(attempt.seconds)}" if attempt.seconds is not None else ""
    text += f" on {printable(attempt.host)}, pid {attempt.pid}" if attempt.host else ""
    return text + (f", release {printable(attempt.release)}" if attempt.release else "")
