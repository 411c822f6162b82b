"""Gymnasium's vector environments as a run's robots, and their heads in one batch."""

import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import smoothrl
from helpers import cli, fake_settings
from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.launch.objects import open_env
from smoothrl.storage.run_folder import RunFolder


class Walk(gymnasium.Env):
    """It sees its frame, its length and the sum of its actions. Even lengths succeed."""

    action_space = gymnasium.spaces.Box(-9, 9, (1,), np.float32)
    observation_space = gymnasium.spaces.Box(-1e4, 1e4, (3,), np.float32)
    fails_at = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.integers(7, 25), 0], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += [1, 0, action[0]]
        frame, length, total = self.state.tolist()
        if frame == self.fails_at:
            raise OSError("the solver diverged")
        is_over, is_even = frame == length, length % 2 == 0
        info = {"is_success": is_even} if is_over else {}
        return self.state.copy(), total, is_over and is_even, is_over and not is_even, info


class Onward:
    def __init__(self):
        self.batches = []

    def infer(self, obs):
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch):
        self.batches.append(len(batch))
        return [{"actions": np.full((8, 1), obs["state"][1] / 16, np.float32)} for obs in batch]


def improve(env, base=Onward, out="run", count=4, **environment):
    sections = {"train": {"warmup_episodes": 6, "episodes": 10}, "eval": {"episodes": 12}}
    config = fake_settings(environment={"num_envs": count, **environment}, **sections)
    smoothrl.improve(env, base, config, out=out, progress=False)
    return RunFolder(Path(out))


def episodes(recordings):
    return [recordings.read(i) for i in range(len(recordings))]


def assert_whole(episode, most=99):
    """Every frame is this episode's own, from its start, and ran the action that was recorded."""
    states = np.array([frame.state for frame in episode.frames])
    totals = np.cumsum([frame.executed[0] for frame in episode.frames])
    assert states[:, 0].tolist() == list(range(min(int(length := states[0, 1]), most)))
    np.testing.assert_allclose([frame.reward for frame in episode.frames], totals, rtol=1e-5)
    assert bool(episode.success) == (length % 2 == 0 and length <= most)
    if episode.decisions[-1].frame == len(states):  # the learner bootstraps from the true last one
        assert episode.decisions[-1].state[0] == len(states)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_its_trials_are_those_of_separate_environments(kind, mode):
    def trials(run):
        return {e.seed: [f.reward for f in e.frames] for e in episodes(run.evaluation(0))}

    run = improve(lambda: kind([Walk] * 4, autoreset_mode=mode))
    assert trials(run) == trials(improve(Walk, out="separate"))
    assert len(run.training) == 16
    for episode in episodes(run.training):
        assert_whole(episode)


@pytest.mark.parametrize("most", [99, 12])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_one_that_resets_only_by_itself_or_all_at_once_gives_whole_episodes(mode, most):
    class Batched(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return self.env.reset(seed=seed)

    run = improve(Batched(SyncVectorEnv([Walk] * 4, autoreset_mode=mode)), max_frames=most)
    recorded = [*episodes(run.evaluation(0)), *episodes(run.training)]
    assert len(recorded) == 28
    for episode in recorded:
        assert_whole(episode, most)


def test_episodes_start_a_stride_apart_so_that_the_bases_batches_stay_full():
    sections = {"environment": {"num_envs": 4}, "train": {"warmup_episodes": 1, "episodes": 1}}
    config = fake_settings(**sections, eval={"episodes": 40})
    smoothrl.improve(SyncVectorEnv([Walk] * 4), base := Onward(), config, out="run", progress=False)
    assert np.mean(base.batches) > 3


def test_gymnasiums_own_batched_cartpole_learns_and_is_evaluated_on_its_first_robot():
    kwargs = {"id": "CartPole-v1", "num_envs": 8, "vectorization_mode": "vector_entry_point"}
    config = {
        "environment": {"name": "gymnasium:make_vec", "kwargs": kwargs, "num_envs": 8, "sim": True},
        "train": {"algorithm": "ppo", "total_timesteps": 6000},
        "eval": {"episodes": 8},
    }
    summary = smoothrl.improve(config=config, out="run", progress=False)
    assert summary["final"]["return"] > 3 * summary["base"]["return"]
    alone = smoothrl.evaluate("run", episodes=4, progress=False)
    assert alone["return"] > 3 * summary["base"]["return"]


@pytest.mark.parametrize(
    ("stated", "text"),
    [
        ({"count": 3}, "set environment.num_envs=4"),
        ({"count": 1}, "set environment.num_envs=4"),
        ({"tasks": ["a", "b"]}, "leave out environment.tasks"),
    ],
)
def test_what_it_cannot_do_is_refused_before_it_moves(stated, text):
    with pytest.raises(InputError, match=text):
        improve(env := SyncVectorEnv([Walk] * 4), **stated)
    assert not hasattr(env.envs[0], "state")


def test_it_cannot_be_a_real_robot():
    hardware = EnvironmentConfig.model_construct(name="robot", sim=False)
    with pytest.raises(InputError, match="cannot be a real robot"):
        open_env(hardware, SyncVectorEnv([Walk])).__enter__()


def test_each_robot_is_charged_its_share_of_a_step_and_not_the_others_turns():
    class Timed(SyncVectorEnv):
        spent_ns = 0

        def step(self, actions):
            began_ns = time.monotonic_ns()
            time.sleep(0.002)
            result = super().step(actions)
            self.spent_ns += time.monotonic_ns() - began_ns
            return result

    run = improve(env := Timed([Walk] * 4))
    charged_ns = sum(frame.step_ns for e in episodes(run.training) for frame in e.frames)
    assert 0 < charged_ns < env.spent_ns


def test_the_gate_and_an_exported_head_use_its_first_robot():
    kwargs = {"id": "CartPole-v1", "num_envs": 4}
    config = {
        "environment": {"name": "gymnasium:make_vec", "kwargs": kwargs, "num_envs": 4, "sim": True},
        "train": {"algorithm": "ppo", "total_timesteps": 600},
        "release": {"gate": {"episodes": 2}},
        "eval": {"episodes": 0},
    }
    smoothrl.improve(config=config, out="run", progress=False)
    assert cli("export", "run", "--out", "head").returncode == 0
    assert smoothrl.evaluate("head", episodes=2, progress=False)["trials"] == 2


def test_its_failure_ends_the_run_and_keeps_what_ran(monkeypatch):
    monkeypatch.setattr(Walk, "fails_at", 5)
    with pytest.raises(SmoothRLError, match=r"step.. failed.*the solver diverged"):
        improve(SyncVectorEnv([Walk] * 4))
    assert [s.ticks for s in RunFolder(Path("run")).evaluation(0).summaries()] == [4] * 4
