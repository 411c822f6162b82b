"""Rebuild the base of `throw-pixels`: python -m smoothrl.tasks.throw_pixels.recipe [--out FILE]

A linear read-out of the backbone learns the bin's place from rendered scenes, and the flow head is
cloned from the demonstrations of `throw`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from smoothrl.core.protocols import Array
from smoothrl.policies.encoder import FrozenEncoder
from smoothrl.tasks.camera import Camera
from smoothrl.tasks.throw.env import ThrowEnv
from smoothrl.tasks.throw.plan import plan
from smoothrl.tasks.throw.recipe import collect
from smoothrl.tasks.throw_pixels import base
from smoothrl.tasks.throw_pixels.env import IMAGE_SIZE

_RIDGE = 0.01  # of the Gram matrix's mean diagonal


def fit_sight(scenes: int, rng: np.random.Generator) -> dict[str, Array]:
    """Distance and bearing from the embeddings. One scene in four has a throw under way."""
    env = ThrowEnv()
    backbone = FrozenEncoder(base.BACKBONE, IMAGE_SIZE, "auto")
    camera = Camera(env, "mast", IMAGE_SIZE, IMAGE_SIZE)
    pictures = []
    places = []
    for scene in range(scenes):
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        if scene % 4 == 0:
            distance, bearing = state[7:9] + rng.normal(0, 0.04, 2)
            for action in plan(distance, bearing, 12)[: rng.integers(24, 42)]:
                env.step(action)
        pictures.append(camera.look())
        places.append(state[7:9])
    camera.close()
    batches = [backbone.embed(pictures[i : i + 32]) for i in range(0, scenes, 32)]
    x = np.concatenate(batches).reshape(scenes, -1)
    y = np.array(places)
    mean = x.mean(axis=0)
    gram = ((x - mean) @ (x - mean).T).astype(np.float64)
    ridge = _RIDGE * gram.diagonal().mean() * np.eye(scenes)
    weight = (x - mean).T @ np.linalg.solve(gram + ridge, y - y.mean(axis=0)).astype(np.float32)
    return {"sight.weight": weight, "sight.bias": y.mean(axis=0) - mean @ weight}


def clone(contexts: Array, motions: Array, updates: int) -> dict[str, Array]:
    x = torch.from_numpy(contexts)
    ends = torch.from_numpy(motions)
    head = base.FlowHead()
    head.mean.copy_(x.mean(dim=0))
    head.scale.copy_(x.std(dim=0))
    optimiser = torch.optim.Adam(head.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=updates)
    for _ in range(updates):
        batch = torch.randint(len(x), (256,))
        end = ends[batch]
        time = torch.randint(base.FLOW_STEPS, (256, 1)) / base.FLOW_STEPS
        on_the_way = torch.randn_like(end).lerp(end, time)
        loss = torch.nn.functional.mse_loss(head(x[batch], on_the_way, time), end)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    return {name: value.numpy() for name, value in head.state_dict().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=base.WEIGHTS)
    parser.add_argument("--scenes", type=int, default=4000)
    parser.add_argument("--demonstrations", type=int, default=3000)
    parser.add_argument("--updates", type=int, default=30_000)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    sight = fit_sight(arguments.scenes, np.random.default_rng(1))
    head = clone(*collect(arguments.demonstrations, np.random.default_rng(0)), arguments.updates)
    save_file(head | sight, arguments.out)
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()
