"""The default algorithm less one of its parts."""

import contextlib
import tempfile
from typing import Any
from unittest import mock

import smoothrl
from benchmarks.common.figures import learned
from benchmarks.from_cameras import experiments, suite
from benchmarks.harness.experiment import Figures
from smoothrl.algorithms.residual import choices, head, learner, networks
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.config.settings import merge
from smoothrl.training import intake
from smoothrl.training.vision import fitting

_EPISODES = 90  # the default, which some built-in tasks lengthen
_NEVER_WITHOUT_NOISE = choices.EXPECTED_BY_TRIAL | {"base_noise": (-100.0, 0.0)}

# What to replace in a module or a class, for each part that has no setting.
_REPLACED: dict[str, tuple[Any, dict[str, Any]]] = {
    "no-clone": (ResidualSpec, {"may_clone": False}),
    "no-critics": (learner, {"_TRUST": 0}),
    "no-refit": (intake, {"is_refit_due": lambda *_, **__: False}),
    "no-augmentation": (fitting, {"_SHIFT": 0, "_SENSOR_NOISE": 0, "_CAMERA_DROPOUT": 0}),
    "no-evidence": (choices, {"tallied": lambda tally, *_: tally}),
    "full-noise": (choices, {"_RAREST": 1, "_COMMONEST": 1}),
    "no-agreement": (learner, {"agreement": lambda slopes: slopes.new_ones(slopes.shape[1])}),
    "no-standing": (choices, {"chance_of_gain": lambda *_: 1}),
    "no-distrust": (learner, {"_DISTRUST": 0}),
    "no-self-imitation": (learner, {"_SUCCESS_WEIGHT": 0}),
    "no-misses": (learner, {"_MISS": 0}),
    "no-coherence": (head, {"_COHERENCE": 0}),
    "no-blend": (head.ResidualHead, {"_blended": lambda _, candidates, __: candidates}),
    "no-base-noise": (choices, {"EXPECTED_BY_TRIAL": _NEVER_WITHOUT_NOISE}),
    "no-whitening": (networks, {"_inverse_root": lambda matrix: matrix.diag().sign().diag()}),
    "no-blur": (learner, {"_BLUR": 0}),
    "no-prediction": (learner, {"_PREDICTION_WEIGHT": 0}),
}


def run(part: str, task: str, seed: int) -> Figures:
    if task in suite.TASKS:
        config = experiments.settings("default", task, seed)
    else:
        train = {"seed": seed, "episodes": _EPISODES}
        config = {"environment": {"name": task}, "train": train, "eval": {"episodes": 0}}
    if part == "one-candidate":
        config = merge(config, {"model": {"candidates": 1}})
    with without(part), tempfile.TemporaryDirectory() as out:
        return learned(out, smoothrl.improve(config=config, out=out, progress=False))


def without(part: str) -> contextlib.AbstractContextManager[Any]:
    if part in ("whole", "one-candidate"):
        return contextlib.nullcontext()
    owner, replaced = _REPLACED[part]
    return mock.patch.multiple(owner, **replaced)
