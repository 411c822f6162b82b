"""A small flow-matching policy that reads its cameras through keypoints, as Diffusion Policy does.

camera_cloning.py makes its weights.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from smoothrl.core.protocols import Message
from smoothrl.perception.observation import Observation

HORIZON = 16  # frames of a chunk

_EULER_STEPS = 6  # from noise to a chunk
_KEYPOINTS = 12  # of each camera
_KEYPOINT_GAIN = 3.0  # keypoints move little beside a standardised state
_WIDTH = 256


class Keypoints(nn.Module):
    """One camera's network: pictures (B, H, W, 3) from 0 to 255, to places (B, 2 * keypoints)."""

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 16, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, _KEYPOINTS, 1),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        maps = self.maps(pictures.permute(0, 3, 1, 2) / 64 - 2)
        shares = maps.flatten(2).softmax(dim=2).view(maps.shape)
        across = shares.sum(dim=2) @ torch.linspace(-1, 1, maps.shape[3])
        down = shares.sum(dim=3) @ torch.linspace(-1, 1, maps.shape[2])
        return torch.cat([across, down], dim=1)


class CameraFlow(nn.Module):
    """Carries noise to a chunk's motion, which is its actions less their origin, standardised."""

    state_mean: Tensor
    state_scale: Tensor
    anchor: Tensor  # (S, A): from a state to the origin of its actions; zero for deltas
    action_scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, cameras: int, state_size: int, action_size: int) -> None:
        super().__init__()
        self.register_buffer("state_mean", torch.zeros(state_size))
        self.register_buffer("state_scale", torch.ones(state_size))
        self.register_buffer("anchor", torch.zeros(state_size, action_size))
        for name in ("action_scale", "low", "high"):
            self.register_buffer(name, torch.ones(action_size))
        self.eyes = nn.ModuleList(Keypoints() for _ in range(cameras))
        self.motion_size = HORIZON * action_size
        context_size = state_size + 2 * _KEYPOINTS * cameras
        self.layers = nn.Sequential()
        for sizes in pairwise([context_size + self.motion_size + 1, _WIDTH, _WIDTH, _WIDTH]):
            self.layers.append(nn.Linear(*sizes))
            self.layers.append(nn.SiLU())
        self.layers.append(nn.Linear(_WIDTH, self.motion_size))

    def context(self, states: Tensor, pictures: Sequence[Tensor]) -> Tensor:
        """(B, C), from states (B, S) and each camera's pictures (B, H, W, 3)."""
        parts = [(states - self.state_mean) / self.state_scale]
        for eye, seen in zip(self.eyes, pictures, strict=True):
            parts.append(_KEYPOINT_GAIN * eye(seen))
        return torch.cat(parts, dim=1)

    def origin(self, states: Tensor) -> Tensor:
        """(B, 1, A)"""
        return (states @ self.anchor)[:, None]

    def velocity(self, context: Tensor, motion: Tensor, time: Tensor) -> Tensor:
        """Of a motion (B, HORIZON * A) on its way, at a time (B, 1) from 0 to 1."""
        velocity: Tensor = self.layers(torch.cat([context, motion, time], dim=1))
        return velocity

    def chunks(self, states: Tensor, context: Tensor, noise: Tensor) -> Tensor:
        """(B, HORIZON, A), from noise (B, HORIZON * A)."""
        motion = noise
        for step in range(_EULER_STEPS):
            time = torch.full((len(motion), 1), step / _EULER_STEPS)
            motion = motion + self.velocity(context, motion, time) / _EULER_STEPS
        motion = motion.view(len(motion), HORIZON, -1) * self.action_scale
        return (self.origin(states) + motion).clamp(self.low, self.high)


class CameraFlowPolicy:
    """Reads `state` and the cameras, and returns only actions, as a stock server does.

    It draws from NumPy's global generator, which a run seeds.
    """

    def __init__(self, weights: str | Path, cameras: Sequence[str]) -> None:
        stored = load_file(weights)
        self._cameras = list(cameras)
        self._network = CameraFlow(len(cameras), *stored["anchor"].shape)
        self._network.load_state_dict(stored)

    def infer(self, obs: Observation) -> Message:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[Observation]) -> list[Message]:
        # Candidates for one request share their observation, and encoding it is most of the cost.
        is_repeated = all(self._is_same(obs, batch[0]) for obs in batch[1:])
        distinct = batch[:1] if is_repeated else batch
        states = _stacked(distinct, "state")
        pictures = [_stacked(distinct, camera) for camera in self._cameras]
        noise = np.random.standard_normal((len(batch), self._network.motion_size))
        with torch.inference_mode():
            context = self._network.context(states, pictures).expand(len(batch), -1)
            chunks = self._network.chunks(states, context, torch.from_numpy(noise).float())
        return [{"actions": chunk} for chunk in chunks.float().numpy()]

    def _is_same(self, one: Observation, other: Observation) -> bool:
        return all(np.array_equal(one[key], other[key]) for key in ("state", *self._cameras))


def _stacked(batch: list[Observation], key: str) -> Tensor:
    return torch.from_numpy(np.array([obs[key] for obs in batch], np.float32))
