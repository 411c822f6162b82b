"""What a base is taught by fine-tuning."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator

from smoothrl.config.schema import ModelConfig
from smoothrl.policies.lerobot.training import TrainableLeRobot
from smoothrl.policies.pipeline import Pipeline
from smoothrl.records.actions import ActionSpace
from smoothrl.tasks.flow_training import TrainableFlow
from smoothrl.training.examples import Example
from smoothrl.training.fine_tuning import FineTuner, Recipe


class Normalised(torch.nn.Module):
    """It keeps what its loss was last given."""

    def __init__(self, spread=(1.0, 1.0)):
        super().__init__()
        self.chunk = torch.nn.Parameter(torch.linspace(0, 0.1, 8).view(4, 2))
        self.spread = torch.tensor(spread)

    def infer(self, obs):
        return {"actions": (self.chunk * self.spread).detach()}

    def loss(self, observations, actions, is_pad):
        self.given = SimpleNamespace(actions=actions[0].numpy(), is_pad=is_pad[0].tolist())
        return (self.chunk - actions / self.spread).square().mean()


def taught(base, modes, executed, state=(0, 0), **model):
    limit = np.full(2, np.pi, np.float32)
    spec = SimpleNamespace(space=ActionSpace(-limit, limit, modes), declared={})
    example = Example({"state": np.float32(state)}, [], 0, np.float32(executed))
    pipeline = Pipeline(base, ModelConfig(encoder="none", **model))
    recipe = Recipe(steps=1, batch_size=2, micro_batches=1, lr=None, lora=0, seed=0)
    FineTuner(Accelerator(cpu=True), pipeline, spec, [example], np.ones(1), recipe)
    return base.given


def test_rows_beyond_the_end_are_marked_and_hold_still():
    given = taught(Normalised(), ["delta", "position"], [[0.25, 1], [0.5, 2]])
    assert given.actions.tolist() == [[0.25, 1], [0.5, 2], [0, 2], [0, 2]]
    assert given.is_pad == [False, False, True, True]


def test_a_relative_angle_crosses_half_a_turn_the_short_way():
    executed = np.repeat([[3.14], [-3.13], [-3.12], [-3.11]], 2, axis=1)
    relative = {"relative_to": "state", "relative": [True, False]}
    given = taught(Normalised(), ["angle"] * 2, executed, (3.13, 3.13), actions=relative)
    np.testing.assert_allclose(given.actions[:, 0], [0.01, 0.023, 0.033, 0.043], atol=1e-3)
    np.testing.assert_allclose(given.actions[:, 1], executed[:, 1])


def test_an_action_that_never_varied_keeps_its_value():
    given = taught(Normalised(spread=(1, 1e-8)), ["position"] * 2, [[0.5, 0.05]] * 4)
    np.testing.assert_allclose(given.actions, [[0.5, 0]] * 4, atol=1e-8)


@pytest.mark.parametrize("spread", [0, 1e-5])
def test_nor_does_it_swamp_a_flows_loss(spread):
    weights = {"0.weight": np.zeros((4, 2), np.float32), "0.bias": np.zeros(2, np.float32)}
    weights |= {"mean": 0, "scale": 1, "anchor": np.zeros((1, 2)), "action_scale": [1, spread]}
    assert TrainableFlow(weights).loss([{"state": [0]}] * 32, torch.full((32, 1, 2), 0.05)) < 10


@pytest.mark.parametrize(("mode", "wanted"), [("MEAN_STD", [2, 0]), ("IDENTITY", [2, 90])])
def test_a_lerobot_policy_gets_the_padding_and_no_target_that_it_cannot_reach(mode, wanted):
    given = {}

    def policy(batch):
        given.update(batch)
        return batch["action"], {}

    policy.config = SimpleNamespace(
        type="act",
        action_delta_indices=[0],
        normalization_mapping={"ACTION": mode},
        get_optimizer_preset=lambda: SimpleNamespace(lr=1e-4),
    )
    module = TrainableLeRobot(policy, dict, dict, [], 0)
    module.loss([{"task": ""}], torch.tensor([[[2.0, 90.0]]]), torch.tensor([[True]]))
    assert given["action"].tolist() == [[wanted]]
    assert given["action_is_pad"].tolist() == [[True]]
