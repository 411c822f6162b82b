"""Rebuilds the base: python -m smoothrl.tasks.push_puck.recipe

With a folder as its argument, it writes the demonstrations there instead, for `train.demos`.
"""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from smoothrl.core.protocols import Array
from smoothrl.tasks.cloning import clone, demonstrate
from smoothrl.tasks.push_puck.base import WEIGHTS
from smoothrl.tasks.push_puck.env import FINGER_M, PUCK_M, PushPuckEnv

_DEMOS = 30


def expert(state: Array) -> Array:
    """Get behind the puck, and push the harder the better the finger is lined up."""
    finger, puck, spot = state.reshape(3, 2)
    forward = (spot - puck) / np.linalg.norm(spot - puck)
    gap = puck - (FINGER_M + PUCK_M) * forward - finger
    aside = gap - (gap @ forward) * forward
    push = 0.8 * np.exp(-((np.linalg.norm(aside) / 0.012) ** 2))
    action: Array = 60 * aside + (12 * (gap @ forward) + push) * forward
    return action / max(1, np.abs(action).max())


if __name__ == "__main__":
    env = PushPuckEnv()
    demos = list(islice(demonstrate(env, expert, 2), _DEMOS))
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        folder.mkdir(parents=True)
        for i, (states, actions) in enumerate(demos):
            np.savez(folder / f"{i:03}.npz", observations=states, actions=actions)
    else:
        save_file(clone(demos, env.action_space, width=128), WEIGHTS)
