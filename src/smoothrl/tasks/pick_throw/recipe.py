"""Rebuilds the base: python -m smoothrl.tasks.pick_throw.recipe

A scripted demonstrator misjudges both places at random, and not to one side. The arm is shaken as
it follows, so that the demonstrations also show the way back to the plan.
"""

import numpy as np
from safetensors.numpy import save_file

from smoothrl.core.protocols import Array
from smoothrl.tasks.cloning import clone
from smoothrl.tasks.pick_throw.base import WEIGHTS
from smoothrl.tasks.pick_throw.env import PickThrowEnv
from smoothrl.tasks.pick_throw.plan import plan

_DEMOS = 300
_UPDATES = 30_000
_SHAKE = (0.015, 0.015, 0.015, 0.02)  # the spread of a demonstrator's tremor, by action


def demonstrate(env: PickThrowEnv, rng: np.random.Generator) -> tuple[Array, Array]:
    """The states seen (T + 1, 13), and the actions meant (T, 4)."""
    states = [env.reset(seed=int(rng.integers(2**31)))[0]]
    shake = np.zeros(4)
    seen = states[0][7:12] + rng.normal(0, [0.003, 0.003, 0, 0.01, 0.01])
    actions = plan(seen[:3].astype(np.float32), seen[3], seen[4], env.cue_frame)
    for action in actions:
        shake = 0.8 * shake + 0.6 * rng.normal(0, _SHAKE)
        state, _, terminated, truncated, _ = env.step(action + shake)
        states.append(state)
        if terminated or truncated:
            break
    return np.array(states), actions[: len(states) - 1]


if __name__ == "__main__":
    env = PickThrowEnv()
    rng = np.random.default_rng(0)
    demos = [demonstrate(env, rng) for _ in range(_DEMOS)]
    save_file(clone(demos, env.action_space, relative=True, updates=_UPDATES), WEIGHTS)
