"""What the robot does with its loop: train, evaluate, or just work."""

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from smoothrl.control.head import Exploration, Head
from smoothrl.core import seeds
from smoothrl.core.config import Config
from smoothrl.core.digest import Digest, digest
from smoothrl.core.errors import InputError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.interfaces import Channel, Clock, Message
from smoothrl.core.ledger import Episode
from smoothrl.robot.check import check
from smoothrl.robot.driver import Driver, Env
from smoothrl.robot.learner_link import LearnerLink
from smoothrl.robot.limits import make_gate, per_dimension
from smoothrl.robot.link import InferenceLink
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight import preflight
from smoothrl.robot.shadow import ShadowDriver
from smoothrl.store.recordings import Recordings
from smoothrl.store.run_folder import RunFolder


@dataclass(frozen=True)
class Trials:
    """Episodes of one head version, without noise or learning."""

    recordings: str  # the name of the set in the run folder
    version: int
    episodes: int | None  # None is until stopped
    seed: int
    shadow: bool = False

    @property
    def phase(self) -> str:
        return "shadow" if self.shadow else "trials"


@dataclass(frozen=True)
class Job:
    """A training run, unless `trials` or `check` says otherwise."""

    config: Config
    run: RunFolder
    trials: Trials | None = None
    check: bool = False

    @property
    def learns(self) -> bool:
        return not (self.trials or self.check)

    def to_message(self) -> Message:
        trials = self.trials and vars(self.trials)
        parts = {"config": self.config.to_message(), "run": str(self.run.path), "trials": trials}
        return {**parts, "check": self.check}

    @classmethod
    def from_message(cls, message: Message) -> "Job":
        config, run = Config.model_validate(message["config"]), RunFolder(Path(message["run"]))
        return cls(config, run, message["trials"] and Trials(**message["trials"]), message["check"])


@dataclass(frozen=True)
class Surroundings:
    """What a launcher gives the robot's role."""

    clock: Clock
    inference: Channel
    learner: Channel | None
    emit: Callable[[Message], None]  # progress, for whoever watches
    stop: threading.Event


def run_robot(job: Job, env: Env, around: Surroundings) -> None:
    """However this ends, the robot's own safe stop is the last thing that it is sent."""
    sends_nothing = job.check or (job.trials and job.trials.shadow)
    driver = (ShadowDriver if sends_nothing else Driver)(env, job.config)
    session = _Session(job, driver, around)
    try:
        session.run()
    finally:
        try:
            driver.safe_stop()
        finally:
            session.record_unfinished()


class _Session:
    def __init__(self, job: Job, driver: Driver, around: Surroundings) -> None:
        self._job, self._config, self._around = job, job.config, around
        self._driver = driver
        self._gate = make_gate(job.config, driver.action_space)
        self._bound = per_dimension(
            job.config.train.residual_bound, len(self._gate.low), "train.residual_bound"
        )
        self._link = InferenceLink(
            around.inference, around.clock, job.config.timing, driver.declared
        )
        self._loop = ControlLoop(
            job.config, driver, self._gate, self._link, around.clock, around.stop
        )
        self._unfinished: tuple[Episode, Recordings] | None = None

    def run(self) -> None:
        run, trials, seed = self._job.run, self._job.trials, self._config.train.seed
        if isinstance(driver := self._driver, ShadowDriver):
            if self._job.check:
                self._around.emit({"check": check(self._loop, driver, self._gate, self._config)})
                return
            if driver.is_blind:
                raise InputError(
                    "shadow mode must see the robot without moving it; give the environment a "
                    "get_observation() method"
                )
        version = run.heads.load(trials.version if trials else run.heads.latest())
        spec = self._prepare(version)
        if trials:
            recordings = run.recordings(trials.recordings)
            self._try(Head(spec, version), trials.phase, recordings, trials.episodes, trials.seed)
            return

        assert self._around.learner is not None
        run.hold_to(spec)
        learner = LearnerLink(self._around.learner, self._around.clock, self._around.stop)
        learner.connect(spec)
        self._around.emit({"accepted": True})
        self._try(Head(spec), "base", run.evaluation(0), self._config.eval.episodes, seed)
        self._train(spec, learner)
        if version := learner.finish():
            recordings = run.evaluation(version.version)
            self._try(Head(spec, version), "final", recordings, self._config.eval.episodes, seed)

    def _prepare(self, version: HeadVersion | None) -> HeadSpec:
        config = self._config
        self._loop.reset(seeds.start_seed(config.train.seed, 0, training=True))
        spec, base = preflight(self._loop, config, self._gate, self._driver.declared, self._warn)
        if base.get("corrected") and (version or self._job.learns):
            raise InputError(
                f"{config.model.path} applies a head already, and its chunks must not be corrected "
                "twice; serve the base itself, or use 'smoothrl run --config FILE'"
            )
        # A run keeps its seams as they were, wherever its base is now.
        if (
            config.model.seam_frames is None
            and not base.get("corrected")
            and (stored := self._job.run.spec())
        ):
            spec = replace(spec, seam_frames=stored.seam_frames)
        if version and (difference := version.spec.difference(spec)):
            raise InputError(
                f"head version {version.version} was trained with {difference}; "
                "keep the settings that it was trained with"
            )
        if self._job.learns and not spec.state_size + spec.feature_size + spec.token_size:
            self._warn("the head sees only actions: there is no state, and no features")
        return spec

    def _train(self, spec: HeadSpec, learner: LearnerLink) -> None:
        train, recordings = self._config.train, self._job.run.training
        digests = recordings.digests()
        done, ticks = sum(d.is_trial for d in digests), sum(d.ticks for d in digests)
        total = None if train.total_timesteps else train.warmup_episodes + train.episodes
        for index in itertools.count(len(digests)):
            if done >= total if total else ticks >= (train.total_timesteps or 0):
                return
            rng = seeds.generator(train.seed, "noise", index)
            exploration = Exploration(train.noise, done - train.warmup_episodes, rng)
            head = Head(spec, learner.newest_head(), exploration)
            episode = self._play(head, "train", recordings, index, train.seed)
            learner.send(episode)
            done, ticks = done + 1, ticks + len(episode.frames)

    def _try(
        self, head: Head, phase: str, recordings: Recordings, episodes: int | None, seed: int
    ) -> None:
        digests = recordings.digests()
        done = sum(d.is_trial for d in digests)
        for index in itertools.count(len(digests)):
            if episodes is not None and done >= episodes:
                return
            self._play(head, phase, recordings, index, seed)
            done += 1

    def _play(
        self, head: Head, phase: str, recordings: Recordings, index: int, seed: int
    ) -> Episode:
        training = phase == "train"
        start_seed = seeds.start_seed(seed, index, training=training)
        episode = Episode(index, start_seed, head.number, time.time_ns())
        self._link.begin(start_seed)
        self._unfinished = episode, recordings
        self._loop.run(episode, head, for_learning=training)
        summary = self._record(episode, recordings)
        self._unfinished = None
        self._around.emit({"phase": phase, "digest": vars(summary)})
        needs_success = self._job.learns and self._config.train.reward == "success"
        if needs_success and index == 0 and episode.success is None:
            self._warn(
                "the first episode's info had no 'is_success' or 'success', and counts as a "
                "failure; report one, or learn from the robot's reward with train.reward=env"
            )
        return episode

    def record_unfinished(self) -> None:
        if self._unfinished and self._unfinished[0].frames:
            self._record(*self._unfinished)

    def _record(self, episode: Episode, recordings: Recordings) -> Digest:
        if isinstance(self._driver, ShadowDriver):
            episode.ending = "shadow"
        if recordings is not self._job.run.training:
            for decision in episode.decisions:
                decision.embeddings = decision.embeddings[:0, :0]
        control_hz = self._config.timing.control_hz
        summary = digest(episode, control_hz, self._gate.is_delta, self._bound > 0)
        recordings.add(episode, summary)
        return summary

    def _warn(self, text: str) -> None:
        self._around.emit({"warning": text})
