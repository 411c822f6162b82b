"""The operator's verdicts in a run: asking for some, and refitting the classifier to them all."""

import contextlib
from collections import Counter
from dataclasses import replace

from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError
from smoothrl.records import events
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.score import Score
from smoothrl.rewards.classifier import Classifier
from smoothrl.rewards.refit import Ending
from smoothrl.storage.recordings import Recordings

_AT_ONCE = 1 / 3  # of the verdicts. The rest are spread over the run, since a head changes.


class Verdicts:
    """Spends a run's budget of questions on the episodes that the classifier is unsure of."""

    def __init__(
        self, classifier: Classifier, config: RewardModelConfig, episodes: int, emit: events.Emit
    ) -> None:
        """It asks about the first so many training `episodes`, which may be none."""
        self._classifier = classifier
        self._config = config
        self._emit = emit
        self._episodes = episodes
        self._asked = 0
        self._compared = 0
        self._wrong = 0
        self._seen = 0
        self._has_warned = False
        self._marks_seen: Counter[str] = Counter()  # by set
        self._awaited: list[tuple[Recordings, int]] = []

    def consider(self, recordings: Recordings, index: int, score: Score, is_unsure: bool) -> Score:
        """Ask for a verdict if one is due. The robot's own report of success answers at once."""
        share = _AT_ONCE + (1 - _AT_ONCE) * min(1, (self._seen + 1) / max(1, self._episodes))
        is_due = self._episodes > 0 and self._asked + 1 <= self._config.most_verdicts * share
        if not (is_unsure and is_due and _is_own_training(recordings, index)):
            return score
        if score.truth is None:
            return replace(score, is_asked=True)
        return score.answered(score.truth)

    def note(self, recordings: Recordings, index: int, score: Score, is_new: bool) -> None:
        """Each score comes here once, whether it was just made or is from before a resume."""
        if _is_own_training(recordings, index):
            self._seen += 1
            if score.is_asked:
                self._asked += 1
        if score.truth is not None and score.probability is None and not score.note:
            self._learn(recordings, index, score, is_new)
        elif score.is_asked and is_new:
            self._awaited.append((recordings, index))

    def follow_marks(self, recordings: Recordings) -> None:
        """A verdict that the operator has changed takes the place of the one before."""
        name = recordings.folder.name
        for mark in recordings.marks.all()[self._marks_seen[name] :]:
            self._marks_seen[name] += 1
            self._classifier.refit.forget(recordings.file(mark.episode))
            if score := recordings.score(mark.episode):  # otherwise it is learned once it is scored
                self._learn(recordings, mark.episode, score, is_new=False)

    def collect(self) -> None:
        """The robot has written any answer by the time that it records another episode."""
        for recordings, index in self._awaited:
            score = recordings.score(index)
            if score and score.is_verdict:
                self._learn(recordings, index, score, is_new=True)
            elif score and not (score.note or self._has_warned):
                self._has_warned = True
                text = f"nobody gave the verdict that the classifier wanted on episode {index}"
                self._emit(events.Warning(f"{text}; that takes one robot with control.operator"))
        self._awaited.clear()

    def _learn(self, recordings: Recordings, index: int, score: Score, is_new: bool) -> None:
        with contextlib.suppress(InputError):  # the learner tells of a damaged recording
            episode = recordings.read(index, observations=False)
            if episode.ending in TRIAL_ENDINGS and (episode.is_marked or score.is_verdict):
                ending = self._see(episode)
                success = bool(score.truth)
                if is_new:
                    self._compare(ending, success, f"episode {index} of {recordings.folder.name}")
                if (
                    self._config.most_verdicts
                    or score.is_verdict
                    or self._classifier.refit.has_training_set
                ):
                    self._classifier.refit.add(ending, success, recordings.file(index))

    def _see(self, episode: Episode) -> Ending:
        return self._classifier.see(episode.pictures, episode.last_state())

    def _compare(self, ending: Ending, success: bool, where: str) -> None:
        """The first disagreement is an alert, and so is each that doubles their number."""
        probability = self._classifier.refit.judge(ending)[0]
        self._compared += 1
        if (probability >= self._config.threshold) == success:
            return
        self._wrong += 1
        text = (
            f"{where} was a {'success' if success else 'failure'}, and the classifier gave success "
            f"{probability:.0%}; it has been wrong on {self._wrong} of {self._compared} verdicts"
        )
        is_power_of_two = self._wrong.bit_count() == 1
        self._emit(events.Alert(text) if is_power_of_two else events.Warning(text))


def _is_own_training(recordings: Recordings, index: int) -> bool:
    with contextlib.suppress(InputError):
        return recordings.folder.name == "train" and not recordings.summary(index).inherited
    return False
