"""The learner with no robot: it goes through a run's recordings, and publishes one head."""

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.records import signals
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.episode_summary import course_of
from smoothrl.training.held_out import ranking
from smoothrl.training.trainer import Trainer

_MAX_PREDICTED = 1000  # episodes, since their ranking compares every pair


class OfflineTrainer(Trainer):
    """A trainer that also tests its critic on each late episode, before learning from it."""

    def relearn(self) -> Message:
        """Returns how well the critic predicted the last third, each before learning from it."""
        count = len(self._run.training)
        spec = self._run.spec()
        assert spec
        self._first_predicted = count - min(count // 3, _MAX_PREDICTED)
        self._predictions: list[Array] = []
        self._outcomes: list[float] = []
        self._courses: set[str] = set()  # learned from. Runs of one seed repeat their episodes.
        self.handle(signals.StartLearning(spec))
        if not self._counters.updates:
            raise InputError(f"the learner made no update on these {count} episodes; record more")
        self.handle(signals.FinishLearning())
        return ranking(self._predictions, self._outcomes)

    def _learn(self, episode: Episode, is_late: bool = False) -> None:
        self._learner.is_offline = True
        by_success = self._train.reward == "success"
        outcome = episode.success if by_success else sum(f.reward for f in episode.frames)
        is_due = episode.index >= self._first_predicted and self._counters.updates
        course = course_of(episode)
        is_new = course not in self._courses
        self._courses.add(course)
        if is_due and is_new and outcome is not None and episode.ending in TRIAL_ENDINGS:
            values = self._learner.predict(self._intake.as_learned(episode))
            if len(values):
                self._predictions.append(values)
                self._outcomes.append(float(outcome))
        super()._learn(episode, is_late)
