"""How long the head takes at a frame, beside the head of the paper's method. Run it alone."""

import tempfile
import time
from collections import defaultdict
from unittest import mock

import numpy as np

import smoothrl
from smoothrl.robot.loop import ControlLoop

TRIALS = 300


def measure(algorithm: str) -> dict[bool, list[float]]:
    """Milliseconds at each frame, by whether a chunk was decided on there."""
    taken: dict[bool, list[float]] = defaultdict(list)
    # The paper's head decides as a reply is taken. The default's does all its work as it reacts.
    name = "_react" if algorithm == "residual" else "_take"
    method = getattr(ControlLoop, name)

    def timed(loop: ControlLoop, *arguments: object) -> None:
        episode = arguments[name == "_take"]
        before, began = len(episode.decisions), time.perf_counter()
        method(loop, *arguments)
        taken[len(episode.decisions) > before].append(1000 * (time.perf_counter() - began))

    train = {"algorithm": algorithm, "warmup_episodes": 10, "episodes": 2}
    with tempfile.TemporaryDirectory() as out:
        config = {"train": train, "eval": {"episodes": 0}}
        smoothrl.improve("push-puck", config=config, out=out, progress=False)
        with mock.patch.object(ControlLoop, name, timed):
            smoothrl.evaluate(out, episodes=TRIALS, progress=False)
    return taken


if __name__ == "__main__":
    print("| Head | Frames | Count | p50 | p99 |\n|---|---|---|---|---|")
    for algorithm, title in (("residual", "`residual`, 8 candidates"), ("smoothrl", "`smoothrl`")):
        for decides, times in sorted(measure(algorithm).items(), reverse=True):
            p50, p99 = np.percentile(times, (50, 99))
            frames = "with a new chunk" if decides else "others"
            print(f"| {title} | {frames} | {len(times):,} | {p50:.2f} ms | {p99:.2f} ms |")
