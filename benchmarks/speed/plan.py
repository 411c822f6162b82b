"""What the control loop, the head and the learner cost."""

from collections.abc import Iterator

from benchmarks.harness.experiment import Call, Experiment

_TIMED = {
    "wall-clock": "speed.wall_clock:run",
    "automatic-budget": "speed.wall_clock:automatic_budget",
    "real-sizes": "speed.real_sizes:run",
    "frame-cost": "speed.frame_cost:run",
    "head": "speed.head:run",
    "updates": "speed.updates:run",
    "embeddings": "speed.sizes:embeddings",
    "resume": "speed.sizes:resume",
}


def experiments() -> Iterator[Experiment]:
    for name, function in _TIMED.items():
        yield Experiment(name, Call(function), is_timed=True)
