"""Every run of the benchmark, the most telling first."""

from suite import TASKS

SEEDS = (201, 202, 203)
LONG = 300  # robot episodes in all, with the warm-up
RELEASE = "41c12e9"  # the last commit whose head had no encoder of its own
COMPARED = ("pick-place", "peg-insert-side")

# Each variant's title, and its tasks.
VARIANTS = {
    "base": ("Base", tuple(TASKS)),
    "default": ("Default", tuple(TASKS)),
    "long": (f"{LONG} episodes", tuple(TASKS)),
    "no-demos": (f"No demonstrations, {LONG} episodes", tuple(TASKS)),
    "blind": ("No pictures", tuple(TASKS)),
    "true-positions": (f"True positions, {LONG} episodes", COMPARED),
    "released": (f"The default of {RELEASE}, {LONG} episodes", COMPARED),
}

# By name, such as "default push 201".
RUNS = {}
for variant, (_, tasks) in VARIANTS.items():
    module = "released" if variant == "released" else "experiments"
    for seed in SEEDS:
        for task in tasks:
            RUNS[f"{variant} {task} {seed}"] = (module, "run", variant, task, seed)
