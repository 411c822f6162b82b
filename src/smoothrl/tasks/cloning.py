"""Behaviour cloning of flow.py's policy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from smoothrl.core.protocols import Array
from smoothrl.tasks.flow import HORIZON

_BATCH = 256


def demonstrate(
    env: gymnasium.Env[Any, Any], expert: Callable[[Any], Array], hand: int, shake: float = 0.2
) -> Iterator[tuple[Array, Array]]:
    """The states and actions of an expert's successes, made imperfect as a person's are.

    The first `hand` dimensions wobble, with `shake` as their standard deviation, and have a speed
    of their own in each episode.
    """
    rng = np.random.default_rng(0)
    while True:
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        states = [state]
        actions = []
        speed = rng.uniform(0.6, 1)
        wobble = np.zeros(hand)
        is_over = False
        while not is_over:
            action = np.clip(expert(states[-1]), -1, 1)
            wobble = 0.9 * wobble + shake * np.sqrt(0.19) * rng.standard_normal(hand)
            action[:hand] = np.clip(speed * action[:hand] + wobble, -1, 1)
            state, _, terminated, truncated, info = env.step(action)
            states.append(state)
            actions.append(action)
            is_over = terminated or truncated
        if info["is_success"]:
            yield np.array(states), np.array(actions, np.float32)


def clone(
    demos: Sequence[tuple[Array, Array]],
    space: Any,
    relative: bool = False,
    updates: int = 6000,
    width: int = 256,
) -> dict[str, NDArray[Any]]:
    """Weights, from each episode's states (T + 1, S) and actions (T, A).

    With `relative`, the state starts with the position that the actions are targets for.
    """
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    states = np.concatenate([seen[:-1] for seen, _ in demos])
    padded = [np.pad(actions, ((0, HORIZON), (0, 0)), "edge") for _, actions in demos]
    chunks = np.stack(
        [rows[t : t + HORIZON] for rows in padded for t in range(len(rows) - HORIZON)]
    )
    anchor = np.zeros((states.shape[1], chunks.shape[2]), np.float32)
    if relative:
        np.fill_diagonal(anchor, 1)
    motion = chunks - (states @ anchor)[:, None]
    weights = {
        "mean": states.mean(axis=0),
        "scale": states.std(axis=0).clip(min=0.02),
        "anchor": anchor,
        "action_scale": 2 * motion.std(axis=(0, 1)) if relative else np.ones_like(space.low),
        "low": space.low,
        "high": space.high,
    }
    inputs = torch.tensor((states - weights["mean"]) / weights["scale"])
    targets = torch.tensor(motion / weights["action_scale"]).flatten(1)
    for i, layer in enumerate(_fit_flow(inputs, targets, width, updates)):
        weights[f"{i}.weight"] = layer.weight.detach().T.half().contiguous().numpy()
        weights[f"{i}.bias"] = layer.bias.detach().numpy()
    return weights


def _fit_flow(inputs: Tensor, targets: Tensor, width: int, updates: int) -> list[nn.Linear]:
    """The layers of a network that gives the velocity from noise to `targets`."""
    sizes = (inputs.shape[1] + targets.shape[1] + 1, width, width, width, targets.shape[1])
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    network = nn.Sequential(layers[0])
    for layer in layers[1:]:
        network.extend([nn.SiLU(), layer])
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        rows = torch.randint(len(inputs), (_BATCH,))
        time = torch.rand(_BATCH, 1)
        noise = torch.randn(_BATCH, targets.shape[1])
        velocity = network(torch.cat([inputs[rows], noise.lerp(targets[rows], time), time], dim=1))
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(velocity, targets[rows] - noise))
        optimiser.step()
        schedule.step()
    return layers
