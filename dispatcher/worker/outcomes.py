"""How an attempt failed, in the form that `store/lua/parts/delivery/retry.lua` reads."""

import random
import re
import traceback
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..model.masking import mask_secrets
from ..model.steering import Reject, Retry
from ..store.claims import Outcome

OUR_FOLDER = str(Path(__file__).parent)
LONGEST_ERROR, LONGEST_MESSAGE, LONGEST_TRACEBACK = 500, 4000, 16_000
HEADING = "Traceback (most recent call last):\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
Frames = tuple[tuple[str, int, str], ...]  # each a file, a line and a function


class Unreadable(Exception):
    """The stored entry isn't an event."""


def failed(
    error: BaseException, batch_size: int, retry_on: tuple[type[BaseException], ...] | None = None
) -> Outcome:
    # What a handler steers with is less telling than what made it do so.
    cause = (error.__cause__ or error.__context__ or error) if isinstance(error, Retry) else error
    summary = _summary(cause)
    outcome = failure(summary, *_described(error, summary if cause is error else _summary(error)))
    outcome["place"] = type(cause).__name__ + _place(_frames(cause))
    if isinstance(error, Retry):
        outcome |= {"asked": True, "spared": not error.count}
        return outcome | ({} if error.after is None else {"after": error.after * 1000})
    if isinstance(error, Unreadable):
        return outcome | {"error": f"Unreadable: {error}", "unreadable": True}
    final = isinstance(error, Reject) or not (retry_on is None or isinstance(error, retry_on))
    return outcome | {"final": final} | _of_batch(batch_size)


def timed_out(timeout: float, stack: str, batch_size: int = 1) -> Outcome:
    outcome = failure(f"Timeout: still running after {timeout:g} s", stack)
    return outcome | {"place": "Timeout"} | _of_batch(batch_size)


def crashed(cause: str, stack: str) -> Outcome:
    return failure(cause, stack) | {"kind": "crashed"}


def stopped(grace: float, stack: str) -> Outcome:
    error = f"Stopped: still running {grace:g} s after its subscriber was told to stop"
    return failure(error, stack) | {"kind": "stopped", "place": "Stopped"}


def failure(error: str, *details: str) -> Outcome:
    """Secrets are masked in each piece of `details` by itself, since most have been seen before."""
    stored = "".join([_storable(piece[-2 * LONGEST_TRACEBACK :]) for piece in details])
    return {
        "kind": "failed",
        "error": _storable(error).strip()[:LONGEST_ERROR],
        "traceback": stored[-LONGEST_TRACEBACK:],
        "jitter": 0.8 + 0.4 * random.random(),
    }


def _of_batch(size: int) -> Outcome:
    return {"together": size} if size > 1 else {}


def _summary(error: BaseException) -> str:
    """Of a long one both ends. It is masked first, since a part of a secret can't be told."""
    if len(text := _whole_summary(error)) > LONGEST_MESSAGE:
        text = mask_secrets(text)
    half = LONGEST_MESSAGE // 2
    return f"{text[:half]} … {text[-half:]}" if len(text) > LONGEST_MESSAGE else text


def _whole_summary(error: BaseException) -> str:
    with suppress(Exception):  # the library says that it couldn't be printed
        if not (isinstance(error, SyntaxError) or hasattr(error, "__notes__")):
            module, name, text = type(error).__module__, type(error).__qualname__, str(error)
            is_plain = module in ("builtins", "__main__") or module.startswith("dispatcher.model.")
            return f"{'' if is_plain else module + '.'}{name}{text and ': '}{text}\n"
    return re.sub(r"^dispatcher\.model\.\w+\.", "", "".join(traceback.format_exception_only(error)))


def _frames(error: BaseException) -> Frames:
    """From the handler's own on."""
    walked = traceback.walk_tb(error.__traceback__)
    frames = [(frame.f_code.co_filename, line, frame.f_code.co_qualname) for frame, line in walked]
    while frames and frames[0][0].startswith(OUR_FOLDER):
        del frames[0]
    return tuple(frames)


@lru_cache(256)
def _traceback(frames: Frames) -> str:
    """A flood of failures comes from a few places, and reading source lines is slow."""
    stack = [traceback.FrameSummary(file, line, name.split(".")[-1]) for file, line, name in frames]
    return HEADING * bool(frames) + "".join(traceback.format_list(stack))


def _described(error: BaseException, summary: str) -> list[str]:
    """With its causes, as Python prints it. The library takes many times as long."""
    pieces: list[str] = []
    seen, size = set(), 0
    while not isinstance(error, BaseExceptionGroup):
        pieces[:0] = _traceback(_frames(error)), summary
        seen.add(id(error))
        size += len(pieces[0]) + len(summary)
        is_caused = error.__cause__ is not None or error.__suppress_context__
        earlier = error.__cause__ if is_caused else error.__context__
        if earlier is None or id(earlier) in seen or size > LONGEST_TRACEBACK:
            return pieces
        pieces.insert(0, CAUSED if is_caused else DURING)
        error, summary = earlier, _summary(earlier)
    group = traceback.TracebackException.from_exception(error)
    while group.stack and group.stack[0].filename.startswith(OUR_FOLDER):
        del group.stack[0]
    return [mask_secrets("".join(group.format())), *pieces]  # before any is cut off


@lru_cache(256)
def _place(frames: Frames) -> str:
    """The innermost function of the app's own, without a line, so that it outlasts a deploy."""
    library = str(Path(traceback.__file__).parent)
    own = [at for at in frames if "-packages" not in at[0] and not at[0].startswith(library)]
    if not frames:
        return ""
    file, _, function = (own or frames)[-1]
    return f" in {Path(file).name}:{function}"


@lru_cache(256)
def _storable(text: str) -> str:
    return mask_secrets(text).encode(errors="backslashreplace").decode()
