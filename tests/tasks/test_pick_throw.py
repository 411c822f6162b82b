import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import smoothrl
from smoothrl.tasks.pick_throw.base import WEIGHTS, PickThrowBase
from smoothrl.tasks.pick_throw.env import PickThrowEnv
from smoothrl.tasks.pick_throw.plan import plan


def play(env, seed, beside=0.0, beyond=0.0):
    """The script, with the ball taken to be so far beside its place, and the bin beyond its."""
    state, _ = env.reset(seed=seed)
    ball = state[7:10] + np.array([0, beside, 0])
    for action in plan(ball, state[10] + beyond, state[11], env.cue_frame):
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return terminated, info["outcome_fixed"], info["is_success"]
    raise AssertionError("the episode never ended")


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_it_is_a_registered_gymnasium_environment():
    check_env(gymnasium.make("smoothrl/PickThrow-v0").unwrapped, skip_render_check=True)


def test_the_ball_and_the_bin_are_placed_at_random_and_apart_from_each_other():
    env = PickThrowEnv()
    places = np.array([env.reset(seed=seed)[0][[7, 8, 10, 11]] for seed in range(300)])
    assert (np.ptp(places, axis=0) > [0.1, 0.15, 0.45, 0.45]).all()
    assert np.abs(np.corrcoef(places.T) - np.eye(4)).max() < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_a_true_throw_lands_a_long_or_short_one_does_not_and_a_missed_grasp_times_out(seed):
    env = PickThrowEnv()
    assert play(env, seed) == (True, True, True)
    assert play(env, seed, beyond=0.08) == play(env, seed, beyond=-0.08) == (True, True, False)
    assert play(env, seed, beside=0.1) == (False, False, False)


def test_only_friction_holds_the_ball():
    env = PickThrowEnv()
    env.model.geom_friction[:] = 1e-3
    assert not play(env, 0)[2]


def test_the_shipped_base_samples_and_fails_most_of_the_time():
    obs = {"state": PickThrowEnv().reset(seed=0)[0]}
    first, second = PickThrowBase().infer_batch([obs, obs])
    assert np.abs(first["actions"] - second["actions"]).max() > 0.005
    config = {"train": {"warmup_episodes": 1, "episodes": 0}, "eval": {"episodes": 150}}
    summary = smoothrl.improve("pick-throw", config=config, progress=False)
    assert 0.25 <= summary["base"]["success"] <= 0.45
    assert WEIGHTS.stat().st_size < 1_000_000
