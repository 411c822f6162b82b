"""What the control loop, the head and the learner cost."""

from collections.abc import Iterator

from benchmarks.harness.experiment import Call, Experiment, Preparation
from benchmarks.speed.commands.sizes import READY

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
    yield Experiment("long-run", Call("speed.long_run:run"))
    inputs = Preparation(Call("speed.commands.inputs:make"), (READY,))
    commands = Call("speed.commands.experiment:run")
    yield Experiment("commands", commands, is_timed=True, preparation=inputs)
