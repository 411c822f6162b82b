import gymnasium
import numpy as np
import pytest

from fakes import Counter, Labeller
from helpers import Bench
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.perception.observation import state_of
from smoothrl.robot.preflight.startup import make_driver


def driver_of(env, **sections):
    driver = make_driver(env, Bench(**sections).config)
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


def test_nothing_but_a_reset_follows_a_safe_stop():
    driver = driver_of(env := Counter())
    driver.safe_stop()
    driver.safe_stop()
    with pytest.raises(SafetyStop, match="after the robot's safe stop"):
        driver.step(np.zeros(3, np.float32))
    assert env.calls == ["reset", "safe_stop"]


def test_a_discrete_robot_gets_only_the_actions_that_its_mask_allows():
    env = Counter(6, info=lambda frame, _: {"action_mask": [1, 0, 1, 1, 1]})
    env.action_space = gymnasium.spaces.Discrete(5)
    base = Labeller()
    base.infer = lambda _: {"actions": np.arange(16.0)[:, None]}
    bench = Bench(env, base, safety={"idle_action": 0})
    bench.play()
    assert [action for *_, action in env.sent] == [0, 0, 2, 3, 4, 0]
