"""Every run of the paper's method, and of the reward models, which share its tasks."""

from collections.abc import Iterator
from typing import Any

from benchmarks.harness.environments import Environment
from benchmarks.harness.experiment import SEEDS, Call, Experiment

TASKS = ("throw", "pen-cap", "box-open")
FIVE_SEEDS = (*SEEDS, 204, 205)
LATENCIES_MS = (0, 100, 200, 300, 400)
METAWORLD = {"pick-place": 0.2, "push": 0.2, "peg-insert-side": 0.1}  # and each base's error
RACE_WARMUP = 5  # episodes
RACE_LENGTH = 300  # episodes, after which a run has not reached the goal


def experiments() -> Iterator[Experiment]:
    for task in TASKS:
        yield from _seeded("experiments:unaided", FIVE_SEEDS, task)
        yield from _seeded("experiments:short", FIVE_SEEDS, task)
        yield from _seeded("experiments:race", FIVE_SEEDS, task, "operator")
        yield from _seeded("experiments:race", FIVE_SEEDS, task, "nobody")
    for task in METAWORLD:
        yield from _seeded("experiments:metaworld", SEEDS, task, where=Environment.SIMULATORS)
    yield from _seeded("experiments:late", FIVE_SEEDS)
    for latency_ms in LATENCIES_MS:
        yield from _seeded("experiments:latency", SEEDS, latency_ms)
    for rows in (6, 32):
        yield from _seeded("ablations:waiting", SEEDS, rows)
    for function in ("ablations:paused", "ablations:whole_chunk", "peer:td3"):
        yield from _seeded(function, SEEDS)
    yield Experiment("stock-server", Call("paper.experiments:stock_server"))
    yield Experiment("reach smoothrl", Call("paper.experiments:reach", ("smoothrl",)))
    yield from _with_the_default_algorithm()


def _with_the_default_algorithm() -> Iterator[Experiment]:
    call = Call("paper.experiments:reach", ("residual",))
    yield Experiment("reach residual", call, has_revision=True)
    call = Call("paper.experiments:metaworld_example", (), Environment.SIMULATORS)
    yield Experiment("metaworld-example", call, has_revision=True)
    for task, seeds in (("pen-cap", SEEDS), ("box-open", SEEDS[:1])):
        for seed in seeds:
            call = Call("paper.reward_models:classifier", (seed, task, seed == SEEDS[0]))
            yield Experiment(f"classifier {task} {seed}", call, has_revision=True)


def _seeded(
    function: str,
    seeds: tuple[int, ...],
    *arguments: Any,
    where: Environment = Environment.PROJECT,
) -> Iterator[Experiment]:
    """Each is named by its function, its arguments and its seed, as in "unaided throw 201"."""
    for seed in seeds:
        words = [function.partition(":")[2], *map(str, arguments), str(seed)]
        yield Experiment(" ".join(words), Call(f"paper.{function}", (seed, *arguments), where))
