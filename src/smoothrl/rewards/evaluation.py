"""Training a classifier from recorded episodes, and testing any reward model on them."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Mask, Message
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.score import Score, agreement
from smoothrl.rewards.classifier import Classifier
from smoothrl.rewards.logistic import FOLDS
from smoothrl.rewards.scorer import Scorer
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

MAX_EPISODES = 1000  # which bounds the time and the memory of an evaluation
_MOST_WRONG = 0.25  # the mean of the two outcomes' shares of errors, which is half of a coin's


def train_classifier(
    runs: Sequence[RunFolder], out: Path, cameras: Sequence[str], encoder: str, size: int
) -> Message:
    if out.suffix != ".safetensors" or out.exists():
        raise InputError(f"--out must be a new file whose name ends in .safetensors, not {out}")
    episodes = _labelled(runs, MAX_EPISODES)
    first = next(episodes)
    classifier = Classifier(encoder, size, cameras or list(first.pictures))
    seen = [
        (classifier.features(episode.pictures), episode.last_state(), episode.success)
        for episode in itertools.chain([first], episodes)
    ]
    if len({len(state) for _, state, _ in seen}) > 1:  # runs that read different keys
        seen = [(features, state[:0], success) for features, state, success in seen]
    features, states, labels = (np.array(column) for column in zip(*seen, strict=True))
    if min(labels.sum(), (~labels).sum()) < FOLDS:
        raise InputError(
            f"these recordings show {labels.sum()} successes and {(~labels).sum()} failures; "
            f"record at least {FOLDS} of each"
        )
    verdicts = classifier.fit(features, states, labels)
    _check_is_of_use(verdicts, labels)
    classifier.save(out)
    held_out = zip(verdicts.tolist(), labels.tolist(), strict=True)
    return agreement(Score(0, verdict, float(verdict), truth) for verdict, truth in held_out)


def _check_is_of_use(verdicts: Mask, labels: Mask) -> None:
    """By each outcome apart, since one that always says the commoner agrees often."""
    passed = int(verdicts[~labels].sum())
    failed = int((~verdicts[labels]).sum())
    if (passed / (~labels).sum() + failed / labels.sum()) / 2 > _MOST_WRONG:
        raise InputError(
            f"on episodes that it had not seen, the classifier passed {passed} of "
            f"{(~labels).sum()} failures and failed {failed} of {labels.sum()} successes, which is "
            "too many for a reward, so it is not written; record more of each outcome, or choose "
            "a --camera that shows the outcome plainly"
        )


def measure(run: RunFolder, config: RewardModelConfig, task: str | None, count: int) -> Message:
    """Nothing is stored."""
    if not config.path:
        raise InputError("name the model to test, as reward_model.path=MODEL")
    episodes = _labelled([run], count)
    first = next(episodes)
    scorer = Scorer(config, task, lambda _: None)
    scores = [scorer.ask(episode)[0] for episode in itertools.chain([first], episodes)]
    if all(score.note for score in scores):
        raise InputError(f"the reward model scored no episode: {scores[0].note}")
    return agreement(scores)


def _labelled(runs: Sequence[RunFolder], count: int) -> Iterator[Episode]:
    """At most `count`, spread evenly, that the robot or the operator has judged."""
    known = [
        (recordings, summary.index)
        for run in runs
        for recordings in run.all_recordings()
        for summary in recordings.summaries()
        if summary.is_trial
        and not summary.is_detected
        and (summary.is_judged or _answer(recordings, summary.index) is not None)
    ]
    has_found = False
    for position in np.linspace(0, len(known) - 1, min(count, len(known))).round():
        recordings, index = known[int(position)]
        with contextlib.suppress(InputError):
            episode = recordings.read(index, observations=False)
            if episode.success is None:
                episode.success = _answer(recordings, index)
            if episode.pictures and episode.success is not None and episode.ending in TRIAL_ENDINGS:
                has_found = True
                yield episode
    if not has_found:
        raise InputError(
            "no recorded episode has both a verdict and a picture of its end; record some with a "
            "camera in the observation, or with environment.kwargs.render_mode=rgb_array"
        )


def _answer(recordings: Recordings, index: int) -> bool | None:
    """The verdict that the operator gave when asked for one."""
    score = recordings.score(index)
    if score and score.is_verdict:
        return score.truth
    return None
