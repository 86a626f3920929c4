"""Answering `dispatcher stacks`, even for a runner that can't."""

import socket
from collections.abc import Iterable, Mapping
from time import monotonic

from .child import Child

ANSWER_WITHIN_SECONDS = 0.5


class Question:
    def __init__(self, question_id: str, children: Iterable[Child]) -> None:
        self.id = question_id
        self._ends_at = monotonic() + ANSWER_WITHIN_SECONDS
        self._stacks: dict[Child, Mapping[int, str] | None] = {}
        for child in children:
            if child.board.running():
                self._stacks[child] = None
                child.send("stacks", question_id)

    def hear(self, child: Child, stacks: Mapping[int, str]) -> None:
        self._stacks[child] = stacks

    def answer(self) -> list[dict[str, object]] | None:
        """None until every runner has replied, or has had its time to."""
        if None in self._stacks.values() and monotonic() < self._ends_at:
            return None
        return [
            {
                "host": socket.gethostname(),
                "runner_pid": child.pid,
                "handler": child.handler(work.handler)[0],
                "seconds": monotonic() - work.since,
                "stack": child.stack(work.thread, fresh=True)
                if stacks is None
                else stacks[work.slot],
            }
            for child, stacks in self._stacks.items()
            for work in ([] if child.ending() else child.board.running())
            if stacks is None or work.slot in stacks
        ]
