import numpy as np
import pytest

import smoothrl
from fakes import Camera, Counter, Labeller
from helpers import Bench, fake_settings
from smoothrl.core.errors import InputError, SafetyStop


class Still(Labeller):
    def infer(self, obs):
        return {"actions": np.ones((16, 3))}


class Sweeping(Labeller):
    def infer(self, obs):
        self.seen.append(obs)
        return {"actions": np.full((16, 3), len(self.seen))}


def frozen_from(frame):
    env = Counter(200)
    env.observe = lambda: np.array([0, min(env.frame, frame)], np.float32)
    return env


def test_a_sensor_is_stuck_only_if_the_robot_was_told_to_move():
    assert len(Bench(frozen_from(30), Still(), monitors={"stuck_sec": 1}).play().frames) == 200
    bench = Bench(frozen_from(30), Sweeping(), monitors={"stuck_sec": 1})
    with pytest.raises(SafetyStop, match="the sensor state has not changed for 1"):
        bench.play()
    assert len(bench.env.sent) == 60


def test_one_number_can_be_watched_alone():
    assert Bench(Counter(99), monitors={"stuck_sec": 1, "sensors": "state.1"}).play()
    with pytest.raises(SafetyStop, match=r"'state\.0' has not changed"):
        Bench(Counter(99), monitors={"stuck_sec": 1, "sensors": "state.0"}).play()
    with pytest.raises(InputError, match=r"no 'state\.2'"):
        Bench(Counter(99), monitors={"stuck_sec": 1, "sensors": "state.2"}).play()


def test_a_camera_that_repeats_its_picture_is_stale_and_one_with_noise_is_not():
    sections = {"monitors": {"stale_frame_sec": 1}, "model": {"encoder": "none"}}
    with pytest.raises(SafetyStop, match="the camera 'image'"):
        Bench(Camera(frames=99), **sections).play()
    env, rng = Camera(frames=99), np.random.default_rng(0)
    lit = np.arange(100, 132)[:, None]
    env.observe = lambda: {**Camera.observe(env), "image": lit + rng.integers(2, size=(24, 32, 3))}
    assert len(Bench(env, **sections).play().frames) == 99


def test_idle_actions_add_up_over_short_episodes():
    monitors = {"idle_share": 0.9, "idle_window_sec": 1}
    bench = Bench(Counter(20), Still(), monitors=monitors)
    bench.play()
    with pytest.raises(SafetyStop, match="100% of the last 1 s of actions were idle"):
        bench.play()
    assert len(Bench(Counter(99), monitors=monitors).play().frames) == 99


def train(env, episodes=60, algorithm="residual", **monitors):
    config = fake_settings(
        train={"warmup_episodes": episodes, "algorithm": algorithm},
        eval={"episodes": 0},
        monitors=monitors,
    )
    return smoothrl.improve(env, None, config, out="run", progress=False)


@pytest.mark.parametrize(
    ("monitors", "message", "episodes"),
    [
        ({"reward_mean": [None, 7], "window": 5}, "mean of the last 5 returns is 8, over 7", 5),
        ({"reward_variance": [0.1, None]}, "variance of the last 20 returns is 0, under 0.1", 20),
        ({"floor": 9, "floor_episodes": 4}, "4 episodes in a row returned under 9", 4),
    ],
)
def test_returns_out_of_their_band_stop_a_run_that_nobody_can_resume(monitors, message, episodes):
    env = Counter(8)
    with pytest.raises(SafetyStop, match=message):
        train(env, **monitors)
    assert (env.episode, env.calls[-1]) == (episodes, "safe_stop")


def test_failures_in_a_row_trip_only_a_robot_that_has_worked():
    env = Counter(8, info=lambda *_: {"is_success": env.episode <= 15})
    with pytest.raises(SafetyStop, match="30 episodes in a row failed"):
        train(env)
    assert env.episode == 45


def test_a_robot_that_has_never_worked_is_left_to_learn():
    assert train(Counter(8))["status"] == "done"


def test_replay_that_stays_empty_is_noticed():
    with pytest.raises(SafetyStop, match="replay is still empty after 20 episodes"):
        train(Counter(2), algorithm="smoothrl")  # which has no say in so few frames
