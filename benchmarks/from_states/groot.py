"""pick-place, with its base behind a server that speaks only GR00T's stock protocol."""

import tempfile

import numpy as np

import smoothrl
from benchmarks.common.figures import trials
from benchmarks.common.processes import announcing
from benchmarks.from_states import suite
from benchmarks.from_states.policies import make_base
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures
from examples.groot import stock_server

_TASK = "pick-place"
_STATES = {"hand": 3, "gripper": 1, "objects": 14, "goal": 3}  # the size of each part
_ACTIONS = {"hand": 3, "gripper": 1}


def serve(seed: int) -> None:
    np.random.seed(seed)
    server = stock_server.Server(stock_server.Policy(make_base(_TASK), _STATES, _ACTIONS), port=0)
    print(server.url, flush=True)
    server.run()


def run(seed: int) -> Figures:
    config = suite.settings(_TASK)
    config["environment"]["prompt"] = "pick up the puck and place it at the goal"
    config["train"] = {"demos": [str(suite.demos(_TASK))], "seed": seed}
    config["eval"] = {"episodes": 0}
    with (
        announcing(child.command("from_states.groot:serve", seed)) as url,
        tempfile.TemporaryDirectory() as out,
    ):
        config["model"] = {"path": url, "inputs": _inputs()}
        smoothrl.improve(config=config, out=out, progress=False)
        return {"base": trials(out, "base"), "final": trials(out)}


def _inputs() -> dict[str, dict]:
    """The flat state, cut into the parts that the server names."""
    inputs = {}
    start = 0
    for name, size in _STATES.items():
        inputs[f"state.{name}"] = {"from": "state", "columns": list(range(start, start + size))}
        start += size
    return inputs
