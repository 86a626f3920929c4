"""Logs of the long-running commands, as text or as one JSON object a line."""

import json
import logging
import re
from datetime import UTC, datetime

# Fields that records may carry through `extra`.
FIELDS = ("handler", "event_id", "topic", "attempt")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Users' text can't start a line of its own, or steer a terminal.
        text = super().format(record).replace("\n", "\n    ")
        return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        } | {name: getattr(record, name) for name in FIELDS if hasattr(record, name)}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure(log_format: str, level: int = logging.INFO) -> None:
    """Sends our logs to standard error, and the app's too unless it has set up its own."""
    stream = logging.StreamHandler()
    text = TextFormatter("%(asctime)s %(levelname)s [%(process)d] %(message)s")
    stream.setFormatter(JsonFormatter() if log_format == "json" else text)
    ours = logging.getLogger("dispatcher")
    ours.disabled = False  # logging.config disables the loggers that it doesn't name
    if not ours.handlers:
        ours.addHandler(stream)
        ours.setLevel(level)
        ours.propagate = False
    logging.basicConfig(handlers=[stream], level=level)
