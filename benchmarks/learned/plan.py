"""Every run of the benchmark, the most telling first. The learner was tuned on seeds under 100."""

import sys
from pathlib import Path

from suite import PIXELS, TASKS

SEEDS = (201, 202, 203)
META_WORLD = tuple(name for name, task in TASKS.items() if task.robot == "MetaWorld")
OTHERS = (*(name for name in TASKS if name not in META_WORLD), PIXELS)
COMPARED = ("pick-place", "push", "coffee-pull")
TOGETHER = ("basketball", "coffee-pull", "stick-pull")
BUILT_IN = (
    "push-puck",
    "pick-throw",
    "throw",
    "pen-cap",
    "box-open",
    "stock-server",
    "throw-pixels",
)
OFFLINE = {
    "relearn": ("throw", "coffee-pull", "stick-pull"),
    "finetune": ("basketball", "coffee-pull", PIXELS),
    "two_rounds": ("basketball",),
}

CLOCKS = ("virtual-clock", "wall-clock")
PEERS = {
    "paper": "The paper's method, `train.algorithm: smoothrl`, with its defaults",
    "best-of-n": "The best of 8 candidates, with no correction",
    "sac": "Stable-Baselines3's SAC, as a residual on each step",
}
SAC_SEARCH = [
    {"bound": bound, "ent_coef": entropy, "n_steps": steps}
    for bound in (0.2, 0.5)
    for entropy in (1e-3, 1e-2)
    for steps in (4, 16)
]

_GROUPS = (
    ("base", (*META_WORLD, *OTHERS)),
    ("demos", (*META_WORLD, *OTHERS)),
    ("no-demos", META_WORLD),
    ("built-in", BUILT_IN),
    ("short", META_WORLD),
    *((variant, COMPARED) for variant in ("paper", "best-of-n")),
)

# By name, such as "demos push 201".
RUNS = {
    f"{variant} {task} {seed}": ("experiments", "run", variant, task, seed)
    for variant, tasks in _GROUPS
    for seed in SEEDS
    for task in tasks
}
RUNS |= {f"{c} pick-place 201": ("experiments", "run", c, "pick-place", 201) for c in CLOCKS}
RUNS |= {f"one-head all {s}": ("experiments", "one_head", list(TOGETHER), s) for s in SEEDS}
RUNS |= {
    f"{variant} {task} {seed}": ("offline", variant, task, seed)
    for variant, tasks in OFFLINE.items()
    for task in tasks
    for seed in SEEDS
}
# SAC's settings are searched for on a task and a seed that ours were tuned on.
RUNS |= {f"sac-search {i}": ("peer", "sac", "pick-place", 1, s) for i, s in enumerate(SAC_SEARCH)}
RUNS |= {
    f"sac {task} {seed}": ("peer", "best_of_search", seed, task, Path(sys.argv[-1]))
    for seed in SEEDS
    for task in COMPARED
}
