"""No command is sent while a camera shows nothing."""

from pathlib import Path

import numpy as np
import pytest

import smoothrl
from camera_fakes import Guesser, Spotter, spotting
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.perception.reduced_pictures import shows_nothing
from smoothrl.storage.run_folder import RunFolder

SHORT = {"train": {"episodes": 1, "warmup_episodes": 1}, "eval": {"episodes": 0}}
MONITORED = spotting(monitors={"stale_frame_sec": 1}, **SHORT)
HARDWARE = spotting(environment={"sim": False}, safety={"low": -1, "high": 1, "max_step": 1})


class Waking(Spotter):
    """Its camera is black, but for `noise`, for the first `dark` pictures."""

    def __init__(self, dark, noise=0):
        super().__init__()
        self.dark = dark
        self.noise = noise
        self.blind_steps = 0
        self.is_dark = True
        Spotter.reset(self, seed=0)

    def picture(self, kind):
        picture = super().picture(kind)
        self.dark -= 1
        self.is_dark = self.dark >= 0
        return picture % np.uint8(self.noise + 1) if self.is_dark else picture

    def step(self, action):
        if self.is_dark:
            self.blind_steps += 1
        return super().step(action)


class Watchable(Waking):
    def get_observation(self):
        return self.observe()


class DarkAtEveryReset(Watchable):
    def reset(self, **options):
        self.dark = 20
        return super().reset(**options)


@pytest.mark.parametrize("robot", [Watchable, DarkAtEveryReset])
@pytest.mark.parametrize("noise", [0, 4])
def test_the_robot_waits_for_a_picture_and_the_head_keeps_the_camera(robot, noise):
    env = robot(20, noise)
    summary = smoothrl.improve(env, Guesser(), MONITORED, out="run", progress=False)
    assert summary["episodes"] == 2
    assert env.blind_steps == 0
    assert list(RunFolder.open(Path("run")).spec().reads.reduced) == ["top"]


@pytest.mark.parametrize(
    ("robot", "message"), [(Watchable, "'top' is still blank"), (Waking, "get_observation")]
)
def test_a_camera_that_shows_nothing_is_refused(robot, message):
    env = robot(10**6)
    with pytest.raises(InputError, match=message):
        smoothrl.improve(env, Guesser(), MONITORED, progress=False)
    assert env.blind_steps == 0


@pytest.mark.parametrize(
    ("black", "noise", "is_dark"), [(16, 6, True), (0, 24, False), (16, 24, False)]
)
def test_the_black_of_a_video_range_is_black_and_a_dim_scene_is_not(black, noise, is_dark):
    picture = np.random.default_rng(0).integers(black, black + noise, (48, 64, 3), np.uint8)
    assert shows_nothing(picture) == is_dark


def test_a_camera_that_goes_dark_between_episodes_halts_the_run():
    class Covered(Watchable):
        def reset(self, **options):
            if self.frame:
                self.dark = 10**6
            return super().reset(**options)

    env = Covered(0)
    with pytest.raises(SafetyStop, match="'top' is still blank"):
        smoothrl.improve(env, Guesser(), MONITORED, progress=False)
    assert env.blind_steps == 0


def test_check_waits_on_hardware_and_refuses_a_camera_that_stays_black(monkeypatch):
    assert "head" in smoothrl.check(Watchable(3), Guesser(), HARDWARE)["readers"]["top"]
    monkeypatch.setattr("smoothrl.robot.cameras.WARM_UP_SEC", 0)
    with pytest.raises(InputError, match="'top' is still blank"):
        smoothrl.check(Watchable(20), Guesser(), HARDWARE)
