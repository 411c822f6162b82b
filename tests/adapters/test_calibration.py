"""An arm whose numbers mean other angles than in training is never moved."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from verdict_fakes import Calibrated

import smoothrl
from helpers import FAKES, fake_settings
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.config.settings import merge
from smoothrl.core.errors import InputError
from smoothrl.records.calibration import in_calibration, other_unit

JOINTS = ["pan", "lift", "elbow"]
SPANS = np.array([2611, 2377, 2203])  # ticks
CONFIG = fake_settings(
    environment={"max_frames": 6},
    train={"episodes": 1, "warmup_episodes": 1, "residual_bound": 1},
    eval={"episodes": 1},
)


class Arm:
    """Has what a LeRobot robot on Feetech servos has."""

    action_features = observation_features = {f"{name}.pos": float for name in JOINTS}  # noqa: RUF012
    is_connected = True
    is_calibrated = True

    def __init__(self, bus):
        self.bus = bus
        self.sent = []

    def get_observation(self):
        return dict.fromkeys(self.action_features, 1.0)

    def send_action(self, action):
        self.sent.append(action)

    def disconnect(self):
        pass


@pytest.fixture
def arm(monkeypatch):
    def make(use_degrees=True, homing=0, shift=0):
        """`homing` and `shift` change the last joint's offset and its range, in ticks."""
        mode = SimpleNamespace(name="DEGREES" if use_degrees else "RANGE_M100_100")
        stored = {
            name: SimpleNamespace(drive_mode=0, homing_offset=0, range_min=800, range_max=800 + s)
            for name, s in zip(JOINTS, SPANS.tolist(), strict=True)
        }
        stored["elbow"].homing_offset += homing
        stored["elbow"].range_min += shift
        stored["elbow"].range_max += shift
        bus = SimpleNamespace(
            motors=dict.fromkeys(JOINTS, SimpleNamespace(model="sts3215", norm_mode=mode)),
            calibration=stored,
            model_resolution_table={"sts3215": 4096},
        )
        monkeypatch.setattr("fakes.Cart", lambda: Arm(bus))
        return LeRobotEnv("fakes:Cart")

    return make


class Holder:
    def __init__(self, **metadata):
        self.metadata = metadata

    def infer(self, obs):
        return {"actions": np.ones((12, 3))}


def readings(use_degrees, seed=0, spans=SPANS, rows=8):
    ticks = np.random.default_rng(seed).integers(300, 1900, (rows, 3))
    if use_degrees:
        return np.float32((ticks - spans / 2) * 360 / 4095)
    return np.float32(ticks / spans * 200 - 100)


def test_a_head_knows_its_arms_units_and_zeros(arm):
    smoothrl.improve(arm(), Holder(), CONFIG, out="run", progress=False)
    for change, message in (
        ({"use_degrees": False}, "'pan.pos' in the unit 'degrees'.*use_degrees"),
        ({"homing": 193}, "'elbow.pos' has moved by 17.0 degrees"),
        ({"shift": -193}, "'elbow.pos' has moved by 17.0 degrees"),
    ):
        env = arm(**change)
        with pytest.raises(InputError, match=f"{message}.*--accept-changes"):
            smoothrl.evaluate("run", env, Holder(), version=1, progress=False)
        assert not env.robot.sent
    onward = merge(CONFIG, {"train": {"start_from": "run"}})
    with pytest.raises(InputError, match=r"moved by 17\.0 degrees"):
        smoothrl.improve(arm(homing=193), Holder(), onward, out="next", progress=False)
    assert smoothrl.evaluate("run", arm(), Holder(), version=1, progress=False)["trials"] == 1


def test_an_arm_with_other_zeros_is_not_sent_home_first(arm):
    real = {
        "environment": {"sim": False, "action_mode": "position"},
        "timing": {"clock": "wall"},
        "safety": {"low": -90, "high": 90, "max_step": 4, "watchdog_sec": 5},
        "control": {"operator": False},
        "eval": {"episodes": 0},
    }
    config = merge(CONFIG, real)
    smoothrl.improve(arm(), Holder(), config, out="run", progress=False)
    config = merge(config, {"environment": {"home": [20, 20, 20]}})
    for stated, where in (({}, "resume"), ({"start_from": "run"}, "out")):
        env = arm(homing=193)
        folder = {where: "run" if where == "resume" else "next"}
        with pytest.raises(InputError, match=r"moved by 17\.0 degrees"):
            smoothrl.improve(env, Holder(), merge(config, {"train": stated}), **folder)
        assert not env.robot.sent


@pytest.mark.parametrize("change", [{"homing": 193, "shift": -193}, {"homing": 4095}, {"shift": 5}])
def test_a_new_calibration_that_keeps_the_zeros_is_no_change(arm, change):
    assert in_calibration(arm().metadata, arm(**change).metadata) is None


@pytest.mark.parametrize("use_degrees", [False, True])
def test_readings_give_their_unit_away(arm, use_degrees):
    same = arm(use_degrees).metadata
    other = arm(not use_degrees).metadata
    for seed in range(100):
        states = readings(use_degrees, seed, rows=2)
        assert other_unit(states, same) is None
        assert f"use_degrees to {str(use_degrees).lower()}" in other_unit(states, other)
        assert other_unit(readings(use_degrees, seed, SPANS + 37, rows=2), same) is None
        assert other_unit(states + np.float32(0.01), same) is None  # as from a simulation


def test_another_arms_readings_are_known_by_an_end_of_the_range(arm):
    states = readings(False, spans=SPANS + 37)
    states[0, 1] = -100
    assert "use_degrees to false" in other_unit(states, arm().metadata)


def test_an_older_checkpoint_is_refused(arm):
    states = readings(False)
    base = Holder(state_low=states.min(axis=0), state_high=states.max(axis=0))
    env = arm()
    with pytest.raises(InputError, match=r"training data.*use_degrees to false"):
        smoothrl.improve(env, base, CONFIG, progress=False)
    assert not env.robot.sent
    assert smoothrl.improve(arm(False), base, CONFIG, progress=False)["status"] == "done"


def test_an_older_dataset_is_refused(arm):
    Path("demos").mkdir()
    np.savez("demos/0.npz", observations=readings(False), actions=readings(False))
    config = CONFIG | {"train": CONFIG["train"] | {"demos": ["demos"]}}
    with pytest.raises(InputError, match=r"0\.npz.*use_degrees to false"):
        smoothrl.check(arm(), Holder(), config)


PPO = {"environment": {"sim": True}, "train": {"algorithm": "ppo", "episodes": 2}}


@pytest.mark.parametrize(("key", "own"), [("start_from", FAKES), ("init_from", PPO)])
def test_a_run_that_goes_on_from_another_is_held_to_its_zeros(key, own):
    shared = {"eval": {"episodes": 0}, "logging": {"backends": []}, "model": {"encoder": "none"}}
    config = merge(own, shared)
    smoothrl.improve(Calibrated(limit=100), config=config, out="first", progress=False)
    config = merge(config, {"train": {key: "first"}})
    moved = Calibrated(zero_deg=17, limit=100)
    with pytest.raises(smoothrl.InputError, match=r"'elbow' has moved by 17\.0") as refusal:
        smoothrl.improve(moved, config=config, out="second", progress=False)
    assert "step" not in moved.calls
    findings = smoothrl.check(moved, config=config)["findings"]
    assert {"topic": "calibration", "verdict": "problem", "text": str(refusal.value)} in findings
