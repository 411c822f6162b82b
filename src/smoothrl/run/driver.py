"""The one driver of a training run's schedule, for one robot, many simulations or a fleet."""

from collections.abc import Callable

from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import MonitorsConfig
from smoothrl.records import events, signals
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.spec import HeadSpec
from smoothrl.run.commands import CommandState
from smoothrl.run.head_selector import EpisodeReview, HeadSelector
from smoothrl.run.learner_client import LearnerClient
from smoothrl.run.pairs import Pairing
from smoothrl.run.schedule import Schedule
from smoothrl.run.verdict import is_comparison_over, settle
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.warm_start import inherit

_KEEPING_UP = 2  # the most episodes that a learner may be behind, for its replay to be judged


class ScheduleDriver:
    """It moves the run from phase to phase, and keeps the learner supplied.

    Whoever has the robots calls `begin` once, and then `advance` until that says to stop. In
    between, it has them run the schedule's assignments, and passes each episode to `add`.
    """

    def __init__(
        self, run: RunFolder, learner: LearnerClient, commands: CommandState, emit: events.Emit
    ) -> None:
        self._run = run
        self._commands = commands
        self._emit = emit
        self.learner = learner
        self.registry = run.registry()
        self.spec: HeadSpec | None = None  # until `begin`
        self.schedule = Schedule(commands.config.train, 0)
        self.pairing: Pairing | None = None  # once the final trials run in pairs

    def begin(
        self,
        spec: HeadSpec,
        summarise: Callable[[Episode], EpisodeSummary | None],
        is_paired: bool = False,
    ) -> None:
        """Take up where the run's folder left off. `summarise` is for an episode left open."""
        run = self._run
        config = self._commands.config
        is_scored = bool(config.reward_model.path)
        run.hold_to(spec)
        takes_any_head = find_algorithm(config.train.algorithm).uses_demos
        inherit(run, config.train.start_from, spec, is_scored, takes_any_head, self._emit)
        run.recover(summarise, self._emit)
        self._emit(signals.RecordingsChanged())

        # A learner that follows another has no robots, so it neither evaluates nor rolls back.
        follows = bool(config.fleet.follow)
        self.schedule = Schedule(config.train, 0 if follows else config.eval.episodes, is_paired)
        for recordings in run.scheduled_recordings():
            for summary in recordings.summaries():
                self.schedule.add(recordings.folder.name, summary)
        self.selector = HeadSelector(self.registry, spec, config.train, self._emit)
        self.selector.recall_training(run.training)
        self._review = EpisodeReview(run.training, None if follows else self.selector, is_scored)
        self.spec = spec

    def advance(self, is_urgent: bool = False) -> bool:
        """Do what needs no robot, without waiting. Returns whether the run goes on.

        `is_urgent` lets the learner leave out updates to keep up.
        """
        if self.spec is None:
            return True
        if self.schedule.needs_learner:
            self._supply_learner(self.spec, is_urgent)
        return self.schedule.phase != "done"

    def add(
        self, recordings: str, episode: Episode, summary: EpisodeSummary, monitors: MonitorsConfig
    ) -> None:
        """Count an episode that has been recorded, and halt the robots if `monitors` say so."""
        was_done = self.schedule.phase == "done"
        self.schedule.add(recordings, summary)
        if not was_done:
            self._end_trials_if_due()
        if recordings != "train":
            return
        is_keeping_up = summary.index - self.learner.learned <= _KEEPING_UP
        replay = self.learner.replay_size if is_keeping_up else None
        done = self.schedule.tallies["train"].trials
        release = self._commands.config.release
        if fault := self._review.add(episode, summary, monitors, release, done, replay):
            self._commands.fault(fault)

    def _supply_learner(self, spec: HeadSpec, is_urgent: bool) -> None:
        """Robots work on without a learner that is given up, until they have to wait for it."""
        learner = self.learner
        schedule = self.schedule
        config = self._commands.config
        learned_before = learner.learned
        learner.poll()
        learner.start(spec, config)
        if schedule.phase == "starting" and learner.is_ready:
            self._start()
        if schedule.phase == "learning":
            learner.finish(config)
            if learner.has_finished:
                self._finish_learning()
        else:
            learner.learn(schedule.tallies["train"].count, config, is_urgent)
        if learner.learned != learned_before:
            self.registry.refresh()
        if learner.loss and schedule.phase in ("starting", "learning"):
            raise learner.loss

    def _start(self) -> None:
        self.registry.refresh()
        self._emit(signals.Accepted(self.schedule.tallies["train"].inherited))
        if self.registry.pinned:
            text = f"version {self.registry.current} is pinned, so the robot gets no new one"
            fix = f"lift that with 'smoothrl unpin {self._run.quoted}'"
            self._emit(events.Warning(f"{text}; {fix}"))
        self.schedule.start()

    def _finish_learning(self) -> None:
        """The current version is then evaluated."""
        registry = self.registry
        registry.refresh()
        version = registry.final
        if registry.latest != version:
            text = (
                f"the newest version, {registry.latest}, was not released, so the final one is "
                f"{version or 'the base'}; 'smoothrl versions {self._run.quoted}' says why"
            )
            self._emit(events.Warning(text))
        self.schedule.finish_learning(version)
        if self.schedule.phase == "final":
            if version == registry.current:
                registry.measure(version)
            if self.schedule.is_paired:
                self.pairing = Pairing(self._run, version, is_sim=False)
        self._end_trials_if_due()

    def _end_trials_if_due(self) -> None:
        most = self._commands.config.eval.episodes
        if self.pairing and is_comparison_over(self._run, self.pairing, most):
            self.schedule.close_pairs()
        if self.schedule.phase == "done":
            settle(self.registry, self._run)
