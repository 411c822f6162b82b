"""The default algorithm less one of its parts, as an algorithm of its own."""

import tempfile
from dataclasses import replace

import smoothrl
from benchmarks.common.figures import learned
from benchmarks.from_cameras import experiments
from benchmarks.from_cameras.plan import ABLATED_VARIANTS
from benchmarks.harness.experiment import Figures
from smoothrl.algorithms import residual
from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.algorithms.residual import choices
from smoothrl.algorithms.residual.experience import Experience
from smoothrl.algorithms.residual.halves import halves_of
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.algorithms.residual.tuning import Tuning
from smoothrl.config.settings import merge

_EPISODES = 90  # the default, which some tasks lengthen


def _with_learner(**attributes):
    return replace(residual.ALGORITHM, learner=type("Learner", (Residual,), attributes))


def _with_head(**attributes):
    return replace(residual.ALGORITHM, head=type("Head", (ResidualHead,), attributes))


def _always(name, option):
    """A head that has this choice made for it."""

    def choose(head, tally):
        chosen = ResidualHead.choose(head, tally)
        return chosen | {name: option} if name in chosen else chosen

    return _with_head(choose=choose)


def _add_without_choices(learner, episode):
    Residual.add_episode(learner, replace(episode, choices={}))


def _clear_without_imitating(learner):
    Residual.clear_replay(learner)
    learner.experience = Experience(learner.config.replay_size, learner.spec.stride)


# `train.algorithm` names each of these, by its part's name in capitals.
NO_CLONE = _with_learner(fit_clone=lambda learner, rng: 0)
NO_DISPLACEMENT = _with_learner(tuning=Tuning(displacement=0))
NO_CRITICS = _with_learner(tuning=Tuning(trust=0))
NO_REFIT = _with_learner(encoder_recipe=EncoderRecipe(first_refit=None))
NO_AUGMENTATION = _with_learner(
    encoder_recipe=EncoderRecipe(shift=0, sensor_noise=0, camera_dropout=0)
)
NO_EVIDENCE = _with_learner(add_episode=_add_without_choices)
FULL_NOISE = _always("exploration", choices.FULL_NOISE)
NO_AGREEMENT = _with_learner(agreement=lambda learner, slopes: slopes.new_ones(slopes.shape[1]))
NO_CAUTION = _with_learner(
    tuning=Tuning(distrust=0, needed_successes=0), standing=lambda learner: 1.0
)
HALVES = _with_learner(lessons=lambda learner, rows: halves_of(rows, learner.config.critics))
NO_SELF_IMITATION = _with_learner(clear_replay=_clear_without_imitating)
NO_MISSES = _with_learner(tuning=Tuning(miss=0))
NO_COHERENCE = _with_head(tuning=Tuning(coherence=0))
NO_BLEND = _with_head(tuning=Tuning(blend=0))
NO_BASE_NOISE = _always("base_noise", 1.0)
NO_WHITENING = _with_learner(tuning=Tuning(whitens=False))
NO_PREDICTION = _with_learner(tuning=Tuning(prediction_weight=0))


def settings_without(part: str) -> dict:
    if part == "whole":
        return {}
    if part == "one-candidate":
        return {"model": {"candidates": 1}}
    return {"train": {"algorithm": f"{__name__}:{part.upper().replace('-', '_')}"}}


def run(part: str, task: str, seed: int) -> Figures:
    if task in ABLATED_VARIANTS:
        config = experiments.settings(ABLATED_VARIANTS[task], "pick-place", seed)
    else:
        config = {"environment": {"name": task}, "train": {"seed": seed}, "eval": {"episodes": 0}}
    config = merge(config, {"train": {"episodes": _EPISODES}})
    config = merge(config, settings_without(part))
    with tempfile.TemporaryDirectory() as out:
        return learned(out, smoothrl.improve(config=config, out=out, progress=False))
