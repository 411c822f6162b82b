"""Behaviour cloning of camera_flow.py's policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from smoothrl.tasks.camera_flow import HORIZON, CameraFlow

Demo = Mapping[str, NDArray[Any]]  # `state` (T, S), `actions` (T, A), and cameras (T, H, W, 3)

_BATCH = 32
_DRAWS = 8  # of noise and time for each picture, since they cost less than a picture does
_RATE = 3e-3
_SHIFT_PIXELS = 1


def columns(observations: NDArray[Any], actions: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """A `Demo`, from an episode of `cloning.demonstrate` on a robot that observes dicts."""
    before = observations[: len(actions)]
    stacked = {key: np.stack([obs[key] for obs in before]) for key in before[0]}
    return stacked | {"actions": actions}


def clone(
    demos: Sequence[Demo], cameras: Sequence[str], space: Any, updates: int, targets: int = 0
) -> dict[str, Tensor]:
    """Weights. The first `targets` actions are targets for the first numbers of the state."""
    torch.manual_seed(0)
    states = _joined([demo["state"] for demo in demos])
    chunks = _joined([_chunks(demo["actions"]) for demo in demos])
    pictures = [_joined([_padded(demo[camera]) for demo in demos]) for camera in cameras]

    network = CameraFlow(len(cameras), states.shape[1], chunks.shape[2])
    network.anchor[:targets, :targets] = torch.eye(targets)
    motions = chunks - network.origin(states)
    network.state_mean[:] = states.mean(dim=0)
    network.state_scale[:] = states.std(dim=0).clamp(min=0.01)
    network.action_scale[:] = motions.std(dim=(0, 1)).clamp(min=0.01)
    network.low[:] = torch.from_numpy(space.low)
    network.high[:] = torch.from_numpy(space.high)
    motions = (motions / network.action_scale).flatten(1)

    optimiser = torch.optim.AdamW(network.parameters(), _RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, updates, pct_start=0.05)
    for _ in range(updates):
        rows = torch.randint(len(states), (_BATCH,))
        context = network.context(states[rows], [_shifted(seen, rows) for seen in pictures])
        loss = _loss(network, context.repeat(_DRAWS, 1), motions[rows].repeat(_DRAWS, 1))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()

    halved = {name: weight.detach().half() for name, weight in network.named_parameters()}
    return halved | dict(network.named_buffers())


def _loss(network: CameraFlow, context: Tensor, motions: Tensor) -> Tensor:
    noise = torch.randn_like(motions)
    time = torch.rand(len(motions), 1)
    velocity = network.velocity(context, noise.lerp(motions, time), time)
    return nn.functional.mse_loss(velocity, motions - noise)


def _joined(arrays: list[NDArray[Any]]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))


def _chunks(actions: NDArray[Any]) -> NDArray[Any]:
    """(T, HORIZON, A). The last action is repeated past the end."""
    frames = np.arange(len(actions))[:, None] + np.arange(HORIZON)
    chunks: NDArray[Any] = actions[frames.clip(max=len(actions) - 1)]
    return chunks


def _padded(pictures: NDArray[Any]) -> NDArray[Any]:
    margin = (_SHIFT_PIXELS, _SHIFT_PIXELS)
    return np.pad(pictures, ((0, 0), margin, margin, (0, 0)), "edge")


def _shifted(padded: Tensor, rows: Tensor) -> Tensor:
    """These of the padded pictures, each cropped to its own size at a random place."""
    height = padded.shape[1] - 2 * _SHIFT_PIXELS
    width = padded.shape[2] - 2 * _SHIFT_PIXELS
    corners = torch.randint(2 * _SHIFT_PIXELS + 1, (len(rows), 2)).tolist()
    crops = []
    for row, (top, left) in zip(rows.tolist(), corners, strict=True):
        crops.append(padded[row, top : top + height, left : left + width])
    return torch.stack(crops)
