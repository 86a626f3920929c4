"""Every way in which a series can end, against the model."""

from contextlib import closing
from itertools import product

import pytest

from .machine import StoreMachine
from .mutations import SERIES_MUTATIONS
from .rig import Rig, edited_scripts

LIMITS = [{"ordered": True}, {"max_running": 1}, {"ordered": True, "max_running": 2}]
LIMITS.append({"ordered": True, "rate": "mail"})
LAST_EVENTS = [{"key": "k"}, {"key": "k", "track": True}]


def try_each(server):
    endings = ("call", "lost", "closed", "closed unheard", "died")
    with closing(Rig(server)) as rig:
        for limit, last, successes, ending in product(LIMITS, LAST_EVENTS, (0, 1, 3), endings):
            options = {"ordered": False, "max_running": None, "rate": None, "attempts": 2} | limit
            machine = StoreMachine(rig)
            machine.set_up((["shop"], ["one"]), options, options)
            for _ in range(2):
                machine.run_series(0, 0, "k", last, successes, ending)
                machine.driver.check()
                machine.driver.check_status()


def test_a_series_does_what_the_model_permits(own_redis, tmp_path):
    with edited_scripts(tmp_path / "lua"):
        try_each(own_redis())


@pytest.mark.parametrize("fault", SERIES_MUTATIONS)
def test_a_fault_planted_in_it_is_found(own_redis, tmp_path, fault):
    server = own_redis()
    with edited_scripts(tmp_path / "lua", SERIES_MUTATIONS[fault]), pytest.raises(AssertionError):
        try_each(server)
