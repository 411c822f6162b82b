import pytest

import smoothrl
from fakes import Counter
from helpers import fake_settings
from smoothrl.cli.output import rates


class Unseeded(Counter):
    def observe(self):
        return super().observe() * [0, 1]


@pytest.mark.parametrize(("robot", "told"), [(Unseeded, "no interval"), (Counter, "88.6% to 100")])
def test_identical_trials_give_no_interval(robot, told):
    env = robot(frames=6, info=lambda *_: {"is_success": True})
    config = fake_settings(eval={"episodes": 0})
    smoothrl.improve(env, config=config, out="run", progress=False)
    result = smoothrl.evaluate("run", env, version="base", episodes=30, progress=False)
    assert told in rates(result)
    assert (result["ci95"] == [0, 1]) == (robot is Unseeded)
