"""Whoever holds a delivery is watched by another subscriber, which notices if it dies."""

from contextlib import closing

import pytest

from dispatcher.store.claims import Want

from .model import Handler
from .rig import LEASE, Rig, Runner, edited_scripts

BEGINNING = 1_800_000_000_000


@pytest.fixture
def rig(own_redis, tmp_path):
    with edited_scripts(tmp_path / "lua"), closing(Rig(own_redis())) as rig:
        rig.reset(BEGINNING)
        yield rig


def idle_runner(rig, name):
    """It serves the topic of its own name."""
    runner = Runner(name, name, [], alone=False, connected=True, beat_at=0)
    runner.queues = list(rig.declare({f"{name}.work": (Handler((name,)), [])}, runner).values())
    request = runner.next_request()
    request.offers, request.serves = True, dict.fromkeys(runner.queues, 0)
    rig.claims.settle_and_claim(request)
    return runner


def told_by(rig, act):
    rig.messages()
    rig.told_keepers.clear()
    act()
    rig.messages()
    return set(rig.told_keepers)


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_among_few_subscribers_a_handover_tells_all(rig, names):
    for name in names:
        idle_runner(rig, name)
    assert told_by(rig, lambda: rig.app.publish("a")) == {"keepers"}


@pytest.mark.parametrize("is_beating", [False, True])
def test_among_many_it_tells_three_peers_and_the_rest_if_it_lasts(rig, is_beating):
    for name in "abcdef":
        idle_runner(rig, name)
    watchers = told_by(rig, lambda: rig.app.publish("a"))
    assert len(watchers) == 3 and watchers < set("bcdef")
    beats = {"a": (LEASE, 1)} if is_beating else {}  # its keeper was watching another
    for milliseconds, told in ((500, set()), (1000, {"keepers"}), (1500, set())):
        rig.set_clock(BEGINNING + milliseconds)
        assert told_by(rig, lambda: rig.maintenance.sweep(beats, judge_until=2**53)) == told


@pytest.mark.parametrize("by", ["hand-over", "claim"])
def test_a_keeper_that_was_told_to_watch_is_watched_by_as_many_in_its_turn(rig, by):
    runners = {name: idle_runner(rig, name) for name in "abcdef"}
    runner = runners[min(told_by(rig, lambda: rig.app.publish("a")))]

    def claim():
        rig.claims.settle_and_claim(runner.next_request())  # which ends its offer
        rig.app.publish(runner.id)
        request = runner.next_request()
        request.wants = [Want(runner.queues[0], 1, 1)]
        assert rig.claims.settle_and_claim(request).claimed[0].tickets

    if by == "claim":
        assert told_by(rig, claim) == {"keepers"}
    else:
        assert len(told_by(rig, lambda: rig.app.publish(runner.id)) - {runner.id}) == 3
