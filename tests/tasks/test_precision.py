"""pen-cap and box-open: the tolerances are what the tasks say, and the bases are as bad."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import smoothrl
from smoothrl.tasks.box_open.base import BoxOpenBase
from smoothrl.tasks.box_open.env import BoxOpenEnv
from smoothrl.tasks.pen_cap.base import PenCapBase
from smoothrl.tasks.pen_cap.env import PenCapEnv
from smoothrl.tasks.scripted import eased

FRAMES = np.arange(1, 131)[:, None]


def succeeds(env, expert, error, /, **start):
    state, _ = env.reset(seed=0, options={"cue_frame": 0, **start})
    for action in expert.plan(state, FRAMES) + error:
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return info["is_success"]
    raise AssertionError("the episode never ended")


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", ["PenCap", "BoxOpen"])
def test_it_is_a_registered_gymnasium_environment(name):
    check_env(gymnasium.make(f"smoothrl/{name}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("off_m", "fits"), [(0.0045, True), (0.006, False), (0.03, False)])
@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_the_pen_fits_within_5_mm(off_m, fits, dimension):
    error = eased(FRAMES, 0, 20) * np.eye(6)[dimension] * off_m
    assert succeeds(PenCapEnv(), PenCapBase(1), error, seat=[0.02, -0.01]) == fits


@pytest.mark.parametrize(
    ("entry_m", "drift_m", "opens"),
    [(0.0006, 0, True), (-0.0006, 0, True), (0.001, 0, False), (0, 0.002, True), (0, 0.006, False)],
)
def test_the_blade_must_enter_the_seam_and_a_flap_guides_it_only_so_far(entry_m, drift_m, opens):
    error = (eased(FRAMES, 0, 20) * entry_m + eased(FRAMES, 50, 90) * drift_m) * [0, 1, 0]
    start = {"place": 0.01, "angle": 0.02, "error": 0}
    assert succeeds(BoxOpenEnv(), BoxOpenBase(0), error, **start) == opens


def test_a_blade_that_passes_over_the_box_opens_nothing():
    assert not succeeds(BoxOpenEnv(), BoxOpenBase(0), eased(FRAMES, 0, 20) * [0, 0, 0.01])


@pytest.mark.parametrize(
    ("task", "low", "high"), [("pen-cap", 0.05, 0.15), ("box-open", 0.2, 0.35)]
)
def test_the_base_fails_most_of_the_time(task, low, high):
    config = {"train": {"warmup_episodes": 1, "episodes": 0}, "eval": {"episodes": 150}}
    assert low <= smoothrl.improve(task, config=config, progress=False)["base"]["success"] <= high
