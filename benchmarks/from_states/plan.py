"""Every run of the benchmark, the most telling first. The learner was tuned on seeds under 100."""

from collections.abc import Iterator

from benchmarks.from_states import suite
from benchmarks.from_states.suite import PIXELS, TASKS
from benchmarks.harness.environments import Environment
from benchmarks.harness.experiment import SEEDS, Call, Experiment, Preparation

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
    "zero-noise",
    "throw-pixels",
)
OFFLINE = {
    "relearn": ("throw", "coffee-pull", "stick-pull"),
    "finetune": ("basketball", "coffee-pull", PIXELS),
    "two_rounds": ("basketball",),
}
WITHOUT_DEMOS = ("base", "no-demos", "paper")
SAC_SEARCH = [
    {"bound": bound, "ent_coef": entropy, "n_steps": steps}
    for bound in (0.2, 0.5)
    for entropy in (1e-3, 1e-2)
    for steps in (4, 16)
]

_VARIANTS = {
    "base": (*META_WORLD, *OTHERS),
    "demos": (*META_WORLD, *OTHERS),
    "no-demos": META_WORLD,
    "short": META_WORLD,
    "paper": COMPARED,
    "best-of-n": COMPARED,
}


def experiments() -> Iterator[Experiment]:
    for variant, tasks in _VARIANTS.items():
        for seed in SEEDS:
            for task in tasks:
                yield _variant(variant, task, seed)
    for seed in SEEDS:
        yield from _built_in(seed)
        yield from _other_ways_to_learn(seed)
    call = Call("from_states.experiments:demo", ("push-puck-pixels", SEEDS[0]))
    yield Experiment(f"demo push-puck-pixels {SEEDS[0]}", call, has_revision=True)
    yield from _in_real_time(SEEDS[0])
    yield from _sac()


def _variant(variant: str, task: str, seed: int) -> Experiment:
    return Experiment(
        f"{variant} {task} {seed}",
        Call("from_states.experiments:run", (variant, task, seed), _environment(task)),
        is_timed=variant == "wall-clock",
        has_revision=variant not in ("base", "paper"),
        preparation=_preparation(task, with_demos=variant not in WITHOUT_DEMOS),
    )


def _built_in(seed: int) -> Iterator[Experiment]:
    for task in BUILT_IN:
        call = Call("from_states.experiments:built_in", (task, seed))
        yield Experiment(f"built-in {task} {seed}", call, has_revision=True)
    call = Call("from_states.experiments:stock_server", ("throw", seed))
    yield Experiment(f"stock-server throw {seed}", call, has_revision=True)


def _other_ways_to_learn(seed: int) -> Iterator[Experiment]:
    call = Call("from_states.experiments:one_head", (TOGETHER, seed), Environment.SIMULATORS)
    yield _learning(f"one-head all {seed}", call, *TOGETHER)
    for variant, tasks in OFFLINE.items():
        for task in tasks:
            call = Call(f"from_states.offline:{variant}", (task, seed), _environment(task))
            yield _learning(f"{variant} {task} {seed}", call, task)
    call = Call("from_states.groot:run", (seed,), Environment.SIMULATORS)
    yield _learning(f"groot pick-place {seed}", call, "pick-place")


def _in_real_time(seed: int) -> Iterator[Experiment]:
    yield _variant("virtual-clock", "pick-place", seed)
    yield _variant("wall-clock", "pick-place", seed)
    yield Experiment(
        f"ros pick-place {seed}",
        Call("from_states.ros:run", (seed,), Environment.SIMULATORS),
        is_timed=True,
        has_revision=True,
        preparation=_preparation("pick-place"),
    )


def _sac() -> Iterator[Experiment]:
    # Its settings are searched for on a task and a seed that ours were tuned on.
    for i, settings in enumerate(SAC_SEARCH):
        call = Call("from_states.peer:sac", ("pick-place", 1, settings), Environment.SIMULATORS)
        yield Experiment(f"sac-search {i}", call)
    for seed in SEEDS:
        for task in COMPARED:
            call = Call("from_states.peer:best_of_search", (task, seed), Environment.SIMULATORS)
            yield Experiment(f"sac {task} {seed}", call)


def _learning(name: str, call: Call, *tasks: str) -> Experiment:
    return Experiment(name, call, has_revision=True, preparation=_preparation(*tasks))


def _environment(task: str) -> Environment:
    return Environment.LEROBOT if task == PIXELS else Environment.SIMULATORS


def _preparation(*tasks: str, with_demos: bool = True) -> Preparation | None:
    if tasks[0] in BUILT_IN:
        return None
    files = [suite.weights(task) for task in tasks]
    if with_demos:
        files += [suite.demos(task) for task in tasks]
    if PIXELS in tasks:
        call = Call("from_states.prepare_act:prepare", (), Environment.LEROBOT)
    else:
        call = Call("from_states.prepare:prepare", tasks, Environment.SIMULATORS)
    return Preparation(call, tuple(files))
