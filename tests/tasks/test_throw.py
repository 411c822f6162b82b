import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import smoothrl
from smoothrl.tasks.throw import recipe
from smoothrl.tasks.throw.base import WEIGHTS, ThrowBase
from smoothrl.tasks.throw.env import ThrowEnv


def throw(actions, **start):
    env, infos = ThrowEnv(), []
    env.reset(options=start)
    for action in actions:
        *_, terminated, truncated, info = env.step(action)
        infos.append(info)
        if terminated or truncated:
            return infos, terminated
    raise AssertionError("the episode never ended")


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_it_is_a_registered_gymnasium_environment():
    check_env(gymnasium.make("smoothrl/Throw-v0").unwrapped, skip_render_check=True)


def test_starts_cover_half_a_metre_and_every_phase_of_a_chunk():
    env = ThrowEnv()
    starts = np.array([[*env.reset(seed=seed)[0][7:9], env.cue_frame] for seed in range(300)])
    np.testing.assert_allclose(np.ptp(starts[:, :2], axis=0), 0.5, atol=0.02)
    assert set(starts[:, 2] % 6) == set(range(6))


@pytest.mark.parametrize("distance", [0.95, 1.2, 1.45])
@pytest.mark.parametrize(("long", "left"), [(0, 0), (0.06, 0), (-0.06, 0), (0, 0.05)])
def test_a_true_throw_lands_and_one_a_few_centimetres_off_does_not(distance, long, left):
    actions = recipe.plan(distance + long, 0.2 + left / distance, 15)
    infos, terminated = throw(actions, distance=distance, bearing=0.2, cue_frame=15)
    assert terminated
    assert infos[-1]["is_success"] == (long == left == 0)
    assert [info["outcome_fixed"] for info in infos].index(True) == 15 + 11


def test_a_ball_that_is_never_released_runs_into_the_time_limit():
    infos, terminated = throw(recipe.plan(1.2, 0, 15) * [1, 1, 1, 0])
    assert (terminated, infos[-1]["outcome_fixed"], infos[-1]["is_success"]) == (False,) * 3


def test_the_base_continues_from_the_committed_actions():
    state, _ = ThrowEnv().reset(seed=0)
    first = ThrowBase().infer({"state": state})["actions"]
    moved = first[:6] + np.float32([0.02, 0, 0, 0])
    second = ThrowBase().infer({"state": state, "committed_actions": moved})["actions"]
    assert first.shape == second.shape == (32, 4)
    np.testing.assert_array_equal(second[:6], moved)
    assert second[6, 0] - first[6, 0] == pytest.approx(0.02, abs=0.008)


def test_the_shipped_base_is_small_and_fails_most_of_the_time():
    config = {"train": {"warmup_episodes": 1, "episodes": 0}, "eval": {"episodes": 300}}
    assert (
        0.25 <= smoothrl.improve("throw", config=config, progress=False)["base"]["success"] <= 0.45
    )
    assert WEIGHTS.stat().st_size < 1_000_000


def test_the_recipe_writes_weights_that_the_base_loads(monkeypatch):
    arguments = ["recipe", "--out", "w.safetensors", "--demonstrations", "20", "--updates", "400"]
    monkeypatch.setattr("sys.argv", arguments)
    recipe.main()
    state, _ = ThrowEnv().reset(seed=0)
    rebuilt = ThrowBase("w.safetensors").infer({"state": state})["actions"]
    shipped = ThrowBase().infer({"state": state})["actions"]
    assert np.abs(rebuilt - shipped).mean() < np.abs(shipped - shipped[0]).mean() / 2
