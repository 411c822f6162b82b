"""How quickly the robot stops, and what survives a crash."""

from collections.abc import Iterator

from benchmarks.harness.experiment import SEEDS, Call, Experiment

_TIMED = {
    "kills": "safety.kills:run",
    "stops": "safety.stops:run",
    "soak": "safety.soak:run",
}


def experiments() -> Iterator[Experiment]:
    for name, function in _TIMED.items():
        yield Experiment(name, Call(function), is_timed=True)
    yield Experiment("rollback healthy", Call("safety.rollback:healthy"))
    for seed in SEEDS:
        yield Experiment(f"rollback bad {seed}", Call("safety.rollback:bad", (seed,)))
