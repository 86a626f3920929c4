"""One run: load, faults, a wait for the backlog, and the audit."""

import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..support.waiting import wait_for
from . import pubsub, workload
from .audit import Audit, Findings
from .faults import Faults, History
from .losses import Losses
from .producer import FAULTS_OVER, INJECTED_ERROR, Orders
from .stack import Stack

RESENDS_WITHIN_SECONDS = 5.0
# A script may fail only on a key that was spoiled.
REFUSALS = re.compile(
    rf"(?m)^(?!.*{INJECTED_ERROR}).*(?:refused a command|can.t go on|recorder failed).*"
)
LOSSES = re.compile(r".*(?:has forgotten|came back empty|Redis was found).*")


class Plan(NamedTuple):
    events: int
    faults: int
    spacing: float
    seed: int
    against: str
    many_hosts: bool
    kinds: tuple[str, ...]  # parts of the names of the only faults to inject
    patience: float


def soak(folder: Path, plan: Plan) -> tuple[Findings, Counter[str]]:
    """Returns what the audit found, and the faults by kind."""
    on_pubsub, seconds = plan.against == "pubsub", plan.faults * plan.spacing
    topics = pubsub.TOPICS if on_pubsub else workload.TOPICS
    with Stack(folder, plan.against, plan.many_hosts) as stack:
        stack.start_subscribers(last_tick=time.time() + seconds)
        if stack.forgets:
            wait_for(stack.record_has_begun, 60, "the record begins")
        conductor = Losses(stack) if stack.forgets else Faults(stack)
        kinds = [kind for part in plan.kinds for kind in conductor.kinds_with(part)]
        orders = Orders(0, plan.events, list(topics), time.monotonic(), seconds, plan.against)
        stack.start_producers(orders)
        history = conductor.history
        try:
            conductor.inject(plan.faults, seconds, plan.seed, kinds)
        finally:
            (folder / "faults.log").write_text("".join(f"{each}\n" for each in history.faults))
        time.sleep(RESENDS_WITHIN_SECONDS * stack.forgets)
        (folder / FAULTS_OVER).touch()
        finished = _await_end(stack, 2 * plan.patience)

        audit = Audit(folder, workload.plan(plan.events, topics), history, plan.patience)
        audit.check_ledgers()
        handlers = stack.operator.status().handlers
        if not finished:
            left = [each for each in handlers if each.waiting or each.running or each.delayed]
            audit.violate("no progress", f"the work stood still, with {left}")
        for handler in handlers:
            topic = handler.name.removeprefix("chaos.").removesuffix(workload.NEW_NAME_ENDING)
            dead = [letter.data for letter in stack.operator.deliveries(handler.name, "dead")]
            audit.check_store(topic, None if stack.forgets else handler.totals, dead)
        _check_processes(stack, history, audit)
    return audit.findings, Counter(fault.kind for fault in history.faults)


def _check_processes(stack: Stack, history: History, audit: Audit) -> None:
    members = stack.subscribers + stack.producers
    for member in members:
        if member.process.poll() not in ((0,) if member in stack.producers else (None,)):
            audit.violate("processes that failed", member.log.name)
    hindrances = [fault for fault in history.faults if fault.effect in ("hindrance", "loss")]
    for drain in history.failed_drains:
        if not any(
            f.seat is None and f.at < drain.until and drain.at < f.until for f in hindrances
        ):
            audit.violate("processes that failed", drain)
    for log in stack.folder.glob("*-?.log"):
        text = log.read_text(errors="replace")
        for line in REFUSALS.findall(text) + ([] if stack.forgets else LOSSES.findall(text)):
            audit.violate("errors in the logs", line)
    proxies = {member.proxy for member in members}
    audit.findings.figures["replies lost"] = sum(each.dropped for each in proxies)
    audit.findings.figures["hand-overs"] = sum(each.handovers for each in proxies)


def _await_end(stack: Stack, patience: float) -> bool:
    """Returns whether the work came to an end, rather than to a standstill.

    Only a delivery's end is movement. The schedule must fire twice more, which shows that it still
    does, and that the ticks in the ledgers have all ended.
    """
    ended, moved_at = stack.ended(), time.monotonic()
    enough_ticks = 0 if stack.pubsub else ended.pop("chaos.tick", 0) + 2
    while (still_for := time.monotonic() - moved_at) < patience:
        before, ended = ended, stack.ended()
        ticks = ended.pop("chaos.tick", 0)
        if ended != before:
            moved_at = time.monotonic()
        elif still_for > 1 and ticks >= enough_ticks and not stack.has_work():
            return True
        time.sleep(0.25)
    return False
