"""How long the head takes at a frame, beside the head of the paper's method."""

import tempfile
import time
from collections import defaultdict
from typing import Any
from unittest import mock

import smoothrl
from benchmarks.common.timing import percentiles
from benchmarks.harness.experiment import Figures
from smoothrl.records.episode import Episode
from smoothrl.robot.loop import ControlLoop

_TRIALS = 300
# The step of the control loop that the stopwatch goes around. The paper's head decides as a reply
# is taken, and the default's does all its work as it reacts.
_TIMED_STEP = {"residual": "_react", "smoothrl": "_take"}


def measure(algorithm: str, trials: int) -> dict[str, list[float]]:
    """Milliseconds at each frame, by the kind of frame."""
    taken = defaultdict(list)
    step = getattr(ControlLoop, _TIMED_STEP[algorithm])

    def timed(loop: ControlLoop, *arguments: Any) -> None:
        [episode] = [argument for argument in arguments if isinstance(argument, Episode)]
        decisions = len(episode.decisions)
        began = time.perf_counter()
        step(loop, *arguments)
        milliseconds = 1000 * (time.perf_counter() - began)
        frames = "that start a chunk" if len(episode.decisions) > decisions else "others"
        taken[frames].append(milliseconds)

    train = {"algorithm": algorithm, "warmup_episodes": 10, "episodes": 2}
    config = {"train": train, "eval": {"episodes": 0}}
    with tempfile.TemporaryDirectory() as out:
        smoothrl.improve("push-puck", config=config, out=out, progress=False)
        with mock.patch.object(ControlLoop, step.__name__, timed):
            smoothrl.evaluate(out, episodes=trials, progress=False)
    return taken


def run(trials: int = _TRIALS) -> Figures:
    rows = []
    for algorithm in _TIMED_STEP:
        for frames, times in measure(algorithm, trials).items():
            rows.append({"algorithm": algorithm, "frames": frames, **percentiles(times)})
    return {"rows": rows}
