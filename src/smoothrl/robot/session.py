"""What the robot does with its loop: train, evaluate, or just work."""

import itertools
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from smoothrl import demos
from smoothrl.algorithms.heads import exploring_head, make_head
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.control.head import Head
from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.control.regression import TRUSTED_AFTER
from smoothrl.core import seeds
from smoothrl.core.errors import DiskFull, Halt, InputError
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.protocols import Array
from smoothrl.core.schedule import Assignment
from smoothrl.core.spec import HeadSpec
from smoothrl.robot.check import check
from smoothrl.robot.driver import Driver, Env
from smoothrl.robot.episodes import EpisodeRunner
from smoothrl.robot.head_selector import HeadSelector
from smoothrl.robot.job import Job, RobotContext, Trials
from smoothrl.robot.learner_client import LearnerClient
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight import check_algorithm, check_camera, preflight
from smoothrl.robot.review import EpisodeReview, final_version, trust_if_better, warn_of_pin
from smoothrl.robot.sampling import limit_to_trained
from smoothrl.robot.shadow import ShadowDriver
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.robot.watchdog import Watchdog, overdue
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import Registry
from smoothrl.storage.spool import new_key
from smoothrl.storage.warm_start import inherit


def run_robot(job: Job, env: Env, context: RobotContext) -> None:
    """However this ends, the robot's own safe stop is the last thing that it is sent."""
    driver = (Driver if job.moves else ShadowDriver)(env, job.config)
    cleanup = ExitStack()
    watching: AbstractContextManager[None] = nullcontext()
    if context.env_index is None or job.config.safety.estop_input:  # which one robot alone may have
        watching = Watchdog(driver, context.commands, context.emit).watching()
    else:
        context.commands.hung = lambda: overdue(driver.busy, job.config.safety)
    try:
        with watching:
            _Session(job, driver, context).run(env, cleanup)
    finally:
        with cleanup:
            driver.safe_stop()


class _Session:
    def __init__(self, job: Job, driver: Driver, context: RobotContext) -> None:
        self._job, self._config, self._context = job, job.config, context
        self._driver, self._commands = driver, context.commands
        self._loop = ControlLoop(
            job.config, driver, context.inference, context.clock, context.commands
        )
        self._runner = EpisodeRunner(job, driver, self._loop, context)

    def run(self, env: Env, cleanup: ExitStack) -> None:
        job, driver = self._job, self._driver
        if isinstance(driver, ShadowDriver):
            if job.check:
                self._context.emit(
                    {"check": check(self._loop, driver, self._loop.safety_filter, job.config)}
                )
                return
            if driver.is_blind:
                raise InputError(
                    "shadow mode must see the robot without moving it; give the environment a "
                    "get_observation() method"
                )
        check_algorithm(job.config, self._loop.safety_filter, job.learns)
        is_helped = job.config.intervention.source and job.is_at_work
        if is_helped and (bound := job.config.train.stated_bound(driver.size)) is not None:
            self._connect_person(bound, cleanup)
        self._registry = Registry(job.heads or job.run.path)
        stated = job.trials.version if job.trials else None
        version = self._registry.load(self._registry.current if stated is None else stated)
        shown = job.config.train.demos if job.learns and not job.robot else []
        if job.moves and (job.config.control.operator or shown) and not job.config.environment.sim:
            spec = self._try_at_rest(ShadowDriver(env, job.config, beside=driver))
            if shown and isinstance(spec, ResidualSpec):
                demos.read_for(spec, shown)
        spec = self._runner.start_up(partial(self._prepare, version))
        if is_helped and not self._runner.teleoperator:  # only a simulation's bound is found late
            self._connect_person(np.array(spec.residual_bound), cleanup)
        if job.trials:
            self._context.emit({"accepted": True})
            self._work(job.trials, make_head(spec, version))
        elif job.robot:
            self._serve(spec)
        else:
            self._improve(spec)

    def _connect_person(self, bound: Array, cleanup: ExitStack) -> None:
        is_delta, keys = self._loop.safety_filter.is_delta, self._commands.keys
        person = Teleoperation(self._config, self._driver, is_delta, keys, bound)
        cleanup.callback(person.close)
        self._runner.teleoperator = person
        if person.help:
            self._context.emit({"notice": person.help})

    def _improve(self, spec: HeadSpec) -> None:
        run, trials, seed = self._job.run, self._config.eval.episodes, self._config.train.seed
        run.hold_to(spec)
        inherit(run, self._config.train.start_from, spec, self._job.is_scored)
        self._runner.recover()
        self._context.emit({"recordings_changed": True})
        assert self._context.learner is not None
        learner = LearnerClient(self._context.learner, self._context.clock, spec, self._runner.obey)
        learner.connect()
        inherited = sum(summary.inherited for summary in run.training.summaries())
        self._context.emit({"accepted": True, "inherited": inherited})
        self._tell_choices(spec)
        warn_of_pin(run, self._registry, self._warn)
        self._try(make_head(spec), "base", run.evaluation(0), trials, seed)
        self._train(spec, learner)
        learner.finish(self._commands.config)
        if version := self._registry.load(final_version(run, self._registry, self._warn)):
            self._try(
                make_head(spec, version), "final", run.evaluation(version.version), trials, seed
            )
            trust_if_better(
                run, self._registry, version.version, self._config.train.reward == "success"
            )

    def _serve(self, spec: HeadSpec) -> None:
        """As a fleet's member, until its orders end it. It judges heads only while cut off."""
        run, commands = self._job.run, self._commands
        if not self._context.env_index:
            run.write_spec(spec)
            self._runner.recover()
        selector, monitors = (
            HeadSelector(self._registry, spec, self._config, self._context.emit),
            EpisodeMonitors(),
        )
        self._context.emit({"spec": spec.to_message(), "accepted": True})
        if self._job.learns and not self._context.env_index:
            self._tell_choices(spec)

        def choose(assignment: Assignment) -> Head:
            # 0 is no canary's turn.
            version = selector.choose(0, commands.config.release, assignment.version)
            if assignment.phase != "train":
                return make_head(spec, version)
            return self._exploring(
                spec, version, assignment.number, (assignment.episodes, assignment.frames)
            )

        while True:
            assignment = self._runner.await_assignment()
            episode, summary = self._runner.play(
                partial(choose, assignment),
                assignment.phase,
                run.recordings(assignment.recordings),
                new_key(),
                commands.config.train.seed,
                assignment.number,
            )
            if assignment.phase == "train" and not self._job.is_scored:
                if assignment.is_own:
                    with suppress(DiskFull):  # which stops the next episode
                        selector.report(
                            episode, summary, commands.config.release, assignment.episodes
                        )
                elif self._config.timing.clock == "wall":
                    selector.note(episode, summary)
                self._halt_for(monitors.episode(summary, commands.config.monitors, None))

    def _exploring(
        self, spec: HeadSpec, version: HeadVersion | None, number: int, done: tuple[int, int]
    ) -> Head:
        train = self._commands.config.train
        rng = seeds.generator(train.seed, "noise", number)
        return exploring_head(spec, version, train, done, rng)

    def _try_at_rest(self, driver: ShadowDriver) -> HeadSpec:
        """Load the base and find bad input before the robot or the operator does anything."""
        context = self._context
        loop = ControlLoop(self._config, driver, context.inference, context.clock, self._commands)
        while True:
            try:
                loop.reset(0)
                is_blind = driver.is_blind
                return preflight(loop, self._config, driver.declared, lambda _: None, is_blind)[0]
            except Halt:
                self._runner.obey()

    def _prepare(self, version: HeadVersion | None) -> HeadSpec:
        config = self._config
        self._loop.reset(seeds.start_seed(config.train.seed, 0, training=True))
        if config.monitors.sensors:
            list(self._loop.monitors.watched(self._driver.observe()))
        if config.reward_model.path and self._job.moves:
            check_camera(self._driver.pictures(), config.reward_model)
        spec, base = preflight(self._loop, config, self._driver.declared, self._warn)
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
        trained = version.spec if version else self._job.run.spec()
        spec = spec.with_bound_of(trained)
        if isinstance(spec, ResidualSpec):
            candidates = limit_to_trained(self._loop, config, trained, self._warn)
            spec = replace(spec, robot={**spec.robot, "candidates": candidates})
        if version and (difference := version.spec.difference(spec)):
            raise InputError(
                f"head version {version.version} was trained with {difference}; "
                "keep the settings that it was trained with"
            )
        if self._job.learns and not (spec.state_size or spec.reads_base):
            self._warn("the head sees only actions: there is no state, and no features")
        is_held = config.timing.frames.execution.stop > 1 and config.safety.idle_action is None
        if is_held and self._driver.legal is not None:
            self._warn(
                "an action runs after the mask that it was chosen under, and one that is illegal "
                "by then stops the robot; set safety.idle_action, or timing.budget=0"
            )
        if self._job.moves and not config.environment.sim:
            self._warn_of_hardware()
        return spec

    def _tell_choices(self, spec: HeadSpec) -> None:
        """What each `auto` has come to."""
        if not isinstance(spec, ResidualSpec):
            return
        chosen: dict[str, object] = {}
        if self._config.train.residual_bound == "auto":
            chosen["train.residual_bound"] = list(spec.residual_bound)
        if self._config.model.candidates == "auto" and (chosen or self._loop.candidates > 1):
            chosen["model.candidates"] = self._loop.candidates
        if chosen:
            text = " and ".join(f"{key} is {value}" for key, value in chosen.items())
            self._context.emit({"notice": f"from the base's samples, {text}"})
        if spec.robot.get("has_unused_samples"):
            advice = (
                "the base samples, but a request takes only one candidate; more need a base with "
                "infer_batch, a larger timing.budget, or on the virtual clock a timing.latency_ms"
            )
            self._context.emit({"notice": advice})

    def _warn_of_hardware(self) -> None:
        driver = self._driver
        if not driver.can_stop:
            self._warn("the robot has no safe_stop(), so stopping it only ends the commands")
        if driver.start is None and not (
            driver.is_discrete or self._loop.safety_filter.is_delta.all()
        ):
            self._warn(
                "safety.max_step cannot limit an episode's first command, since reset() does not "
                "say where the robot is; return that action as info['executed_action']"
            )

    def _train(self, spec: HeadSpec, learner: LearnerClient) -> None:
        train, recordings = self._config.train, self._job.run.training
        selector = HeadSelector(self._registry, spec, self._config, self._context.emit)
        summaries, review = (
            selector.recall_training(recordings),
            EpisodeReview(recordings, selector),
        )
        done, ticks = (
            sum(d.is_trial for d in summaries),
            sum(d.ticks for d in summaries if not d.inherited),
        )
        total = train.total_episodes(sum(d.inherited for d in summaries))

        def choose(index: int) -> Head:
            version = selector.choose(index, self._commands.config.release)
            return self._exploring(spec, version, index, (done, ticks))

        for index in itertools.count(len(summaries)):
            if done >= total if total else ticks >= (train.total_timesteps or 0):
                return
            episode, summary = self._runner.play(
                partial(choose, index), "train", recordings, index, train.seed
            )
            done, ticks = done + summary.is_trial, ticks + summary.ticks
            self._halt_for(
                review.add(episode, summary, self._commands.config, done, learner.replay_size)
            )
            learner.send(episode, self._commands.config)

    def _work(self, trials: Trials, head: Head) -> None:
        """Without a stated version, the robot follows the registry, and can roll back."""
        run, selector = self._job.run, None
        recordings = run.recordings(trials.recordings)
        if self._config.timing.clock == "wall":
            self._runner.recover()
        if trials.version is None:
            selector = HeadSelector(self._registry, head.spec, self._config, self._context.emit)
            good = self._registry.last_good
            earlier = run.trials_of(good)
            if len(earlier) < TRUSTED_AFTER:  # exploration costs successes, so this errs low
                earlier = [*run.training.summaries(), *earlier]
            selector.recall(earlier)

        def choose(index: int) -> Head:
            if selector is None:
                return head
            return make_head(head.spec, selector.choose(index, self._commands.config.release))

        done, review = 0, EpisodeReview(recordings, selector)
        for index in itertools.count():
            if done == trials.episodes:
                return
            episode, summary = self._runner.play(
                partial(choose, index), trials.phase, recordings, index, trials.seed
            )
            done += summary.is_trial or trials.shadow
            if trials.is_deployed:
                self._halt_for(review.add(episode, summary, self._commands.config, 0, None))

    def _try(
        self, head: Head, phase: str, recordings: Recordings, episodes: int, seed: int
    ) -> None:
        summaries = recordings.summaries()
        done = sum(d.is_trial for d in summaries)
        for index in itertools.count(len(summaries)):
            if done >= episodes:
                return
            done += self._runner.play(lambda: head, phase, recordings, index, seed)[1].is_trial

    def _halt_for(self, fault: str | None) -> None:
        if fault:
            self._commands.fault(fault)
            self._runner.obey()

    def _warn(self, text: str) -> None:
        self._context.emit({"warning": text})
