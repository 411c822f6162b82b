"""A training run's schedule, tied to its folder. One robot and a coordinator both use it."""

from collections.abc import Callable
from statistics import fmean

from smoothrl.algorithms.table import find_algorithm
from smoothrl.control.regression import DEFAULT_DROP, TRUSTED_AFTER, is_plainly_worse
from smoothrl.core import events, signals
from smoothrl.core.config import Config, MonitorsConfig, ReleaseConfig
from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.schedule import Schedule
from smoothrl.core.spec import HeadSpec
from smoothrl.robot.head_selector import EpisodeReview, HeadSelector
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.warm_start import inherit


class TrainingRun:
    def __init__(
        self,
        config: Config,
        run: RunFolder,
        registry: Registry,
        spec: HeadSpec,
        emit: events.Emit,
        summarise: Callable[[Episode], EpisodeSummary | None],
    ) -> None:
        """It takes up where the folder left off. `summarise` is for an episode left open."""
        self._run, self._registry, self._emit = run, registry, emit
        train, is_scored = config.train, bool(config.reward_model.path)
        follows = config.fleet.follow
        self._by_success = train.reward == "success"
        run.hold_to(spec)
        any_head = find_algorithm(train.algorithm).uses_demos
        inherit(run, train.start_from, spec, is_scored, any_head, emit)
        run.recover(summarise, emit)
        emit(signals.RecordingsChanged())
        self.schedule = Schedule(train, 0 if follows else config.eval.episodes)
        for recordings in run.scheduled_recordings():
            for summary in recordings.summaries():
                self.schedule.add(recordings.folder.name, summary)
        self.selector = HeadSelector(registry, spec, train, emit)
        self.selector.recall_training(run.training)
        self._review = EpisodeReview(run.training, None if follows else self.selector, is_scored)

    def start(self) -> None:
        """Once the learner is ready."""
        self._emit(signals.Accepted(self.schedule.tallies["train"].inherited))
        if self._registry.pinned:
            text = f"version {self._registry.current} is pinned, so the robot gets no new one"
            fix = f"lift that with 'smoothrl unpin {self._run.quoted}'"
            self._emit(events.Warning(f"{text}; {fix}"))
        self.schedule.start()

    def add(
        self,
        recordings: str,
        episode: Episode,
        summary: EpisodeSummary,
        monitors: MonitorsConfig,
        release: ReleaseConfig,
        replay: int | None,
    ) -> str | None:
        """Count an episode that has been recorded. Returns a reason to halt, if there is one."""
        was_final = self.schedule.phase == "final"
        self.schedule.add(recordings, summary)
        if was_final:
            self._trust_if_better()
        done = self.schedule.tallies["train"].trials
        if recordings == "train":
            return self._review.add(episode, summary, monitors, release, done, replay)
        return None

    def finish_learning(self) -> None:
        """Once the learner has published its last version. The current one is then evaluated."""
        registry = self._registry
        registry.refresh()
        if registry.latest != registry.current:
            text = (
                f"the newest version, {registry.latest}, was not released, so the final one is "
                f"{registry.current or 'the base'}; 'smoothrl versions {self._run.quoted}' says why"
            )
            self._emit(events.Warning(text))
        self.schedule.finish_learning(registry.current)
        self._trust_if_better()

    def _trust_if_better(self) -> None:
        """The final version becomes the one to go back to, if its trials beat the base's."""
        if self.schedule.phase != "done":
            return
        version = self.schedule.final_version
        sets = [self._run.evaluation(number).summaries() for number in (version, 0)]

        def scores(task: str) -> list[list[float]]:
            trials = ([s for s in one if s.has_outcome and task in ("", s.task)] for one in sets)
            return [[s.success if self._by_success else s.env_return for s in t] for t in trials]

        final, base = scores("")
        is_better = min(len(final), len(base)) >= TRUSTED_AFTER and fmean(final) > fmean(base)
        for task in {summary.task for summary in sets[0]} - {""}:
            final, base = scores(task)
            is_better = is_better and not is_plainly_worse(final, base, DEFAULT_DROP)
        if is_better and self._registry.last_good != version:
            self._registry.mark_good(version)
