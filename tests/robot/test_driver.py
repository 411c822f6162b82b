import gymnasium
import numpy as np
import pytest

from fakes import Counter
from helpers import Bench
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.core.observation import state_of
from smoothrl.robot.driver import Driver


def driver_of(env, **sections):
    driver = Driver(env, Bench(**sections).config)
    driver.reset(0)
    return driver


def test_a_dict_keeps_its_keys_and_the_state_leaves_out_images_and_text():
    buffer = np.array([1.0, 2.0])
    env = Counter()
    env.observe = lambda: {"z": buffer, "arm": {"grip": 3}, "cam": np.zeros((8, 8, 3), np.uint8)}
    observation = driver_of(env, environment={"prompt": "go"}).observe()
    buffer[:] = 0  # drivers reuse their buffers
    assert set(observation) == {"z", "arm", "cam", "prompt"}
    assert state_of(observation).tolist() == [3, 1, 2]


def test_an_observation_that_cannot_be_sent_is_named():
    env = Counter()
    env.observe = lambda: {"camera": object()}
    with pytest.raises(InputError, match="'camera' is a object"):
        driver_of(env).observe()


def test_safe_stop_is_found_under_wrappers():
    env = Counter()
    driver_of(gymnasium.wrappers.TimeLimit(env, 5)).safe_stop()
    assert env.calls[-1] == "safe_stop"


@pytest.mark.parametrize("reported", [[0, 0], [0, np.nan, 0]])
def test_an_unusable_executed_action_is_never_held_or_learned_from(reported):
    driver = driver_of(Counter(info=lambda *_: {"executed_action": reported}))
    with pytest.raises(SafetyStop, match="3 finite numbers"):
        driver.step(np.zeros(3, np.float32))
