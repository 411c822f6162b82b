"""One inference server under load."""

from collections.abc import Iterator

from benchmarks.harness.environments import ROOT, Environment
from benchmarks.harness.experiment import Call, Experiment, Preparation

SCENES = ROOT / "runs" / "precision" / "scenes.npz"

_TIMED = {
    "batching": "serving.batching:run",
    "round-trip": "serving.round_trip:run",
    "bad-messages": "serving.bad_messages:run",
}


def experiments() -> Iterator[Experiment]:
    for name, function in _TIMED.items():
        yield Experiment(name, Call(function), is_timed=True)
    call = Call("serving.lerobot_round_trip:run", (), Environment.LEROBOT)
    yield Experiment("round-trip lerobot", call, is_timed=True)
    scenes = Preparation(Call("serving.precision:save_scenes"), (SCENES,))
    call = Call("serving.precision:throw_pixels")
    yield Experiment("precision throw-pixels", call, is_timed=True, preparation=scenes)
    call = Call("serving.precision:smolvla", (), Environment.LEROBOT)
    yield Experiment("precision smolvla", call, is_timed=True, preparation=scenes)
