"""Logs of the long-running commands, as text or as one JSON object a line."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

from .model.current import current_event
from .model.masking import mask_secrets

# Fields that records may carry through `extra`.
FIELDS = ("handler", "event_id", "topic", "attempt")
# Its exception's, ready and masked. Reading the source again takes ten times as long as the rest.
TRACEBACK = "_traceback"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class EventFields(logging.Filter):
    """Gives each record `handler`, `event_id`, `topic` and `attempt`: None outside a handler."""

    def filter(self, record: logging.LogRecord) -> bool:
        event = current_event()
        values = (event.handler, event.id, event.topic, event.attempt) if event else [None] * 4
        for name, value in zip(FIELDS, values, strict=True):
            vars(record).setdefault(name, value)
        return True


class _Formatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        """In UTC, since an app may change its process's time zone."""
        return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")

    def formatException(self, ei: Any) -> str:
        return mask_secrets(super().formatException(ei))

    def _traceback(self, record: logging.LogRecord) -> str:
        return getattr(record, TRACEBACK, None) or self.formatException(record.exc_info)


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = current_event()
        record.about = f" [{event.handler} {event.id}]" if event else ""
        if record.exc_info and not record.exc_text:
            record.exc_text = self._traceback(record)
        # Users' text can't start a line of its own, or steer a terminal.
        text = super().format(record).replace("\n", "\n    ")
        return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": self.formatTime(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        } | {name: value for name in FIELDS if (value := getattr(record, name, None)) is not None}
        if record.exc_info:
            line["traceback"] = self._traceback(record)
        return json.dumps(line, default=str)


def configure(log_format: str, level: int = logging.INFO) -> None:
    """Sends our logs to standard error, and those of the app that have nowhere else to go."""
    stream = logging.StreamHandler()
    text = TextFormatter("%(asctime)s %(levelname)s [%(process)d]%(about)s %(message)s")
    stream.setFormatter(JsonFormatter() if log_format == "json" else text)
    stream.addFilter(EventFields())
    ours = logging.getLogger("dispatcher")
    ours.disabled = False  # logging.config disables the loggers that it doesn't name
    if not ours.handlers:
        ours.addHandler(stream)
        ours.setLevel(level)
        ours.propagate = False
    if not logging.root.handlers:
        logging.root.addHandler(_Unclaimed(stream))
        logging.root.setLevel(level)


class _Unclaimed(logging.Handler):
    """Passes on the records that no handler of the app's own has had."""

    def __init__(self, stream: logging.Handler) -> None:
        super().__init__()
        self._stream = stream

    def handle(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(
                each is not self and type(each) is not logging.NullHandler
                for each in logger.handlers
            ):
                return False
            logger = logger.parent
        return bool(self._stream.handle(record))
