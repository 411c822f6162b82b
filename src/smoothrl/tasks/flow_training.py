"""flow.py's policy in PyTorch, for `smoothrl finetune`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.core.protocols import Array
from smoothrl.policies.targets import within_reach


class TrainableFlow(nn.Module):
    """Its parameters share their memory with the policy's arrays, so loading them changes it."""

    learning_rate = 2e-3

    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__()
        self._scales = weights
        layers: list[nn.Module] = []
        for i in range(sum(name.endswith(".weight") for name in weights)):
            inputs, outputs = weights[f"{i}.weight"].shape
            layer = nn.Linear(inputs, outputs, device="meta")
            weights[f"{i}.weight"] = np.asfortranarray(weights[f"{i}.weight"])
            layer.weight = nn.Parameter(torch.from_numpy(weights[f"{i}.weight"].T))
            layer.bias = nn.Parameter(torch.from_numpy(weights[f"{i}.bias"]))
            layers += [nn.SiLU(), layer]
        self.network = nn.Sequential(*layers[1:])

    def loss(self, observations: list[dict[str, Any]], actions: Tensor) -> Tensor:
        scales = self._scales
        states = np.array([obs["state"] for obs in observations], np.float32)
        inputs = actions.new_tensor((states - scales["mean"]) / scales["scale"])
        motion = actions - actions.new_tensor(states @ scales["anchor"])[:, None]
        targets = within_reach(motion / actions.new_tensor(scales["action_scale"])).flatten(1)
        noise = torch.randn_like(targets)
        time = torch.rand_like(targets[:, :1])
        velocity = self.network(torch.cat([inputs, noise.lerp(targets, time), time], dim=1))
        return nn.functional.mse_loss(velocity, targets - noise)
