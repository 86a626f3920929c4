"""Things that go wrong inside Redis, brought about behind the product's back."""

from contextlib import contextmanager

from dispatcher.store.keys import CHANNELS, KEYS

# What tells that call from others, for `Proxy.drop_reply`.
CONFIRMING_IN_A_SERIES = KEYS["series"].encode()
# Source for a module of handlers: `pause(name)` does as an operator would.
PAUSE = """
from dispatcher.store.operator import Operator
pause = Operator(app.settings).pause
"""


def _key(project, kind, handler=""):
    return project.prefix + KEYS[kind] + handler


@contextmanager
def broken(project, kind, handler=""):
    """For a while an empty key, named as in `KEYS`, has a type that makes scripts fail."""
    key = _key(project, kind, handler)
    assert project.client.set(key, "broken", nx=True)
    yield
    assert project.client.getdel(key) == b"broken"


def offering_runners(project):
    """The ids of the idle ones. The next event is handed to the first."""
    return [each.decode() for each in project.client.zrevrange(_key(project, "offers"), 0, -1)]


def prefer_offer_of(project, runner):
    """Any call renews an offer, and so would put another first."""
    project.client.zincrby(_key(project, "offers"), 30_000, runner)


def listening_runners(project):
    """The channels on which hand-overs are awaited."""
    return project.client.pubsub_shardchannels(f"{project.prefix}*{CHANNELS['runner']}*")


def unconfirmed_handovers(project):
    return project.client.hlen(_key(project, "handed"))


def forget_confirmations(project, handler):
    """Of its series, as an old snapshot would. Returns whether there were any."""
    key = _key(project, "series", handler)
    return any(
        project.client.zadd(key, {runner: place - place % 1000 + 1}, xx=True, ch=True)
        for runner, place in project.client.zrange(key, 0, -1, withscores=True)
    )
