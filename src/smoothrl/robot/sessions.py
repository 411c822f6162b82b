"""The robot's role: after its start-up, it trains alone, works for a fleet, or runs trials."""

import itertools
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial

from smoothrl.algorithms.table import head_type
from smoothrl.control.head import Head
from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.control.regression import TRUSTED_AFTER
from smoothrl.core import seeds
from smoothrl.core.errors import DiskFull, SafetyStop
from smoothrl.core.timing import SECOND_NS
from smoothrl.records import events, signals
from smoothrl.records.assignment import Assignment, is_pairs_set
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.robot.context import RobotContext
from smoothrl.robot.detector.detector import Detector
from smoothrl.robot.driver.driver import Driver, Env
from smoothrl.robot.driver.shadow import ShadowDriver
from smoothrl.robot.episodes import EpisodePlan
from smoothrl.robot.preflight.check import check
from smoothrl.robot.preflight.startup import Startup, make_driver, make_loop
from smoothrl.robot.preview import previewing
from smoothrl.robot.watchdog import Watchdog, overdue
from smoothrl.run.driver import ScheduleDriver
from smoothrl.run.head_selector import EpisodeReview, HeadSelector
from smoothrl.run.job import Check, Comparison, Deployment, FleetWork, Job, Training, Trials
from smoothrl.run.learner_client import LearnerClient
from smoothrl.run.pairs import Pairing, ends_in_pairs, how_to_set_the_scene
from smoothrl.run.verdict import is_comparison_over, verdict_of
from smoothrl.storage.spool import new_key

_BACKLOG = 16  # requests, beyond which the learner is left to catch up
_POLL_NS = SECOND_NS // 50  # while waiting for the learner, short enough to obey a stop at once


def run_robot(job: Job, env: Env, context: RobotContext) -> None:
    """However this ends, the robot's own safe stop is the last thing that it is sent."""
    driver = make_driver(env, job.config, job.moves)
    watching = _watching(job, driver, context)
    with ExitStack() as cleanup:
        if context.is_first:
            cleanup.enter_context(previewing(driver, context.commands, context.emit))
        try:
            with watching:
                if isinstance(job, Check):
                    _check(job, driver, context)
                else:
                    session = _start_session(job, env, driver, context, cleanup)
                    session.run()
                    session.end()
        finally:
            driver.safe_stop()


def _watching(job: Job, driver: Driver, context: RobotContext) -> AbstractContextManager[None]:
    """A simulation among many has no watchdog of its own, and their pool looks for a hung one."""
    if context.env_index is None or job.config.safety.estop_input:
        return Watchdog(driver, context).watching()
    context.commands.hung = lambda: overdue(driver.busy, job.config.safety)
    return nullcontext()


def _check(job: Check, driver: Driver, context: RobotContext) -> None:
    assert isinstance(driver, ShadowDriver)
    context.emit(check(make_loop(job.config, driver, context), driver, job))


def _start_session(
    job: Job, env: Env, driver: Driver, context: RobotContext, cleanup: ExitStack
) -> "Session":
    startup = Startup(job, driver, context)
    registry = job.registry()
    version = registry.load(job.first_version(registry))
    spec = startup.run(env, version, cleanup)
    match job:
        case Training():
            return TrainingSession(job, context, startup, spec)
        case FleetWork():
            return FleetSession(job, context, startup, spec)
        case Comparison():
            return ComparisonSession(job, context, startup, spec, version)
        case Trials():
            return TrialSession(job, context, startup, spec, version)
    raise TypeError(f"a {type(job).__name__} has no robot")


class Session(ABC):
    """A robot that has passed its start-up, and the episodes that it then runs."""

    def __init__(self, job: Job, context: RobotContext, startup: Startup, spec: HeadSpec) -> None:
        self._job = job
        self._context = context
        self._commands = context.commands
        self._startup = startup
        self._runner = startup.runner
        self._spec = spec
        self._head_type = head_type(job.config.train.algorithm, spec)

    @abstractmethod
    def run(self) -> None:
        """Until its job is done, or a command ends it."""

    def end(self) -> None:
        """Its job is done. A robot that is left at home can be switched off."""
        self._runner.go_home()

    def _new_selector(self) -> HeadSelector:
        job = self._job
        return HeadSelector(job.registry(), self._spec, job.config.train, self._context.emit)

    def _head_for(self, assignment: Assignment, selector: HeadSelector, turn: int) -> Head:
        """`turn` decides whether a canary runs. In training, the head explores."""
        config = self._commands.config
        version = selector.choose(turn, config.release, assignment.version)
        if assignment.phase != "train":
            return self._head_type(self._spec, version)
        noise = config.train.at(assignment.episodes, assignment.frames).noise
        done = assignment.episodes - config.train.warmup_episodes, assignment.frames
        rng = seeds.generator(config.train.seed, "noise", assignment.number)
        spec = version.spec if version else self._spec
        exploration = self._head_type.explore(spec, noise, done, rng)
        return self._head_type(self._spec, version, exploration)

    def _run_paired_trial(
        self, pairing: Pairing, version: HeadVersion | None
    ) -> tuple[Episode, EpisodeSummary]:
        """Nothing that it tells the operator depends on which side runs."""
        config = self._commands.config
        trial = pairing.next_trial()
        if config.control.operator:
            text = f"pair {pairing.done() + 1}, {how_to_set_the_scene(pairing.is_open())}"
            self._context.emit(events.Prompt(text))
            self._context.emit(signals.PairAhead(pairing.done() + 1, pairing.is_open()))
        plan = EpisodePlan(
            phase=trial.phase,
            recordings=pairing.recordings,
            index=len(pairing.recordings),
            seed=config.train.seed,
            choose_head=partial(self._head_type, self._spec, version if trial.version else None),
            assignment=trial.number,
            version=trial.version,
        )
        return self._runner.run(plan)


class TrainingSession(Session):
    """One robot with a learner of its own. It drives the schedule itself."""

    def run(self) -> None:
        context = self._context
        assert context.learner is not None
        learner = LearnerClient(context.learner, _BACKLOG)
        driver = ScheduleDriver(self._job.run, learner, self._commands, context.emit)
        driver.begin(self._spec, self._runner.summarise, ends_in_pairs(self._job.config))
        if self._job.config.has_detector:
            driver.advance()  # so that the learner reads the demonstrations meanwhile
            self._runner.detector = Detector(self._job.run.training, self._spec, self._job.demos)
        while driver.advance() and driver.schedule.phase == "starting":
            self._wait_for_learner()
            self._runner.obey()
        self._startup.report_choices(self._spec)  # once all input has been found good
        while driver.advance():
            if driver.schedule.recordings is None:
                self._wait_for_learner()
            elif driver.pairing:
                version = driver.registry.load(driver.pairing.version)
                episode, summary = self._run_paired_trial(driver.pairing, version)
                self._runner.go_home()  # first, since a verdict that is changed meanwhile decides
                monitors = self._commands.config.monitors
                driver.add(driver.schedule.recordings, episode, summary, monitors)
            else:
                self._run_next(driver, driver.schedule.recordings)
            self._runner.go_home()

    def _wait_for_learner(self) -> None:
        clock = self._context.clock
        clock.sleep_until(clock.now_ns() + _POLL_NS)

    def _run_next(self, driver: ScheduleDriver, recordings: str) -> None:
        number = driver.schedule.tallies[recordings].count
        assignment = driver.schedule.assignment(number)
        plan = EpisodePlan(
            phase=assignment.phase,
            recordings=self._job.run.recordings(recordings),
            index=number,
            seed=self._commands.config.train.seed,
            choose_head=partial(self._head_for, assignment, driver.selector, number),
        )
        episode, summary = self._runner.run(plan)
        driver.add(recordings, episode, summary, self._commands.config.monitors)


class FleetSession(Session):
    """It runs assignments until a command ends it.

    The coordinator numbers the recordings, says whose turn a canary is, and judges the heads.
    """

    def run(self) -> None:
        job = self._job
        context = self._context
        if context.is_first:
            job.run.write_spec(self._spec)
            job.run.recover(self._runner.summarise, context.emit)
        self._selector = self._new_selector()
        self._monitors = EpisodeMonitors()
        context.emit(signals.RobotReady(self._spec))
        if context.is_first:
            self._startup.report_choices(self._spec)
        last_trial: tuple[str, int] | None = None
        while True:
            assignment = self._runner.await_assignment()
            start = assignment.recordings, assignment.number
            if is_pairs_set(assignment.recordings) and job.config.control.operator:
                context.emit(events.Prompt(f"a pair's {how_to_set_the_scene(start == last_trial)}"))
                context.emit(signals.PairAhead(None, start == last_trial))
            plan = EpisodePlan(
                phase=assignment.phase,
                recordings=job.run.recordings(assignment.recordings),
                index=new_key(),
                seed=self._commands.config.train.seed,
                choose_head=partial(self._head_for, assignment, self._selector, 0),
                assignment=assignment.number,
            )
            episode, summary = self._runner.run(plan)
            if summary.is_trial:
                last_trial = start
            if assignment.phase == "train" and not job.is_scored:
                self._review(assignment, episode, summary)

    def _review(self, assignment: Assignment, episode: Episode, summary: EpisodeSummary) -> None:
        """A robot that is cut off judges its heads itself, against the episodes from before."""
        config = self._commands.config
        if assignment.is_own:
            with suppress(DiskFull):  # which stops the next episode
                self._selector.report(episode, summary, config.release, assignment.episodes)
        elif self._context.clock.is_real_time:  # any other waits for its learner
            self._selector.add(episode, summary)
        self._runner.halt_for(self._monitors.episode(summary, config.monitors, None))


class TrialSession(Session):
    """Without a stated version, the robot follows the registry, and can roll back."""

    _job: Trials

    def __init__(
        self,
        job: Trials,
        context: RobotContext,
        startup: Startup,
        spec: HeadSpec,
        version: HeadVersion | None,
    ) -> None:
        super().__init__(job, context, startup, spec)
        self._version = version
        self._revision: int | None = None  # of the registry, when the verdict was last read
        self._deployed = 0

    def run(self) -> None:
        job = self._job
        self._context.emit(signals.Accepted())
        if self._context.clock.is_real_time:  # other trials run beside any job, without its lock
            job.run.recover(self._runner.summarise, self._context.emit)
        selector = self._following_selector() if job.version is None else None
        recordings = job.run.recordings(job.set_name)
        review = EpisodeReview(recordings, selector, job.is_scored)
        done = 0
        for index in itertools.count():
            if done == job.episodes:
                return
            plan = EpisodePlan(
                phase=job.phase,
                recordings=recordings,
                index=index,
                seed=job.seed,
                choose_head=partial(self._choose_head, selector, index),
                version=job.version,
            )
            episode, summary = self._runner.run(plan)
            if summary.is_trial or not job.moves:
                done += 1
            if isinstance(job, Deployment):
                config = self._commands.config
                self._runner.halt_for(review.add(episode, summary, config.monitors, config.release))

    def _following_selector(self) -> HeadSelector:
        run = self._job.run
        earlier = run.trials_of(run.registry().last_good)
        if len(earlier) < TRUSTED_AFTER:  # exploration costs successes, so this errs low
            earlier = [*run.training.summaries(), *earlier]
        selector = self._new_selector()
        selector.recall(earlier)
        return selector

    def _choose_head(self, selector: HeadSelector | None, index: int) -> Head:
        job = self._job
        if isinstance(job, Deployment) and job.while_current:
            self._check_still_current()
        if selector is None:
            return self._head_type(self._spec, self._version)
        stated = self._in_place_of_current()
        version = selector.choose(index, self._commands.config.release, stated)
        return self._head_type(self._spec, version)

    def _in_place_of_current(self) -> int | None:
        """The base or an earlier version, if the verdict deploys that."""
        registry = self._job.registry()
        if registry.revision != self._revision:
            self._revision = registry.revision
            self._deployed = verdict_of(self._job.run).deployed
        return None if self._deployed == registry.current else self._deployed

    def _check_still_current(self) -> None:
        current = self._job.registry().current
        if current != self._job.version:
            raise SafetyStop(
                f"version {current or 'base'} has become current, and a base is loaded only at the "
                "start; run the same command again"
            )


class ComparisonSession(TrialSession):
    """The base and a version in pairs, in an order that the operator is not told."""

    _job: Comparison

    def run(self) -> None:
        job = self._job
        assert job.version and job.episodes
        self._context.emit(signals.Accepted())
        job.run.recover(self._runner.summarise, self._context.emit)
        pairing = Pairing(job.run, job.version, job.config.environment.sim, job.first_pair)
        done = 0
        while done < job.episodes:
            _, summary = self._run_paired_trial(pairing, self._version)
            if summary.is_trial:
                done += 1
            self._runner.go_home()  # first, since a verdict that is changed meanwhile decides
            if is_comparison_over(job.run, pairing, job.until_pairs, job.stops_when_clear):
                return
