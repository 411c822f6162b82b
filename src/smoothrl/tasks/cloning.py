"""Behaviour cloning of flow.py's policy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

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
        states, actions = [env.reset(seed=int(rng.integers(2**31)))[0]], []
        speed, wobble, is_over = rng.uniform(0.6, 1), np.zeros(hand), False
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
    anchor = np.eye(states.shape[1], chunks.shape[2], dtype=np.float32) * relative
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

    sizes = (inputs.shape[1] + targets.shape[1] + 1, width, width, width, targets.shape[1])
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    network = nn.Sequential(*(part for layer in layers for part in (nn.SiLU(), layer)))[1:]
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        rows, time = torch.randint(len(inputs), (_BATCH,)), torch.rand(_BATCH, 1)
        noise = torch.randn(_BATCH, targets.shape[1])
        velocity = network(torch.cat([inputs[rows], noise.lerp(targets[rows], time), time], dim=1))
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(velocity, targets[rows] - noise))
        optimiser.step()
        schedule.step()

    for i, layer in enumerate(layers):
        weights[f"{i}.weight"] = layer.weight.detach().T.half().contiguous().numpy()
        weights[f"{i}.bias"] = layer.bias.detach().numpy()
    return weights
