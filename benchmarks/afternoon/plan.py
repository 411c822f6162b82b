"""The base and the afternoon on each seed, and the cache that they share with the test."""

from collections.abc import Iterator

from benchmarks.harness.environments import ROOT, Environment
from benchmarks.harness.experiment import SEEDS, Call, Experiment, Preparation

_CACHE = ROOT / "runs" / "afternoon"
DATASET = _CACHE / "dataset"
CHECKPOINT = _CACHE / "checkpoint"


def experiments() -> Iterator[Experiment]:
    prepare = Call("afternoon.prepare:prepare", (), Environment.LEROBOT)
    preparation = Preparation(prepare, (DATASET, CHECKPOINT))
    call = Call("afternoon.experiments:base", (), Environment.LEROBOT)
    yield Experiment("base", call, preparation=preparation)
    for seed in SEEDS:
        call = Call("afternoon.experiments:afternoon", (seed,), Environment.LEROBOT)
        yield Experiment(f"default {seed}", call, has_revision=True, preparation=preparation)
