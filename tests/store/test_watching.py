"""Whoever holds a delivery is watched by another subscriber, which notices if it dies."""

from contextlib import closing

import pytest

from dispatcher.store.claims import Want

from .model import Handler
from .rig import Rig, Runner, edited_scripts


@pytest.fixture
def rig(own_redis, tmp_path):
    with edited_scripts(tmp_path / "lua"), closing(Rig(own_redis())) as rig:
        rig.reset(1_800_000_000_000)
        yield rig


def idle_runner(rig, name):
    """It serves the topic of its own name."""
    runner = Runner(name, name, [], alone=False, connected=True, beat_at=0)
    runner.queues = list(rig.declare({f"{name}.work": (Handler((name,)), [])}, runner).values())
    request = runner.next_request()
    request.offers, request.serves = True, dict.fromkeys(runner.queues, 0)
    rig.claims.settle_and_claim(request)
    return runner


@pytest.mark.parametrize("by", ["hand-over", "claim"])
def test_the_only_keeper_that_was_told_to_watch_is_watched_in_its_turn(rig, by):
    runners = {name: idle_runner(rig, name) for name in "abc"}
    rig.messages()
    rig.told_keepers.clear()
    rig.app.publish("a")
    rig.messages()
    (watcher,) = rig.told_keepers
    assert watcher in ("b", "c")
    rig.told_keepers.clear()
    runner = runners[watcher]
    if by == "claim":
        rig.claims.settle_and_claim(runner.next_request())  # which ends its offer
    rig.app.publish(watcher)
    if by == "claim":
        request = runner.next_request()
        request.wants = [Want(runner.queues[0], 1, 1)]
        assert rig.claims.settle_and_claim(request).claimed[0].tickets
    rig.messages()
    assert rig.told_keepers - {watcher}
