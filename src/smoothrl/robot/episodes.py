"""Around each episode: waiting at rest until the robot may move, a verdict, and the recording."""

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from smoothrl.algorithms.table import find_algorithm
from smoothrl.control.head import Head
from smoothrl.core import seeds
from smoothrl.core.errors import ChannelClosed, DiskFull, Halt, SmoothRLError
from smoothrl.core.memory import collection_held
from smoothrl.core.protocols import Message
from smoothrl.records import events, signals
from smoothrl.records.assignment import Assignment
from smoothrl.records.episode import TRIAL_ENDINGS, Ending, Episode
from smoothrl.records.episode_summary import EpisodeSummary, summarise_episode
from smoothrl.robot.advice import Advice
from smoothrl.robot.between.home_pose import described, home_pose
from smoothrl.robot.between.interval import Interval
from smoothrl.robot.context import RobotContext
from smoothrl.robot.detector.detector import Detector
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.driver.multitask import task_for
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.recording import labels_of, lossless
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.run.job import Job
from smoothrl.storage.files import check_not_moved
from smoothrl.storage.recorder import Recorder
from smoothrl.storage.recordings import Recordings

_Result = TypeVar("_Result")

_READY_SEC = 10.0  # for how long "the scene is reset" holds, if the start-up takes it first


@dataclass(frozen=True)
class EpisodePlan:
    """Which episode is to run, and where it is recorded."""

    phase: str
    recordings: Recordings
    index: int  # in the recordings
    seed: int  # the run's, from which the episode's own is drawn
    choose_head: Callable[[], Head]  # called at the last moment, so that it gets the newest
    assignment: int | None = None  # in a fleet, the number that decides its start
    version: int | None = None  # to record in place of the head's: a fine-tuned base has no head

    @property
    def is_training(self) -> bool:
        return self.phase == "train"

    @property
    def start_seed(self) -> int:
        number = self.index if self.assignment is None else self.assignment
        return seeds.start_seed(self.seed, number, training=self.is_training)


class EpisodeRunner:
    """It runs the control loop only while the operator, the commands and the disk all allow it."""

    def __init__(self, job: Job, driver: Driver, loop: ControlLoop, context: RobotContext) -> None:
        config = job.config
        self._job = job
        self._driver = driver
        self._loop = loop
        self._clock = context.clock
        self._commands = context.commands
        self._emit = context.emit
        self._idle = context.idle or context.commands.wait  # every wait at rest goes through it

        self._name = job.robot_name
        if context.env_index is not None and config.environment.num_envs > 1:
            self._name += f"/{context.env_index}"
        corrects = find_algorithm(config.train.algorithm).corrects
        bound = config.train.stated_bound(driver.size) if corrects else None
        # The dimensions whose smoothness is measured.
        self._measured = np.ones(driver.size, bool) if bound is None else bound > 0
        self._has_operator = config.control.operator and job.moves
        # Among many simulations, nobody could say which episode was the last.
        self._takes_late_verdicts = job.moves and (
            context.env_index is None or config.environment.num_envs == 1
        )

        self._ready_until = 0.0
        self._has_base = True
        self._has_had_verdict = False
        self._labels: Message = {}
        self._assignment: int | None = None
        self.teleoperator: Teleoperation | None = None
        self.detector: Detector | None = None  # of one robot's training
        advise = context.emit if context.is_first else lambda _: None
        self.advice = Advice(driver, loop.safety_filter.space, config.timing, advise)
        loop.on_chunk = self.advice.chunk

        home = home_pose(config, driver, loop.safety_filter.space) if job.moves else None
        if home is not None and config.environment.home == "demos":
            self._emit(events.Notice(f"from train.demos, environment.home is {described(home)}"))
        self._interval = Interval(home, loop.mover, driver, context.commands, context.emit)

    def connect(self, person: Teleoperation) -> None:
        """They may steer in any episode but a trial."""
        self.teleoperator = person
        if self.lets_operator_drive:
            self._interval.person = person

    @property
    def lets_operator_drive(self) -> bool:
        """Between episodes, with a device."""
        config = self._job.config
        is_real = not config.environment.is_ours
        return is_real and self._has_operator and config.intervention.is_device

    def start_up(self, prepare: Callable[[], _Result]) -> _Result:
        """Preparing resets the robot, so it waits its turn as an episode does."""
        while True:
            self._await_turn()
            self._commands.enter("starting")
            self._ready_until = time.monotonic() + _READY_SEC
            try:
                result = prepare()
            except Halt:
                self._halt()
                continue
            self._end_motion()
            return result

    def run(self, plan: EpisodePlan) -> tuple[Episode, EpisodeSummary]:
        """The next episode in which a frame runs, however it ends."""
        self._assignment = plan.assignment
        if self._has_operator:
            self._announce_task(plan)
        while True:
            self._await_turn()
            self._ready_until = 0.0
            self._interval.episode_begins()
            head = plan.choose_head()
            episode = self._new_episode(plan, head)
            name = plan.recordings.folder.name
            self._emit(signals.EpisodeStarted(name, plan.index, episode.version))
            recorder = Recorder(
                plan.recordings,
                episode,
                threaded=self._clock.is_real_time,
                embeddings=plan.is_training,
                lossless=lossless(self._job.config),
            )
            try:
                self._play(plan, episode, head, recorder)
                if episode.frames:
                    return episode, self._finish(plan, episode, head, recorder)
            finally:
                recorder.release()

    def await_assignment(self) -> Assignment:
        """At rest, if there is none."""
        while True:
            self.go_home()
            with contextlib.suppress(IndexError):  # other robots take from the same queue
                return self._commands.assignments.popleft()
            self._driver.safe_stop()
            self._commands.enter("idle")
            self._idle()

    def go_home(self) -> None:
        """After an episode, unless a command says to rest. Then it goes before the next one."""
        self.obey()
        self._interval.go_home()

    def obey(self) -> None:
        """Between episodes, while waiting for something else."""
        try:
            self._commands.check()
        except Halt:
            self._halt()

    def halt_for(self, fault: str | None) -> None:
        if fault:
            self._commands.fault(fault)
            self.obey()

    def summarise(self, episode: Episode) -> EpisodeSummary:
        job = self._job
        space = self._loop.safety_filter.space
        summary = summarise_episode(
            episode, job.config.timing, space, self._measured, job.is_scored
        )
        return replace(summary, assignment=self._assignment)

    def _announce_task(self, plan: EpisodePlan) -> None:
        """A scene that was reset before the operator knew its task does not count."""
        if task := task_for(plan.start_seed, self._driver.config):
            self._emit(events.Notice(f"set up the scene for the task {task}"))
            self._emit(signals.TaskAhead(task))
            self._ready_until = 0.0

    def _await_turn(self) -> None:
        """At rest, until the scene is reset, the base is there, and no command says to rest.

        The robot goes home before the scene is reset, or after that if it could not.
        """
        commands = self._commands
        self.obey()
        self._interval.forget_keys()
        is_ready = not self._has_operator or time.monotonic() < self._ready_until
        while True:
            if not commands.must_rest:
                self._check_disk()
            has_base = self._check_base()
            self.go_home()
            if self._interval.is_person_waiting():
                is_ready = self._interval.follow_person()
            if commands.must_rest:
                is_ready = not self._has_operator
            if commands.take_ready():
                is_ready = True
            if is_ready and has_base and not commands.must_rest:
                if self._interval.go_home(is_ready=True):
                    break
                is_ready = not self._has_operator
            self._driver.safe_stop()
            commands.enter("resting" if is_ready or commands.must_rest else "waiting")
            if not (is_ready or commands.must_rest):
                self._show_scene()
            self._idle()
        monitors = commands.config.monitors
        if not self._job.moves:  # nothing that it is not sent can show on its sensors
            monitors = monitors.model_copy(update={"stuck_sec": None})
        self._loop.monitors.configure(monitors)

    def _show_scene(self) -> None:
        """The operator sets the scene, and judges it, by their screen's live picture."""
        if time.monotonic() < self._commands.watched_until:
            with contextlib.suppress(Halt):  # the next turn of the wait obeys it
                self._driver.look_again()

    def _new_episode(self, plan: EpisodePlan, head: Head) -> Episode:
        if not self._labels:
            self._labels = labels_of(self._driver, head.spec)
        return Episode(
            index=plan.index,
            seed=plan.start_seed,
            version=plan.version or head.version,
            started_unix_ns=time.time_ns(),
            robot=self._name,
            is_experiment=head.is_experiment,
            labels=self._labels,
        )

    def _play(self, plan: EpisodePlan, episode: Episode, head: Head, recorder: Recorder) -> None:
        """Up to its verdict. If the run ends meanwhile, the robot stops and the episode is kept."""
        try:
            self._move(episode, head, recorder, plan.is_training)
            self._end_motion()
            if self.detector and plan.is_training and self._lacks_verdict(episode):
                self._detect(self.detector, episode)
            self._await_verdict(episode)
            changed_in = plan.recordings.folder.name if self._takes_late_verdicts else None
            self._commands.conclude(episode, changed_in)
        except BaseException:
            try:
                self._driver.safe_stop()
            finally:
                if episode.frames:
                    with contextlib.suppress(SmoothRLError):  # the next run recovers what it can
                        recorder.close(self._conclude(episode))
            raise

    def _move(self, episode: Episode, head: Head, recorder: Recorder, is_training: bool) -> None:
        # Trials, also those of a training run, measure the policy alone.
        is_measured = not self._job.takes_help or (self._job.learns and not is_training)
        try:
            with collection_held(self._job.config.realtime.hold_gc):
                self._loop.run(
                    episode,
                    head,
                    for_learning=is_training,
                    record=partial(self._record, episode, recorder),
                    teleoperator=None if is_measured else self.teleoperator,
                )
            self._end_motion()
            episode.pictures = self._driver.pictures()
        except Halt:
            self._halt()
        except ChannelClosed:
            self._driver.safe_stop()
            self._lose_base()
        finally:
            if self.teleoperator:
                self.teleoperator.let_go()

    def _record(self, episode: Episode, recorder: Recorder) -> None:
        """After each frame."""
        if recorder.is_due:
            recorder.sync(self._ending_so_far(episode))
        if self._clock.is_real_time:
            self.advice.frame(episode)
        if isinstance(recorder.failure, DiskFull):
            self._commands.fault(str(recorder.failure))
        elif recorder.failure:
            raise recorder.failure

    def _detect(self, detector: Detector, episode: Episode) -> None:
        """One that the operator has ended early earns it no trust, as it never judges such."""
        detection = detector.detect(episode)
        if detection is None:
            return
        episode.detected = detection.chance
        if detection.question:
            self._emit(signals.VerdictProposed(detection))
        else:
            episode.ending = "terminated"  # as a mark would have it
            episode.success = detection.success
            episode.is_detected = True

    def _await_verdict(self, episode: Episode) -> None:
        if not episode.frames:
            return
        while not self._commands.apply_verdict(episode) and self._needs_verdict(episode):
            self._driver.safe_stop()
            self._commands.enter("judging")
            self._show_scene()
            self._idle()

    def _finish(
        self, plan: EpisodePlan, episode: Episode, head: Head, recorder: Recorder
    ) -> EpisodeSummary:
        summary = self._conclude(episode)
        self._close(recorder, summary)
        if recorder.frames_left_out:
            self.advice.recorder_behind(recorder.frames_left_out, len(episode.frames))
        self._emit(events.EpisodeEnded(plan.phase, summary))
        self._commands.recorded()
        if self.detector and episode.detected is not None:
            state = self.detector.review()
            self._emit(signals.MarksReviewed(state.is_trusted, list(state.doubts.items())))
        if episode.ending in TRIAL_ENDINGS:
            self._advise(episode, head)
            if plan.is_training and episode.success is None and self._classifier_may_ask():
                self._answer_classifier(episode, plan.recordings)
        return summary

    def _close(self, recorder: Recorder, summary: EpisodeSummary) -> None:
        """On a full disk the episode waits in memory, and the robot at rest."""
        while True:
            try:
                recorder.close(summary)
                return
            except DiskFull as error:
                self._driver.safe_stop()
                self._commands.fault(str(error))
            while self._commands.must_rest:
                self._idle()

    def _advise(self, episode: Episode, head: Head) -> None:
        if episode.success is not None:
            self._has_had_verdict = True
        if self._lacks_verdict(episode) and not self._has_had_verdict:
            self.advice.no_verdict()
        self.advice.episode(episode, head.spec.reads if self._job.learns else None)

    def _classifier_may_ask(self) -> bool:
        """Only one that runs on this side can reach the operator."""
        is_here = "reward" in self._job.roles
        return is_here and self._has_operator and self._job.config.reward_model.most_verdicts > 0

    def _answer_classifier(self, episode: Episode, recordings: Recordings) -> None:
        """At rest, and before the scene is reset, so that the operator can still see it."""
        self._driver.safe_stop()
        until = time.monotonic() + self._job.config.reward_model.timeout_sec
        score = recordings.score(episode.index)
        while not score and time.monotonic() < until:
            self._idle()
            score = recordings.score(episode.index)
        if not score or not score.is_asked or recordings.marks.of(episode.index):
            return
        judged = replace(episode)  # its recording is closed, so the verdict goes into its score
        while not self._commands.apply_verdict(judged):
            self._commands.enter("judging")
            self._idle()
        self._commands.enter("between")
        if judged.success is None:
            score = replace(score, success=None, probability=None, note="the operator discarded it")
        else:
            score = score.answered(judged.success)
        with contextlib.suppress(DiskFull):  # which stops the next episode
            recordings.add_score(episode.index, score)

    def _halt(self) -> None:
        self._driver.safe_stop()
        self._commands.halted()
        self._ready_until = 0.0

    def _end_motion(self) -> None:
        if not self._job.config.environment.is_ours:  # its last command must not stand meanwhile
            self._driver.safe_stop()

    def _needs_verdict(self, episode: Episode) -> bool:
        return self._has_operator and self._lacks_verdict(episode)

    def _lacks_verdict(self, episode: Episode) -> bool:
        config = self._job.config
        by_success = config.train.reward == "success" and not config.reward_model.path
        return by_success and episode.ending in TRIAL_ENDINGS and episode.success is None

    def _ending_so_far(self, episode: Episode) -> Ending:
        if not self._job.moves:
            return "shadow"
        return "cut_short" if self._needs_verdict(episode) else episode.ending

    def _conclude(self, episode: Episode) -> EpisodeSummary:
        episode.ending = self._ending_so_far(episode)
        return self.summarise(episode)

    def _check_base(self) -> bool:
        if self._loop.inference.is_ready():
            self._has_base = True
        else:
            self._lose_base()
        return self._has_base

    def _lose_base(self) -> None:
        if self._has_base and not self._job.config.environment.sim:
            self._commands.fault(
                "the inference process was lost, and a real robot does not restart by itself"
            )
        self._has_base = False

    def _check_disk(self) -> None:
        folder = self._job.run.path
        check_not_moved(folder)
        least_mb = self._commands.config.monitors.min_free_mb
        free_mb = shutil.disk_usage(folder).free / 2**20
        if free_mb < least_mb:
            self._commands.fault(
                f"the disk is full: {folder} has under {least_mb:g} MB left "
                "(monitors.min_free_mb); free some space"
            )
