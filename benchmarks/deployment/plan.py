"""Channels, fast loops, many robots and bad networks."""

from collections.abc import Iterator

from benchmarks.harness.experiment import SEEDS, Call, Experiment

_TIMED = {
    "channels": "deployment.channels:run",
    "500-hz": "deployment.fast_loop:run",
    "throughput": "deployment.scale:throughput",
    "memory": "deployment.scale:memory",
    "busy-learner": "deployment.scale:busy_learner",
    "bad-network": "deployment.partition:run",
    "dashboard": "deployment.dashboard:run",
    "cameras": "deployment.cameras:run",
}


def experiments() -> Iterator[Experiment]:
    for name, function in _TIMED.items():
        yield Experiment(name, Call(function), is_timed=True)
    for seed in SEEDS:  # a cluster takes the whole machine
        yield Experiment(f"ray {seed}", Call("deployment.cluster:run", (seed,)), is_timed=True)
