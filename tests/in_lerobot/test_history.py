"""A Diffusion checkpoint with two observation steps, in our control loop and in LeRobot's."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from in_lerobot.checkpoints import CAMERA, SIDE, STATE, Reference, frame
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import smoothrl
from helpers import cli, fake_settings
from servers import Server
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.residual.tuning import Tuning
from smoothrl.policies.lerobot.base import LeRobotBase
from smoothrl.storage.run_folder import RunFolder

pytestmark = pytest.mark.lerobot

ROWS, FRAMES = 8, 24

# A model folder that only seeds the noise before each batch, as the reference does.
SEEDED = """
import torch
from smoothrl.policies.lerobot.base import LeRobotBase

class Seeded(LeRobotBase):
    def infer_batch(self, batch):
        torch.manual_seed(0)
        return super().infer_batch(batch)

def load(folder):
    return Seeded(str(folder))
"""


class Arm(gymnasium.Env):
    """Its joints go half way to their targets, and its camera shows a new picture each frame."""

    action_space = gymnasium.spaces.Box(-100, 100, (3,), np.float32)
    observation_space = gymnasium.spaces.Dict(
        {STATE: action_space, CAMERA: gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)}
    )

    def __init__(self):
        self.episodes = []  # each one's seed and observations

    def reset(self, *, seed=None, options=None):
        self._seed, self._seen = seed, [frame(seed)]
        self.episodes.append((seed, self._seen))
        return self._seen[0], {}

    def step(self, action):
        state = np.float32((self._seen[-1][STATE] + action) / 2)
        self._seen.append(frame(self._seed + len(self._seen)) | {STATE: state})
        return self._seen[-1], 0.0, len(self._seen) > FRAMES, False, {"is_success": False}


@pytest.fixture
def seeded(checkpoints, monkeypatch):
    monkeypatch.setattr(ResidualHead, "tuning", Tuning(blend=0))  # so that chunks stay the base's
    shutil.copytree(checkpoints.saved("diffusion"), "seeded")
    Path("seeded/policy.py").write_text(SEEDED)
    return "seeded"


def settings(path, candidates=1, **timing):
    config = fake_settings(
        environment={"action_mode": "position"},
        model={"path": path, "encoder": "none", "seam_frames": 0, "candidates": candidates},
        train={"warmup_episodes": 1, "episodes": 1, "residual_bound": 1},
        eval={"episodes": 1},
        timing=timing,
    )
    del config["environment"]["name"]
    return config


def trained(config):
    """Each training episode, with what the robot saw in it."""
    smoothrl.improve(arm := Arm(), config=config, out="run", progress=False)
    recorded = RunFolder(Path("run")).training
    return [(e, dict(arm.episodes)[e.seed]) for e in map(recorded.read, range(len(recorded)))]


def assert_chunks_are_lerobots(episodes, reference):
    for episode, seen in episodes:
        assert [d.frame for d in episode.decisions][:5] == [0, 4, 8, 12, 16]
        for decision in episode.decisions:
            (expected,) = reference.chunk(seen[: decision.frame + 1], ROWS)
            np.testing.assert_allclose(decision.reference, expected, atol=1e-3)
    (repeated,) = reference.chunk([seen[decision.frame]], ROWS)
    assert np.abs(repeated - expected).max() > 0.05  # so the earlier frame mattered


def test_the_loop_gets_the_chunk_that_lerobots_queue_gives(seeded):
    assert_chunks_are_lerobots(trained(settings(seeded, budget=4)), Reference(seeded))


def test_so_does_a_loop_whose_base_is_served(seeded):
    with Server(seeded) as server:
        episodes = trained(settings(server.url, budget=4))
    assert_chunks_are_lerobots(episodes, Reference(seeded))


def test_so_does_every_candidate_of_a_batch(seeded):
    episode, seen = trained(settings(seeded, candidates=3, budget=4))[-1]
    reference = Reference(seeded)
    assert len(episode.decisions) > 4
    for decision in episode.decisions:
        expected = reference.chunk(seen[: decision.frame + 1], ROWS, copies=3)
        np.testing.assert_allclose(decision.candidates, expected, atol=1e-3)


def test_without_latency_the_robot_moves_as_it_does_in_lerobots_loop(seeded):
    smoothrl.improve(ours := Arm(), config=settings(seeded, budget=0, stride=ROWS), out="run")
    seed, seen = next(item for item in ours.episodes if len(item[1]) > FRAMES)  # no head yet
    reference, theirs = Reference(seeded), Arm()
    observation, _ = theirs.reset(seed=seed)
    for index in range(1, FRAMES + 1):
        torch.manual_seed(0)
        observation, *_ = theirs.step(reference.act(observation)[0])
        np.testing.assert_allclose(seen[index][STATE], observation[STATE], atol=1e-3)


def test_a_run_from_before_there_was_a_history_goes_on(checkpoints, monkeypatch):
    config, load = settings(checkpoints.saved("diffusion"), budget=4), LeRobotBase.__init__

    def as_before(self, path):
        load(self, path)
        del self.metadata["observation_delta_indices"]

    with monkeypatch.context() as patch:
        patch.setattr(LeRobotBase, "__init__", as_before)
        trained(config)
    assert not RunFolder(Path("run")).spec().base.history_ages
    assert smoothrl.evaluate("run", Arm(), episodes=1)["version"] == 1
    smoothrl.improve(Arm(), config={"train": {"episodes": 2}}, resume="run", progress=False)
    assert len(RunFolder(Path("run")).training) == 3


def test_a_policy_of_single_actions_runs_with_no_budget(checkpoints):
    episode, _ = trained(settings(checkpoints.saved("gaussian_actor"), budget=0))[-1]
    assert [d.reference.shape for d in episode.decisions] == [(1, 3)] * FRAMES


def test_pi05_is_normalised_by_an_exported_datasets_quantiles_and_learns_from_it(checkpoints):
    config = settings(checkpoints.saved("act"), budget=4) | {"logging": {"all_observations": True}}
    episodes = trained(config)
    assert cli("export", "run", "--to", "lerobot", "--out", "dataset").returncode == 0
    rows = {"action": [i / 30 for i in range(16)]}
    data = LeRobotDataset("local/run", root="dataset", delta_timestamps=rows)
    pi05 = Reference(checkpoints.saved("pi05", statistics=data.meta.stats))
    batch = pi05.pre(next(iter(torch.utils.data.DataLoader(data, len(data)))))
    for values in (batch[STATE], batch["action"][:, 0]):
        quantiles = np.quantile(values.numpy(), [0.01, 0.99], axis=0)
        np.testing.assert_allclose(quantiles, [[-1] * 3, [1] * 3], atol=1e-4)
    assert torch.isfinite(pi05.policy(batch)[0])
    for index, (episode, _) in enumerate(episodes):
        stored = next(Path("dataset/meta/episodes").rglob("*.parquet"))
        own = pq.read_table(stored)["stats/action/q99"][index].as_py()
        executed = [frame.executed for frame in episode.frames]
        np.testing.assert_allclose(own, np.quantile(executed, 0.99, axis=0), atol=1e-4)
