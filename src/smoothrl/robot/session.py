"""The robot's role: it trains alone, runs a fleet's assignments, or runs trials."""

import itertools
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial

from smoothrl.algorithms.table import head_type
from smoothrl.control.head import Head
from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.control.regression import TRUSTED_AFTER
from smoothrl.core import seeds, signals
from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.errors import DiskFull, SafetyStop
from smoothrl.core.schedule import Assignment
from smoothrl.core.spec import HeadSpec, HeadVersion
from smoothrl.robot.check import check
from smoothrl.robot.clients import LearnerClient
from smoothrl.robot.driver import Env
from smoothrl.robot.head_selector import EpisodeReview, HeadSelector
from smoothrl.robot.job import Job, RobotContext, Trials
from smoothrl.robot.preview import previewing
from smoothrl.robot.shadow import ShadowDriver
from smoothrl.robot.startup import Startup, make_driver, make_loop
from smoothrl.robot.training_run import TrainingRun
from smoothrl.robot.watchdog import Watchdog, overdue
from smoothrl.storage.registry import Registry
from smoothrl.storage.spool import new_key


def run_robot(job: Job, env: Env, context: RobotContext) -> None:
    """However this ends, the robot's own safe stop is the last thing that it is sent."""
    config, cleanup = job.config, ExitStack()
    driver = make_driver(env, config, job.moves)
    watching: AbstractContextManager[None] = nullcontext()
    if context.env_index is None or config.safety.estop_input:  # which one robot alone may have
        watching = Watchdog(driver, context.commands, context.emit).watching()
    else:
        context.commands.hung = lambda: overdue(driver.busy, config.safety)
    if not context.env_index:
        cleanup.enter_context(previewing(driver, context.commands, context.emit))
    try:
        with watching:
            if job.check and isinstance(driver, ShadowDriver):
                report = check(make_loop(config, driver, context), driver, config)
                context.emit(signals.Checked(report))
                return
            startup, registry = Startup(job, driver, context), Registry(job.heads or job.run.path)
            stated = job.trials.version if job.trials else None
            version = registry.load(registry.current if stated is None else stated)
            session = Session(job, context, startup, registry, startup.run(env, version, cleanup))
            if job.trials:
                session.run_trials(job.trials, version)
            else:
                (session.work_for_fleet if job.robot else session.train)()
    finally:
        with cleanup:
            driver.safe_stop()


class Session:
    def __init__(
        self, job: Job, context: RobotContext, startup: Startup, registry: Registry, spec: HeadSpec
    ) -> None:
        self._job, self._context, self._registry, self._spec = job, context, registry, spec
        self._startup, self._runner, self._commands = startup, startup.runner, context.commands
        self._head_type = head_type(job.config.train.algorithm, spec)

    def train(self) -> None:
        """Follow the schedule from the base's evaluation to the final one."""
        job, context, runner = self._job, self._context, self._runner
        assert context.learner is not None
        parts = (job.config, job.run, self._registry, self._spec, context.emit, runner.summarise)
        run = TrainingRun(*parts)
        learner = LearnerClient(context.learner, context.clock, self._spec, runner.obey)
        learner.connect()
        run.start()
        self._startup.report_choices(self._spec)
        while (schedule := run.schedule).phase != "done":
            if schedule.recordings is None:
                learner.finish(self._commands.config)
                run.finish_learning()
                continue
            assignment = schedule.assignment(schedule.tallies[schedule.recordings].count)
            episode, summary = self._run(assignment, run.selector)
            config = self._commands.config
            rules = (config.monitors, config.release, learner.replay_size)
            runner.halt_for(run.add(assignment.recordings, episode, summary, *rules))
            if assignment.phase == "train":
                learner.send(episode.index + 1, config)

    def work_for_fleet(self) -> None:
        """Until a command ends it. The coordinator judges heads, unless this robot is cut off."""
        job, is_first = self._job, not self._context.env_index
        if is_first:
            job.run.write_spec(self._spec)
            job.run.recover(self._runner.summarise, self._context.emit)
        selector, monitors = self._selector(), EpisodeMonitors()
        self._context.emit(signals.RobotReady(self._spec))
        if is_first:
            self._startup.report_choices(self._spec)
        while True:
            assignment = self._runner.await_assignment()
            episode, summary = self._run(assignment, selector)
            config = self._commands.config
            if assignment.phase != "train" or job.is_scored:
                continue
            if assignment.is_own:
                with suppress(DiskFull):  # which stops the next episode
                    selector.report(episode, summary, config.release, assignment.episodes)
            elif job.config.timing.clock == "wall":
                selector.add(episode, summary)
            self._runner.halt_for(monitors.episode(summary, config.monitors, None))

    def run_trials(self, trials: Trials, version: HeadVersion | None) -> None:
        """Without a stated version, the robot follows the registry, and can roll back."""
        run, selector = self._job.run, None
        self._context.emit(signals.Accepted())
        if self._job.config.timing.clock == "wall":
            run.recover(self._runner.summarise, self._context.emit)
        if trials.version is None:
            selector, earlier = self._selector(), run.trials_of(self._registry.last_good)
            if len(earlier) < TRUSTED_AFTER:  # exploration costs successes, so this errs low
                earlier = [*run.training.summaries(), *earlier]
            selector.recall(earlier)

        def choose(index: int) -> Head:
            if trials.while_current:
                self._check_current(trials.version)
            release = self._commands.config.release
            chosen = selector.choose(index, release) if selector else version
            return self._head_type(self._spec, chosen)

        recordings, done = run.recordings(trials.recordings), 0
        review = EpisodeReview(recordings, selector, self._job.is_scored)
        for index in itertools.count():
            if done == trials.episodes:
                return
            head = partial(choose, index)
            episode, summary = self._runner.run(head, trials.phase, recordings, index, trials.seed)
            done += summary.is_trial or trials.shadow
            if trials.is_deployed:
                config = self._commands.config
                self._runner.halt_for(review.add(episode, summary, config.monitors, config.release))

    def _check_current(self, version: int | None) -> None:
        self._registry.refresh()
        if (current := self._registry.current) != version:
            raise SafetyStop(
                f"version {current or 'base'} has become current, and a base is loaded only at the "
                "start; run the same command again"
            )

    def _run(
        self, assignment: Assignment, selector: HeadSelector
    ) -> tuple[Episode, EpisodeSummary]:
        """In a fleet, the coordinator numbers the recordings and says whose turn a canary is."""
        number, in_fleet = assignment.number, bool(self._job.robot)

        def choose() -> Head:
            config, exploration = self._commands.config, None
            version = selector.choose(0 if in_fleet else number, config.release, assignment.version)
            if assignment.phase == "train":
                noise = config.train.at(assignment.episodes, assignment.frames).noise
                done = assignment.episodes - config.train.warmup_episodes, assignment.frames
                rng = seeds.generator(config.train.seed, "noise", number)
                spec = version.spec if version else self._spec
                exploration = self._head_type.explore(spec, noise, done, rng)
            return self._head_type(self._spec, version, exploration)

        recordings = self._job.run.recordings(assignment.recordings)
        seed = self._commands.config.train.seed
        index, assigned = (new_key(), number) if in_fleet else (number, None)
        return self._runner.run(choose, assignment.phase, recordings, index, seed, assigned)

    def _selector(self) -> HeadSelector:
        return HeadSelector(self._registry, self._spec, self._job.config.train, self._context.emit)
