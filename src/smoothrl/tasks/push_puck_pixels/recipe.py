"""Rebuilds the demonstrations and the base: python -m smoothrl.tasks.push_puck_pixels.recipe"""

from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from smoothrl.tasks.camera_cloning import Demo, clone, columns
from smoothrl.tasks.cloning import demonstrate
from smoothrl.tasks.push_puck.recipe import expert
from smoothrl.tasks.push_puck_pixels.base import WEIGHTS
from smoothrl.tasks.push_puck_pixels.env import CAMERAS, PushPuckPixelsEnv

_FOLDER = Path(__file__).with_name("demos")
_DEMOS = 50
_CLONED = 10  # with all of them, the base leaves little to learn
_UPDATES = 1500


def record(env: PushPuckPixelsEnv, count: int) -> list[Demo]:
    """The expert of `push-puck` knows the true positions, which the demonstrations do not keep."""
    episodes = demonstrate(env, lambda _: expert(env.scene.state()), hand=2)
    return [columns(*episode) for episode in islice(episodes, count)]


def save(demos: list[Demo], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for i, demo in enumerate(demos):
        np.savez_compressed(
            folder / f"{i:02}.npz",
            observations=demo["state"],
            actions=demo["actions"],
            top=demo["top"],
            wrist=demo["wrist"],
        )


def main() -> None:
    torch.set_num_threads(1)
    with PushPuckPixelsEnv() as env:
        demos = record(env, _DEMOS)
    save(demos, _FOLDER)
    save_file(clone(demos[:_CLONED], CAMERAS, env.action_space, _UPDATES), WEIGHTS)


if __name__ == "__main__":
    main()
