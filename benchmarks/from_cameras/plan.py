"""Every run of the benchmark, the most telling first."""

from suite import ACT, META_WORLD, TASKS

SEEDS = (201, 202, 203)
TUNING_SEEDS = (1, 2, 3)  # of the ablations, since those decide what the learner keeps
LONG = 300  # robot episodes in all, with the warm-up
SAC_EPISODES = 150
RELEASE = "41c12e9"  # the last commit whose head had no encoder of its own
COMPARED = ("pick-place", "peg-insert-side")

# Each variant's title, and its tasks.
VARIANTS = {
    "base": ("Base", tuple(TASKS)),
    "default": ("Default", tuple(TASKS)),
    "long": (f"{LONG} episodes", (*META_WORLD, "push-t")),
    "no-demos": (f"No demonstrations, {LONG} episodes", tuple(META_WORLD)),
    "blind": ("No pictures", tuple(META_WORLD)),
    "true-positions": (f"True positions, {LONG} episodes", COMPARED),
    "released": (f"The default of {RELEASE}, {LONG} episodes", COMPARED),
    "sac": (f"LeRobot's SAC, {SAC_EPISODES} episodes", COMPARED),
}
_ON_ONE_SEED = ("aloha", ACT, "sac")
_MODULES = {"released": "released", "sac": "sac"}

# Each part's title, and the tasks on which it has something to do.
_SEEING = ("pick-place",)
_BY_TRIAL = ("push-puck", "throw")
ABLATED = (*_SEEING, *_BY_TRIAL, "pick-throw")
ABLATIONS = {
    "whole": ("The whole learner", ABLATED),
    "no-clone": ("No clone", _SEEING),
    "no-critics": ("The actor does not follow the critics", (*_SEEING, *_BY_TRIAL)),
    "no-refit": ("The encoder learns from the demonstrations alone", _SEEING),
    "no-augmentation": ("The encoder is fitted with no shift, noise or missing camera", _SEEING),
    "no-evidence": ("Choices ignore how episodes ended", (*_SEEING, "pick-throw")),
    "full-noise": ("Every episode has the full noise", (*_SEEING, *_BY_TRIAL)),
    "no-agreement": ("The critics' agreement is ignored", (*_BY_TRIAL, "pick-throw")),
    "no-standing": ("An actor that does harm goes on following the critics", ("pick-throw",)),
    "no-distrust": ("New critics are trusted as old ones are", _BY_TRIAL),
    "no-self-imitation": ("The actor does not imitate its successes", _BY_TRIAL),
    "no-misses": ("It does not learn to undo misses", ("push-puck",)),
    "one-candidate": ("One candidate", ("push-puck",)),
    "no-coherence": ("Candidates are chosen by the critics alone", ("push-puck",)),
    "no-blend": ("Chunks are not blended", ("pick-throw",)),
    "no-base-noise": ("The base keeps its own input noise", ("push-puck", "pick-throw")),
    "no-whitening": ("No whitening", _BY_TRIAL),
    "no-blur": ("The actor's output is judged without noise", _BY_TRIAL),
    "no-prediction": ("The critics do not predict the state's change", _BY_TRIAL),
}


def seeds_of(variant: str, task: str) -> tuple[int, ...]:
    return SEEDS[:1] if variant in _ON_ONE_SEED or task in _ON_ONE_SEED else SEEDS


def needs_lerobot(name: str) -> bool:
    variant, task, _ = name.split()
    return variant == "sac" or task == ACT


# By name, such as "default push 201".
RUNS = {}
for variant, (_, tasks) in VARIANTS.items():
    module = _MODULES.get(variant, "experiments")
    for seed in SEEDS:
        for task in tasks:
            if seed in seeds_of(variant, task):
                RUNS[f"{variant} {task} {seed}"] = (module, "run", variant, task, seed)
for part, (_, tasks) in ABLATIONS.items():
    for seed in TUNING_SEEDS:
        for task in tasks:
            RUNS[f"{part} {task} {seed}"] = ("ablations", "run", part, task, seed)
