"""Rebuild the base of `throw`: python -m smoothrl.tasks.throw.recipe [--out FILE]

A scripted demonstrator throws with biased aim and an unsteady hand. Hits and misses alike are
cloned, so the base inherits the bias.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

from smoothrl.core.protocols import Array
from smoothrl.tasks.throw import base
from smoothrl.tasks.throw.env import ThrowEnv
from smoothrl.tasks.throw.plan import PLAN_FRAMES, plan

_MAX_COMMITTED = 14  # frames, the longest budget that the base is trained for


def demonstrate(env: ThrowEnv, rng: np.random.Generator) -> tuple[Array, Array, bool]:
    """One throw: the states seen (T, 10), the actions planned (frames, 4), and whether it hit."""
    state, _ = env.reset(seed=int(rng.integers(2**31)))
    # The demonstrator underrates how far the bin is from its usual place, and throws short.
    distance = 1.152 + 0.75 * (state[7] - 1.2) + rng.normal(0, 0.01)
    bearing = 0.01 + 0.9 * state[8] + rng.normal(0, 0.01)
    actions = plan(distance, bearing, env.cue_frame)
    drift = np.repeat(rng.normal(0, 0.003, (PLAN_FRAMES, 3)), rng.integers(3, 9), axis=0)
    actions[:, :3] += drift[rng.integers(8) :][:PLAN_FRAMES].cumsum(axis=0)

    states = []
    for action in actions:
        states.append(state)
        state, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            break
    return np.array(states), actions, info["is_success"]


def collect(demonstrations: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Inputs (N, I) and the motion that followed each (N, H * 4), under any committed length."""
    env = ThrowEnv()
    inputs = []
    motions = []
    hits = 0
    for _ in range(demonstrations):
        states, actions, hit = demonstrate(env, rng)
        if hit:
            hits += 1
        for frame, state in enumerate(states):
            end = frame + int(rng.integers(_MAX_COMMITTED + 1))
            stops = {end}
            if frame == 0:  # an episode's first request has no committed actions
                stops.add(frame)
            for stop in stops:
                x, start = base.network_input(state, actions[frame:stop])
                inputs.append(x)
                motions.append(
                    np.diff(actions[stop : stop + base.HORIZON], axis=0, prepend=[start])
                )
    print(f"{hits} of {demonstrations} demonstrations hit the bin")
    return np.array(inputs), np.reshape(motions, (len(inputs), -1)) / np.float32(base.MOTION_SCALE)


def clone(inputs: Array, motions: Array, updates: int) -> dict[str, Array]:
    weights = {"mean": inputs.mean(axis=0), "scale": inputs.std(axis=0)}
    x = torch.from_numpy((inputs - weights["mean"]) / weights["scale"])
    y = torch.from_numpy(motions)
    sizes = (inputs.shape[1], *base.LAYER_SIZES)
    layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
    network = nn.Sequential(layers[0])
    for layer in layers[1:]:
        network.extend([nn.SiLU(), layer])
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=updates)
    for _ in range(updates):
        batch = torch.randint(len(x), (256,))
        loss = nn.functional.mse_loss(network(x[batch]), y[batch])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    return weights | {name: value.numpy() for name, value in layers.state_dict().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=base.WEIGHTS)
    parser.add_argument("--demonstrations", type=int, default=4000)
    parser.add_argument("--updates", type=int, default=60_000)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs, motions = collect(arguments.demonstrations, np.random.default_rng(0))
    save_file(clone(inputs, motions, arguments.updates), arguments.out)
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()
