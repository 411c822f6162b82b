"""What a person shows is learned, also where it is far beyond the head's bound."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import smoothrl
from helpers import TESTS, fake_settings
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.config.settings import validate
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.examples import examples_of
from smoothrl.training.trainer import make_learner

BOUND = 0.02
SHOWN = 0.8  # forty bounds from what the base does
WAITING = range(40, 55)  # frames, in which the person has taken over and not yet moved
STEERING = range(55, 85)


class Ledge(gymnasium.Env):
    """It sees whether it is stuck. A person gets it out, and every episode fails all the same."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, succeeds=False):
        self.succeeds = succeeds

    def reset(self, *, seed=None, options=None):
        self.frame = 0
        self.last = np.zeros(1, np.float32)
        return self.last, {}

    def get_intervention(self):
        if self.frame in WAITING:
            return self.last
        return [SHOWN] if self.frame in STEERING else None

    def step(self, action):
        self.frame += 1
        self.last = action
        is_stuck = np.float32([self.frame >= 25])
        return is_stuck, 0.0, self.frame == STEERING.stop, False, {"is_success": self.succeeds}


class Still(torch.nn.Module):
    """A base that does nothing until it is fine-tuned."""

    learning_rate = 0.05

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(1))

    def forward(self, observations):
        states = torch.tensor(np.float32([obs["state"] for obs in observations]))
        return (self.gain * states)[:, None].expand(-1, 8, 1)

    @torch.no_grad()
    def infer(self, obs):
        return {"actions": self([obs])[0]}

    def loss(self, observations, actions):
        return (self(observations) - actions).square().mean()


def helped_run(succeeds):
    np.savez("demo.npz", observations=np.zeros((21, 1)), actions=np.zeros((20, 1)))
    config = fake_settings(
        environment={"name": "test_takeovers:Ledge", "kwargs": {"succeeds": succeeds}},
        model={"path": "test_takeovers:Still"},
        train={"residual_bound": BOUND, "demos": ["demo.npz"], "warmup_episodes": 2, "episodes": 0},
        eval={"episodes": 0},
        python_path=[str(TESTS / "training")],
    )
    smoothrl.improve(config=config, out="run", progress=False)
    return RunFolder(Path("run"))


@pytest.mark.parametrize("succeeds", [False, True])
def test_a_fine_tuned_base_does_what_the_person_did(succeeds):
    run = helped_run(succeeds)
    examples, _ = examples_of([run], run.spec(), [], print)
    stuck = [example for example in examples if example.observation["state"][0]]
    assert {float(example.actions([0], run.spec().space)[0, 0]) for example in stuck} == {
        float(np.float32(SHOWN))
    }
    assert all(len(example.executed) == STEERING.stop - len(WAITING) for example in examples)
    smoothrl.finetune("run", out="new", steps=100, batch_size=16, progress=False)
    (gain,) = load_file("new/base/weights.safetensors").values()
    assert gain.item() == pytest.approx(SHOWN, abs=0.03)


def test_the_clone_learns_a_takeover_from_a_failure_and_keeps_it_through_a_resume():
    run = helped_run(succeeds=False)
    spec = replace(run.spec(), is_taught=True)
    train = validate(run.read_settings()).train
    learner = make_learner(spec, train)
    for index in range(2):
        learner.add_episode(run.training.read(index))
    resumed = Residual(spec, train)
    resumed.load_replay(learner.saved_replay())
    unhelped = run.training.read(0)
    del unhelped.frames[20:]
    unhelped.success = True
    resumed.add_demos([unhelped])
    resumed.fit_clone(np.random.default_rng(0))
    with torch.no_grad():
        free, stuck = BOUND * resumed.clone(torch.tensor([[0.0], [1.0]]))[:, 0]
    assert (free, stuck) == pytest.approx((0, SHOWN), abs=0.03)


def test_recordings_that_would_fill_the_memory_give_fewer_examples(monkeypatch):
    run = helped_run(succeeds=True)
    whole, _ = examples_of([run], run.spec(), [], print)
    size = sum(file.stat().st_size for file in run.training.folder.glob("*.mcap"))
    monkeypatch.setattr("smoothrl.training.examples._MOST_BYTES", size / 2)
    thinned, _ = examples_of([run], run.spec(), [], print)
    assert len(thinned) == pytest.approx(len(whole) / 2, abs=4)
