"""The frozen base of `throw-pixels`: DINOv2 under a flow-matching head, cloned by recipe.py."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn

from smoothrl.core.protocols import Array, Message
from smoothrl.perception.observation import Observation
from smoothrl.policies.encoder import FrozenEncoder
from smoothrl.tasks.throw.base import ACTION_SIZE, HORIZON, MOTION_SCALE, network_input
from smoothrl.tasks.throw_pixels.env import IMAGE_SIZE, PROPRIOCEPTION
from smoothrl.tasks.throwing import BEARING_RAD, DISTANCE_M

WEIGHTS = Path(__file__).with_name("base.safetensors")
BACKBONE = "facebook/dinov2-small"
CONTEXT_SIZE = 21  # as the base of `throw` has it
FLOW_STEPS = 4

_PLAUSIBLE = np.array([DISTANCE_M, BEARING_RAD]).T


class FlowHead(nn.Module):
    """Carries noise to a chunk's motion (B, H * 4) along a straight path.

    The network predicts the path's end, which gives the velocity.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(CONTEXT_SIZE))
        self.register_buffer("scale", torch.ones(CONTEXT_SIZE))
        self.squeeze = nn.Linear(HORIZON * ACTION_SIZE, 8)
        self.predict = nn.Sequential(
            nn.Linear(CONTEXT_SIZE + 8 + 1, 160),
            nn.SiLU(),
            nn.Linear(160, 160),
            nn.SiLU(),
            nn.Linear(160, 160),
            nn.SiLU(),
            nn.Linear(160, HORIZON * ACTION_SIZE),
        )

    def forward(self, context: Tensor, motion: Tensor, time: Tensor) -> Tensor:
        standardised = (context - self.mean) / self.scale
        end: Tensor = self.predict(
            torch.cat([standardised, self.squeeze(motion) * time, time], dim=1)
        )
        return end

    def sample(self, context: Tensor) -> Tensor:
        motion = torch.randn(len(context), HORIZON * ACTION_SIZE)
        for step in range(FLOW_STEPS):
            time = torch.full((len(context), 1), step / FLOW_STEPS)
            motion = motion + (self(context, motion, time) - motion) / (FLOW_STEPS - step)
        return motion


class ThrowPixelsBase:
    """Reads the bin's place off the embeddings, which it also shows, as a larger model would."""

    def __init__(self, weights: str | Path = WEIGHTS, device: str = "auto") -> None:
        self.backbone = FrozenEncoder(BACKBONE, IMAGE_SIZE, device)
        stored = load_file(weights)
        self._sight = stored.pop("sight.weight"), stored.pop("sight.bias")
        self.head = FlowHead()
        self.head.load_state_dict({name: torch.from_numpy(array) for name, array in stored.items()})
        inputs = {
            "state": {"shape": (len(PROPRIOCEPTION),)},
            "image": {"shape": (IMAGE_SIZE, IMAGE_SIZE, 3), "dtype": "uint8"},
        }
        self.metadata = {"accepts_committed": True, "inputs": inputs}

    def infer(self, obs: Observation) -> Message:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[Observation]) -> list[Message]:
        embeddings = self.backbone.embed([obs["image"] for obs in batch])
        nothing: Array = np.zeros((0, ACTION_SIZE), np.float32)
        committed = [obs.get("committed_actions", nothing) for obs in batch]
        weight, bias = self._sight
        places = (embeddings.reshape(len(batch), -1) @ weight + bias).clip(*_PLAUSIBLE)
        inputs = [
            network_input(np.insert(obs["state"], 7, place), rows)
            for obs, place, rows in zip(batch, places, committed, strict=True)
        ]
        with torch.no_grad():
            context = torch.from_numpy(np.stack([x for x, _ in inputs]))
            motions = self.head.sample(context).float().numpy().reshape(-1, HORIZON, ACTION_SIZE)
        results = []
        for rows, (_, start), motion, seen in zip(
            committed, inputs, motions, embeddings, strict=True
        ):
            actions = np.vstack([rows, start + MOTION_SCALE * motion.cumsum(axis=0)])[:HORIZON]
            results.append({"actions": actions, "embeddings": seen})
        return results
