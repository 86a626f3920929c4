"""Enforcing timeouts from outside the runner, and judging what it was running when it ended.

First the runner is asked to interrupt the handler. If that doesn't stop it, the runner is replaced
and killed, once its other deliveries have finished or their grace has passed.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass

from ..store.claims import Verdict
from . import verdicts
from .board import Running
from .child import Child

log = logging.getLogger("dispatcher")

TIME_TO_STOP_SECONDS = 1.0


@dataclass
class Overrun:
    work: Running
    noticed_at: float
    stack: str = ""
    # A handler that holds the GIL or blocks the loop makes its neighbours late as well.
    certain: bool = False
    blocks_others: bool = True
    forced: bool = False


class Overruns:
    def __init__(self, child: Child) -> None:
        self._child = child
        self._known: dict[tuple[int, str], Overrun] = {}

    def acknowledge(self, slot: int, ticket: str, stack: str, blocks_others: bool) -> None:
        if overrun := self._known.get((slot, ticket)):
            overrun.stack, overrun.certain, overrun.blocks_others = stack, True, blocks_others

    def enforce(self, now: float, grace: float) -> None:
        child = self._child
        running = child.board.running()
        overdue = {
            (work.slot, work.ticket): work
            for work in running
            if now - work.since > child.handler(work.handler)[1]
        }
        self._known = {key: o for key, o in self._known.items() if key in overdue or o.forced}
        for key, work in overdue.items():
            if key not in self._known:
                self._known[key] = Overrun(work, now)
                child.send("interrupt", *key)
            overrun = self._known[key]
            if (
                child.killable
                and not overrun.forced
                and now - overrun.noticed_at > TIME_TO_STOP_SECONDS
            ):
                self._force(overrun, alone=len(running) == 1, grace=grace)

    def _force(self, overrun: Overrun, alone: bool, grace: float) -> None:
        child, work = self._child, overrun.work
        overrun.forced, overrun.certain = True, overrun.certain or alone
        overrun.stack = overrun.stack or child.stack(work.thread, fresh=True)
        name, timeout = child.handler(work.handler)
        log.warning(
            "%s is still running after its timeout of %g s, so its runner is replaced\n%s",
            *(name, timeout, overrun.stack.rstrip()),
            extra={"handler": name},
        )
        child.send("abandon", work.slot, work.ticket)
        child.retire(within=0 if overrun.blocks_others else grace)

    def verdicts(self, crash: str | None) -> dict[str, dict[str, Verdict]]:
        """For the store, once the runner has ended. What has no verdict simply goes back."""
        child = self._child
        found: dict[str, dict[str, Verdict]] = defaultdict(dict)
        others = [w for w in child.board.running() if (w.slot, w.ticket) not in self._known]
        for work in others if crash else ():
            verdict = verdicts.crashed(f"its runner {crash}", child.stack(work.thread, fresh=False))
            found[child.handler(work.handler)[0]][work.ticket] = verdict
        for overrun in self._known.values():
            name, timeout = child.handler(overrun.work.handler)
            verdict = {"kind": "isolated"}
            if overrun.certain:
                # One that cost its neighbours their run has none next time.
                alone = bool(others) or child.plan.alone
                verdict = verdicts.timed_out(timeout, overrun.stack) | {"alone": alone}
            found[name][overrun.work.ticket] = verdict
        return dict(found)
