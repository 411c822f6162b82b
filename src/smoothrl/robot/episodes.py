"""Around each episode: waiting at rest until the robot may move, a verdict, and the recording."""

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from smoothrl.algorithms.table import find_algorithm
from smoothrl.control.head import Head
from smoothrl.core import events, seeds
from smoothrl.core.episode import TRIAL_ENDINGS, Ending, Episode
from smoothrl.core.episode_summary import EpisodeSummary, summarise_episode
from smoothrl.core.errors import ChannelClosed, DiskFull, Halt, SmoothRLError
from smoothrl.core.memory import collection_held
from smoothrl.core.protocols import Message
from smoothrl.core.schedule import Assignment
from smoothrl.robot.advice import Advice
from smoothrl.robot.driver import Driver
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.multitask import task_for
from smoothrl.robot.recording import labels_of, lossless
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.storage.files import check_not_moved
from smoothrl.storage.recorder import Recorder
from smoothrl.storage.recordings import Recordings

_Result = TypeVar("_Result")

_READY_SEC = 10.0  # for how long "the scene is reset" holds, if the start-up takes it first


class EpisodeRunner:
    def __init__(self, job: Job, driver: Driver, loop: ControlLoop, context: RobotContext) -> None:
        self._job, self._driver, self._loop = job, driver, loop
        self._commands, self._emit = context.commands, context.emit
        config = job.config
        corrects = find_algorithm(config.train.algorithm).corrects
        bound = config.train.stated_bound(driver.size) if corrects else None
        self._measured = np.ones(driver.size, bool) if bound is None else bound > 0
        self._has_operator = config.control.operator and job.moves
        self._ready_until = 0.0
        self._has_base = True
        self._labels: Message = {}
        self._assignment: int | None = None
        is_numbered = context.env_index is not None and config.environment.num_envs > 1
        self._name = f"{job.robot}/{context.env_index}" if is_numbered else job.robot
        self._idle = context.idle or context.commands.wait  # every wait at rest goes through it
        self._forward = context.forward
        self.teleoperator: Teleoperation | None = None
        # Simulations that share a process are all alike, so the first speaks for them.
        emit = (lambda _: None) if context.env_index else context.emit
        self.advice = Advice(driver, loop.safety_filter.space, config.timing, emit)
        self._has_verdicts, loop.on_chunk = False, self.advice.chunk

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

    def run(
        self,
        choose: Callable[[], Head],
        phase: str,
        recordings: Recordings,
        index: int,
        seed: int,
        assignment: int | None = None,
    ) -> tuple[Episode, EpisodeSummary]:
        """The next episode in which a frame runs, however it ends. A job may pick its start."""
        self._assignment = assignment
        training, is_wall = phase == "train", self._job.config.timing.clock == "wall"
        number = index if assignment is None else assignment
        start_seed = seeds.start_seed(seed, number, training=training)
        if self._has_operator and (task := task_for(start_seed, self._driver.config)):
            self._emit(events.Notice(f"set up the scene for the task {task}"))
            self._ready_until = 0.0
        while True:
            self._await_turn()
            head, self._ready_until = choose(), 0.0
            head.batched = self._forward
            stated = self._job.trials and self._job.trials.version  # a fine-tuned base has no head
            episode = Episode(index, start_seed, stated or head.version, time.time_ns(), self._name)
            episode.labels = self._labels = self._labels or labels_of(self._driver, head.spec)
            options = {"threaded": is_wall, "embeddings": training}
            recorder = Recorder(recordings, episode, **options, lossless=lossless(self._job.config))
            try:
                self._drive(episode, head, recorder, training)
                if episode.frames:
                    summary = self._close(episode, recorder)
                    self._emit(events.EpisodeEnded(phase, summary))
                    self._advise(episode, head)
                    if training and self._may_be_asked(episode):
                        self._answer_classifier(episode, recordings)
                    return episode, summary
            finally:
                recorder.release()

    def _advise(self, episode: Episode, head: Head) -> None:
        if episode.ending not in TRIAL_ENDINGS:
            return
        self._has_verdicts |= episode.success is not None
        if self._lacks_verdict(episode) and not self._has_verdicts:
            self.advice.no_verdict()
        self.advice.episode(episode, head.spec.reads if self._job.learns else None)

    def _may_be_asked(self, episode: Episode) -> bool:
        asks = self._job.is_scored and self._job.config.reward_model.verdicts
        is_open = episode.ending in TRIAL_ENDINGS and episode.success is None
        return bool(asks and is_open and self._has_operator and not self._job.robot)

    def _answer_classifier(self, episode: Episode, recordings: Recordings) -> None:
        """At rest, and before the scene is reset, so that the operator can still see it."""
        self._driver.safe_stop()
        until = time.monotonic() + self._job.config.reward_model.timeout_sec
        while not (score := recordings.score(episode.index)) and time.monotonic() < until:
            self._idle()
        if not (score and score.is_asked):
            return
        judged = replace(episode)  # its recording is closed, so the verdict goes into its score
        while not self._commands.apply_verdict(judged):
            self._commands.enter("judging")
            self._idle()
        self._commands.enter("between")
        unscored = replace(score, success=None, probability=None, note="the operator discarded it")
        with contextlib.suppress(DiskFull):  # which stops the next episode
            is_discarded = judged.success is None
            answer = unscored if is_discarded else score.answered(bool(judged.success))
            recordings.add_score(episode.index, answer)

    def await_assignment(self) -> Assignment:
        """At rest, if there is none."""
        while True:
            self.obey()
            with contextlib.suppress(IndexError):
                return self._commands.assignments.popleft()
            self._driver.safe_stop()
            self._commands.enter("idle")
            self._idle()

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

    def _halt(self) -> None:
        self._driver.safe_stop()
        self._commands.halted()
        self._ready_until = 0.0

    def _await_turn(self) -> None:
        commands = self._commands
        self.obey()
        is_ready = not self._has_operator or time.monotonic() < self._ready_until
        while True:
            if not commands.must_rest:
                self._check_disk()
            has_base = self._check_base()
            self.obey()
            if commands.must_rest:
                is_ready = not self._has_operator
            is_ready = commands.take_ready() or is_ready
            if is_ready and has_base and not commands.must_rest:
                break
            self._driver.safe_stop()
            commands.enter("resting" if is_ready or commands.must_rest else "waiting")
            self._idle()
        monitors = commands.config.monitors
        if not self._job.moves:  # nothing that it is not sent can show on its sensors
            monitors = monitors.model_copy(update={"stuck_sec": None})
        self._loop.monitors.configure(monitors)

    def _drive(self, episode: Episode, head: Head, recorder: Recorder, training: bool) -> None:
        def record() -> None:
            if recorder.is_due:
                recorder.sync(self._provisional(episode))
            self.advice.frame(episode)
            if isinstance(failure := recorder.failure, DiskFull):
                self._commands.fault(str(failure))
            elif failure:
                raise failure

        try:
            try:
                # The trials of a training run measure the policy alone.
                person = self.teleoperator if training or not self._job.learns else None
                with collection_held(self._job.config.realtime.hold_gc):
                    self._loop.run(
                        episode, head, for_learning=training, record=record, teleoperator=person
                    )
                self._end_motion()
                episode.pictures = self._driver.pictures()
            except Halt:
                self._halt()
            except ChannelClosed:
                self._driver.safe_stop()
                self._lose_base()
            self._end_motion()
            verdict = self._commands.apply_verdict
            while episode.frames and not verdict(episode) and self._needs_verdict(episode):
                self._driver.safe_stop()
                self._commands.enter("judging")
                self._idle()
            self._commands.enter("between")
        except BaseException:
            try:
                self._driver.safe_stop()
            finally:
                if episode.frames:
                    with contextlib.suppress(SmoothRLError):  # the next run recovers what it can
                        recorder.close(self._conclude(episode))
            raise

    def _close(self, episode: Episode, recorder: Recorder) -> EpisodeSummary:
        """On a full disk the episode waits in memory, and the robot at rest."""
        summary = self._conclude(episode)
        while True:
            try:
                recorder.close(summary)
                return summary
            except DiskFull as error:
                self._driver.safe_stop()
                self._commands.fault(str(error))
            while self._commands.must_rest:
                self._idle()

    def _end_motion(self) -> None:
        if not self._job.config.environment.is_ours:  # its last command must not stand meanwhile
            self._driver.safe_stop()

    def _needs_verdict(self, episode: Episode) -> bool:
        return self._has_operator and self._lacks_verdict(episode)

    def _lacks_verdict(self, episode: Episode) -> bool:
        config = self._job.config
        by_success = config.train.reward == "success" and not config.reward_model.path
        return by_success and episode.ending in TRIAL_ENDINGS and episode.success is None

    def _provisional(self, episode: Episode) -> Ending:
        if not self._job.moves:
            return "shadow"
        return "cut_short" if self._needs_verdict(episode) else episode.ending

    def _conclude(self, episode: Episode) -> EpisodeSummary:
        episode.ending = self._provisional(episode)
        return self.summarise(episode)

    def summarise(self, episode: Episode) -> EpisodeSummary:
        job, space = self._job, self._loop.safety_filter.space
        timing = job.config.timing
        summary = summarise_episode(episode, timing, space, self._measured, job.is_scored)
        return replace(summary, assignment=self._assignment)

    def _check_base(self) -> bool:
        if not (has_base := self._loop.inference.is_ready()):
            self._lose_base()
        self._has_base = has_base
        return has_base

    def _lose_base(self) -> None:
        if self._has_base and not self._job.config.environment.sim:
            self._commands.fault(
                "the inference process was lost, and a real robot does not restart by itself"
            )
        self._has_base = False

    def _check_disk(self) -> None:
        check_not_moved(self._job.run.path)
        least_mb = self._commands.config.monitors.min_free_mb
        if not self._job.check and shutil.disk_usage(self._job.run.path).free < least_mb * 2**20:
            self._commands.fault(
                f"the disk is full: {self._job.run.path} has under {least_mb:g} MB left "
                "(monitors.min_free_mb); free some space"
            )
