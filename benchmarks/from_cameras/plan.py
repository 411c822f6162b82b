"""Every run of the benchmark, the most telling first."""

from collections.abc import Iterator

from benchmarks.from_cameras import suite
from benchmarks.from_cameras.suite import ACT, META_WORLD, TASKS
from benchmarks.harness.environments import Environment
from benchmarks.harness.experiment import SEEDS, Call, Experiment, Preparation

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
_PEERS = ("released", "sac")  # each is a module
WITH_DEMOS = ("default", "long", "blind", "true-positions", "released")

# The tasks of the success detector, and those of them on which its constants were chosen.
DETECTED = (*META_WORLD, "push-t", "aloha")
DETECTOR_TUNED_ON = ("pick-place", "peg-insert-side", "push")

# The ablations' names for `pick-place` from cameras, and the variant that each of them is.
ABLATED_VARIANTS = {
    "pick-place": "default",
    "without-pictures": "blind",
}
_BY_TRIAL = ("push-puck", "throw")
ABLATED = (*ABLATED_VARIANTS, *_BY_TRIAL, "pick-throw")
# Each part's title, and the tasks on which it has something to do.
ABLATIONS = {
    "whole": ("The whole learner", ABLATED),
    "no-clone": ("No clone", ("pick-place", "pick-throw")),
    "no-displacement": ("The clone's examples are not displaced", ("pick-place",)),
    "no-refit": ("The encoder is not fitted again", ("pick-place",)),
    "no-augmentation": ("Its pictures are not disturbed", ("pick-place",)),
    "no-evidence": ("Choices ignore how episodes ended", ("pick-throw",)),
    "full-noise": ("Every episode has the full noise", _BY_TRIAL),
    "no-critics": ("The actor does not follow the critics", _BY_TRIAL),
    "no-agreement": ("The critics' agreement is ignored", _BY_TRIAL),
    "no-caution": ("The critics need not earn their weight", ("pick-place", *_BY_TRIAL)),
    "halves": ("Critics of states learn from halves too", _BY_TRIAL),
    "no-whitening": ("No whitening", _BY_TRIAL),
    "no-prediction": ("The critics do not predict the state's change", _BY_TRIAL),
    "no-self-imitation": ("Successes teach the clone alone", ("push-puck",)),
    "no-misses": ("The actor does not learn to undo misses", ("push-puck",)),
    "one-candidate": ("One candidate", ("without-pictures",)),
    "no-coherence": ("Candidates are chosen by the critics alone", ("push-puck",)),
    "no-blend": ("Chunks are not blended", ("pick-throw",)),
    "no-base-noise": ("The base keeps its sampling noise", ("push-puck", "pick-throw")),
}


def experiments() -> Iterator[Experiment]:
    for variant, (_, tasks) in VARIANTS.items():
        for seed in SEEDS:
            for task in tasks:
                if seed == SEEDS[0] or not (variant in _ON_ONE_SEED or task in _ON_ONE_SEED):
                    yield _variant(variant, task, seed)
    for task in DETECTED:
        for seed in SEEDS if task in META_WORLD else SEEDS[:1]:
            call = Call("from_cameras.detector:run", (task, seed), Environment.SIMULATORS)
            preparation = _preparation(task, with_demos=True)
            yield Experiment(f"detector {task} {seed}", call, preparation=preparation)
    for part, (_, tasks) in ABLATIONS.items():
        for seed in TUNING_SEEDS:
            for task in tasks:
                yield _ablation(part, task, seed)


def _variant(variant: str, task: str, seed: int) -> Experiment:
    environment = Environment.SIMULATORS
    if variant == "sac" or task == ACT:
        environment = Environment.LEROBOT
    if variant in _PEERS:
        call = Call(f"from_cameras.{variant}:run", (task, seed), environment)
    else:
        call = Call("from_cameras.experiments:run", (variant, task, seed), environment)
    return Experiment(
        f"{variant} {task} {seed}",
        call,
        has_revision=variant not in ("base", *_PEERS),
        preparation=_preparation(task, with_demos=variant in WITH_DEMOS),
    )


def _ablation(part: str, task: str, seed: int) -> Experiment:
    environment = Environment.PROJECT
    preparation = None
    if task in ABLATED_VARIANTS:
        environment = Environment.SIMULATORS
        preparation = _preparation("pick-place", ABLATED_VARIANTS[task] in WITH_DEMOS)
    call = Call("from_cameras.ablations:run", (part, task, seed), environment)
    return Experiment(f"{part} {task} {seed}", call, has_revision=True, preparation=preparation)


def _preparation(task: str, with_demos: bool) -> Preparation:
    if task == ACT:
        call = Call("from_cameras.prepare_act:prepare", (), Environment.LEROBOT)
    else:
        call = Call("from_cameras.prepare:prepare", (task,), Environment.SIMULATORS)
    if with_demos:
        return Preparation(call, (suite.weights(task), suite.demos(task)))
    return Preparation(call, (suite.weights(task),))
