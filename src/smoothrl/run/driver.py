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
from smoothrl.run.timetable import Timetable
from smoothrl.run.verdict import finding_on, is_comparison_over, settle
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.warm_start import inherit

_KEEPING_UP = 2  # the most episodes that a learner may be behind, for its replay to be judged


class ScheduleDriver:
    """It moves the run from phase to phase, and keeps the learner supplied.

    Whoever has the robots calls `begin` once, and then `advance` until that says to stop. In
    between, it has them run the schedule's assignments, and passes each episode to `add`.
    """

    def __init__(
        self,
        run: RunFolder,
        learner: LearnerClient,
        commands: CommandState,
        emit: events.Emit,
        pairing_type: type[Pairing] = Pairing,
    ) -> None:
        self._pairing_type = pairing_type
        self._run = run
        self._commands = commands
        self._emit = emit
        self.learner = learner
        self.registry = run.registry()
        self.spec: HeadSpec | None = None  # until `begin`
        self.schedule = Schedule(commands.config.train, 0)
        self.pairing: Pairing | None = None  # once the final trials run in pairs
        self._spare_pairs = 0  # in place of the training episodes that an early end has saved
        self._marks_seen = 0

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
        self._timetable = Timetable(run, config, self.schedule, self._commands.working_sec)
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
        self._follow_marks()
        if self.schedule.needs_learner:
            self._supply_learner(self.spec, is_urgent)
        return self.schedule.phase != "done"

    def add(
        self, recordings: str, episode: Episode, summary: EpisodeSummary, monitors: MonitorsConfig
    ) -> None:
        """Count an episode that has been recorded, and halt the robots if `monitors` say so."""
        self._follow_marks()
        if recordings == "train":  # a second key may have changed its verdict already
            summary = self._run.training.summary_as_marked(summary)
        was_done = self.schedule.phase == "done"
        self.schedule.add(recordings, summary)
        if recordings == "train":
            self._review_training(episode, summary, monitors)
        if not was_done:
            self._timetable.add(recordings, summary)
            self._keep_to_plan()

    def _review_training(
        self, episode: Episode, summary: EpisodeSummary, monitors: MonitorsConfig
    ) -> None:
        is_keeping_up = summary.index - self.learner.learned <= _KEEPING_UP
        replay = self.learner.replay_size if is_keeping_up else None
        done = self.schedule.tallies["train"].trials
        release = self._commands.config.release
        if fault := self._review.add(episode, summary, monitors, release, done, replay):
            self._commands.fault(fault)

    def _follow_marks(self) -> None:
        training = self._run.training
        marks = len(training.marks.all())
        if marks != self._marks_seen:
            self._marks_seen = marks
            counted = training.summaries()[: self.schedule.tallies["train"].count]
            self.schedule.recount(sum(summary.is_trial for summary in counted))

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
        self._keep_to_plan()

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
                self.pairing = self._pairing_type(self._run, version, is_sim=False)
        self._keep_to_plan()

    def _keep_to_plan(self) -> None:
        timetable = self._timetable
        if self.schedule.phase == "train" and timetable.has_minutes:
            self._end_training_if_due()
        if self.pairing and self.schedule.phase == "final" and not self.pairing.is_open():
            self._end_pairs_if_due(self.pairing)
        if self.schedule.phase == "done":
            settle(self.registry, self._run)
        timetable.save()
        if timetable.has_minutes:
            self._tell_plan()

    def _end_training_if_due(self) -> None:
        assert self.spec
        timetable = self._timetable
        tasks = max(1, len(self.spec.reads.tasks))
        if timetable.episodes_left() <= 0:
            why = "its episodes are used up"
        elif timetable.training_left() <= 0:
            why = "the rest of train.minutes is for the trials"
        elif self.registry.current and timetable.may_end_early(tasks):
            why = "the head has stopped improving; the trials will show whether it is better"
            self._spare_pairs = timetable.episodes_left() // 2
        else:
            return
        self._emit(events.Notice(f"training ends, since {why}"))
        self.schedule.close_training()

    def _end_pairs_if_due(self, pairing: Pairing) -> None:
        timetable = self._timetable
        is_early = self._spare_pairs > 0
        if is_early and timetable.goes_back_to_training(finding_on(self._run, pairing.version)):
            self._emit(events.Notice("the head is not ahead of the base yet, so training goes on"))
            self.pairing = None
            self._spare_pairs = 0
            self.learner.reopen()
            self.schedule.reopen_training()
        elif is_comparison_over(self._run, pairing, self.most_pairs(pairing)):
            self.schedule.close_pairs()

    def most_pairs(self, pairing: Pairing) -> int:
        timetable = self._timetable
        most = self._commands.config.eval.episodes + self._spare_pairs
        return max(1, int(min(most, pairing.done() + timetable.pairs_that_fit())))

    def _tell_plan(self) -> None:
        is_training = not self.schedule.is_past_training
        training = self._timetable.training_left() if is_training else 0
        trials = self._commands.config.eval.episodes
        if self.pairing and self.schedule.phase == "final":
            trials = max(self.most_pairs(self.pairing), self.pairing.done() + 1)
        self._emit(signals.Replanned(training, trials))
