"""From a config to a control loop that has been tried with its base, before any episode."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from smoothrl import demos
from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import Config
from smoothrl.control.monitors import FrameMonitors
from smoothrl.core import seeds
from smoothrl.core.errors import Halt, InputError, SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records import changes, events
from smoothrl.records.calibration import in_calibration
from smoothrl.records.inference import BaseDescription
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.robot import advice
from smoothrl.robot.cameras import may_see, unseen_cameras
from smoothrl.robot.clients import Call
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.brake import Brake
from smoothrl.robot.driver.driver import Driver, Env
from smoothrl.robot.driver.limits import make_safety_filter
from smoothrl.robot.driver.shadow import ShadowDriver
from smoothrl.robot.episodes import EpisodeRunner
from smoothrl.robot.following import Following
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight.agreement import Agreement
from smoothrl.robot.preflight.head_spec import takes_candidates
from smoothrl.robot.preflight.reward_probe import probe_endpoint
from smoothrl.robot.preflight.sampling import FEWEST_AVERAGED, limit_to_trained, widened
from smoothrl.robot.preflight.trained_on import TrainedOn, recalibrations
from smoothrl.robot.preflight.trial import (
    check_algorithm,
    check_sensors,
    preflight,
)
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.robot.views import Views
from smoothrl.run.job import FleetWork, Job, Training
from smoothrl.storage.robot_notes import JOINED_AS, note_robot, noted_robot
from smoothrl.storage.warm_start import predecessors, spec_started_from


def make_driver(env: Env, config: Config, moves: bool = True) -> Driver:
    has_base = bool(config.model.path)
    steps = config.steps_per_frame
    if moves:
        driver = Driver(env, config.environment, has_base, steps)
    else:
        driver = ShadowDriver(env, config.environment, has_base, steps, config.timing.control_hz)
    if config.environment.is_live:  # whose commands say how long they may take
        vars(env)["period_sec"] = 1 / (config.timing.control_hz * config.steps_per_frame)
    if driver.is_discrete and config.intervention.mode == "residual":
        raise InputError(
            "nothing can be added to a discrete action; set intervention.mode=absolute"
        )
    return driver


def make_loop(config: Config, driver: Driver, context: RobotContext) -> ControlLoop:
    corrects = find_algorithm(config.train.algorithm).corrects
    problem = None if driver.is_discrete else config.unstated_for_hardware(False, corrects)
    if problem:
        raise InputError(f"{problem} (safety.idle_action is only for Discrete actions)")
    safety_filter = make_safety_filter(config.safety, driver)
    if context.clock.is_real_time:
        period_sec = 1 / config.timing.control_hz
        stall_sec = config.safety.watchdog_sec
    else:  # nothing has to wait, and nothing can stall
        period_sec = 0.0
        stall_sec = math.inf
    driver.brake = Brake(safety_filter, period_sec, config.steps_per_frame)
    return ControlLoop(
        driver=driver,
        safety_filter=safety_filter,
        monitors=FrameMonitors(config.monitors, config.timing.control_hz, stall_sec, safety_filter),
        following=Following(config, driver, safety_filter, context.emit),
        context=context,
        timing=config.timing,
        timeouts=config.async_,
        local=config.local,
        intervention=config.intervention,
        all_observations=config.logging.all_observations,
        max_drift=config.safety.max_drift,
    )


class Startup:
    """Finds bad input as early as it can be found, and settles what the config left to `auto`."""

    def __init__(self, job: Job, driver: Driver, context: RobotContext) -> None:
        self._job = job
        self._config = job.config
        self._context = context
        self._driver = driver
        self._is_real_agent = isinstance(job, FleetWork) and not job.config.environment.sim
        self._loop = make_loop(job.config, driver, context)
        self.runner = EpisodeRunner(job, driver, self._loop, context)

    def run(self, env: Env, version: HeadVersion | None, cleanup: ExitStack) -> HeadSpec:
        """What the head must be like. `version` is the one that the robot will start with."""
        job = self._job
        config = self._config
        driver = self._driver
        if driver.is_blind:
            raise InputError(
                "shadow mode must see the robot without moving it; give the environment a "
                "get_observation() method"
            )
        check_algorithm(config.train.algorithm, self._loop.safety_filter, job.learns)
        is_helped = config.intervention.source and job.takes_help
        bound = config.train.stated_bound(driver.size) if is_helped else None
        if bound is not None:
            self._connect_person(bound, cleanup)
        elif not is_helped and self.runner.lets_operator_drive:
            self._connect_for_resets(cleanup)
        goes_home = config.environment.home != "none"  # before the start-up's reset
        needs_trial = config.control.operator or job.demos or goes_home
        if job.moves and needs_trial and not config.environment.sim:
            self._try_at_rest(env, version)
        spec = self.runner.start_up(partial(self._prepare, version))
        if is_helped and not self.runner.teleoperator:  # only a simulation's bound is found late
            self._connect_person(np.array(spec.residual_bound), cleanup)
        return spec

    def report_choices(self, spec: HeadSpec) -> None:
        """What each `auto` has come to."""
        if not takes_candidates(spec):
            return
        chosen: dict[str, object] = {}
        if self._config.train.residual_bound == "auto":
            chosen["train.residual_bound"] = list(spec.residual_bound)
        if self._config.model.candidates == "auto" and (chosen or self._loop.candidates > 1):
            chosen["model.candidates"] = self._loop.candidates
        if chosen:
            text = " and ".join(f"{key} is {value}" for key, value in chosen.items())
            self._context.emit(events.Notice(f"from the base's samples, {text}"))
        if spec.base.has_unused_samples:
            text = (
                "the base samples, but a request takes only one candidate; more need a base with "
                "infer_batch, a larger timing.budget, or on the virtual clock a timing.latency_ms"
            )
            self._context.emit(events.Notice(text))

    def _connect_person(self, bound: Array, cleanup: ExitStack) -> None:
        person = Teleoperation(
            stated=self._config.intervention,
            timing=self._config.timing,
            driver=self._driver,
            space=self._loop.safety_filter.space,
            keys=self._context.commands.keys,
            bound=bound,
            emit=self._context.emit,
        )
        cleanup.callback(person.close)
        self.runner.connect(person)
        if person.help:
            self._context.emit(events.Notice(person.help))

    def _connect_for_resets(self, cleanup: ExitStack) -> None:
        """Trials take no help, so they can do without the device."""
        bound = self._config.train.stated_bound(self._driver.size)
        if bound is None:
            return
        try:
            self._connect_person(bound, cleanup)
        except SmoothRLError as error:
            self._warn(f"nobody can drive the robot between these trials: {error}")

    def _try_at_rest(self, env: Env, version: HeadVersion | None) -> None:
        """Load the base and find bad input before the robot or the operator does anything."""
        driver = make_driver(env, self._config, moves=False)
        assert isinstance(driver, ShadowDriver)
        driver.watched = self._driver
        loop = make_loop(self._config, driver, self._context)
        while True:
            try:
                loop.reset(0)
                inputs = self._inputs(loop, version)
                spec, about = preflight(
                    loop,
                    self._config,
                    driver.declared,
                    inputs,
                    _say_nothing,
                    driver.is_blind,
                    self._hold_to_demos,
                )
                self._hold_to_trained(spec, about, version, _say_nothing)
                return
            except Halt:
                self.runner.obey()

    def _hold_to_demos(self, probe: Call, spec: HeadSpec) -> None:
        if not (self._job.demos and spec.algorithm):
            return
        shown = demos.read_for(spec, self._job.demos)
        if difference := Agreement(self._config, shown, probe, spec).difference():
            if not self._job.accepts_changes:
                raise InputError(difference)
            self._warn(f"{difference}; that difference was accepted")

    def _prepare(self, version: HeadVersion | None) -> HeadSpec:
        """Reset the robot, try the base on what it then sees, and settle the spec."""
        config = self._config
        self._loop.reset(seeds.start_seed(config.train.seed, 0, training=True))
        self._check_sensors()
        inputs = self._inputs(self._loop, version)
        spec, about = preflight(self._loop, config, self._driver.declared, inputs, self._warn)
        self._advise(inputs)
        if about.declared.get("corrected") and (version or self._job.learns):
            raise InputError(
                f"{config.model.path} applies a head already, and its chunks must not be corrected "
                "twice; serve the base itself, or use 'smoothrl run --config FILE'"
            )
        spec = self._settled(spec, about, version)
        if version:
            _check_fits(version, spec)
        self._hold_to_trained(spec, about, version, self._warn)
        if self._is_real_agent:
            note_robot(self._job.run.path / JOINED_AS, spec)
        self._hold_to_views(inputs)
        if isinstance(self._job, Training) and not len(self._job.run.training):
            self._hold_to_earlier_views(inputs)
        self._warn_of_spec(spec)
        if self._job.moves and not config.environment.sim:
            self._warn_of_hardware()
        return spec

    def _check_sensors(self) -> None:
        is_judged = bool(self._config.reward_model.path) and self._job.moves
        check_sensors(self._loop, self._driver, self._config, is_judged)
        if (
            is_judged and "reward" in self._job.roles
        ):  # an agent need not reach it, nor have its key
            is_wall = self._context.clock.is_real_time
            probe_endpoint(self._driver.pictures(), self._config.reward_model, is_wall)

    def _settled(
        self, spec: HeadSpec, about: BaseDescription, version: HeadVersion | None
    ) -> HeadSpec:
        """A run keeps the seams, the bound and the candidates that it began with."""
        model = self._config.model
        stored = self._job.run.spec()
        if stored and model.seam_frames is None and not about.declared.get("corrected"):
            spec = replace(spec, seam_frames=stored.seam_frames, blends_base=stored.blends_base)
        elif spec.blends_base and (source := spec_started_from(self._config.train.start_from)):
            # The default depends on `train.demos`, and the copied episodes have the source's.
            spec = replace(spec, seam_frames=source.seam_frames)
        trained = version.spec if version else stored
        if self._job.learns and not trained:
            spec = self._with_room_to_imitate(spec)
        spec = spec.with_bound_of(trained)
        if takes_candidates(spec):
            candidates = limit_to_trained(self._loop, model.candidates, trained, self._warn)
            may_be_averaged = candidates >= FEWEST_AVERAGED and not spec.base.takes_noise
            if trained:
                may_be_averaged = trained.base.may_be_averaged
            base = replace(spec.base, candidates=candidates, may_be_averaged=may_be_averaged)
            spec = replace(spec, base=base)
        return spec

    def _with_room_to_imitate(self, spec: HeadSpec) -> HeadSpec:
        """A measured bound is widened. An agent need not have its learner's demonstrations."""
        paths = self._config.train.demos
        is_wanted = spec.has_room_to_imitate and spec.is_bound_measured
        if not (is_wanted and demos.are_here(paths)):
            return spec
        shown = [demo.actions for demo in demos.read(paths, demos.robot_of(spec), images=False)]
        bound = widened(np.array(spec.residual_bound), shown, spec.space, spec.stride)
        return replace(spec, residual_bound=tuple(bound.tolist()))

    def _inputs(self, loop: ControlLoop, version: HeadVersion | None) -> HeadInputs:
        trained = self._job.trained_spec(version)
        ignore = self._config.train.ignore
        if trained and not ignore and isinstance(self._job, FleetWork):
            ignore = list(trained.reads.ignore)  # its config need not repeat its learner's
        if self._job.learns and not trained:  # its first episodes decide what it can learn from
            trained = spec_started_from(self._config.train.start_from)
            if trained and trained.visual_size and not may_see(self._config):
                raise InputError(
                    "train.start_from names a run whose head sees its cameras, and this head "
                    "would not; leave model.encoder and train.algorithm at their defaults"
                )
        return loop.probing.choose_inputs(ignore, trained, may_see(self._config))

    def _hold_to_trained(
        self,
        spec: HeadSpec,
        about: BaseDescription,
        version: HeadVersion | None,
        warn: Callable[[str], None],
    ) -> None:
        trained = self._job.trained_spec(version)
        if trained is None:
            self._hold_to_tuned(spec, about, warn)
            if isinstance(self._job, Training):
                for recalibration in recalibrations(self._config, spec.robot.declared):
                    self._refuse_unless_accepted(recalibration, warn)
            return
        base = self._job.trained_base(trained)
        change = changes.in_robot(trained.robot, spec.robot) or changes.in_base(
            base, spec.base.identity
        )
        change = change or self._in_calibration(trained, spec)
        if not change:
            return
        who = f"head version {version.version}" if version and not self._job.learns else "this run"
        self._refuse_unless_accepted(f"{who} was trained with {change}", warn)

    def _in_calibration(self, trained: HeadSpec, spec: HeadSpec) -> str | None:
        """Each arm of a fleet has a calibration of its own, and is held to that."""
        earlier: HeadSpec | None = trained
        if isinstance(self._job, FleetWork):
            earlier = noted_robot(self._job.run.path / JOINED_AS)
        return in_calibration(earlier.robot.declared, spec.robot.declared) if earlier else None

    def _hold_to_tuned(
        self, spec: HeadSpec, about: BaseDescription, warn: Callable[[str], None]
    ) -> None:
        trained = TrainedOn.of(self._config.model, about)
        if trained is None:
            return
        change = trained.change(spec) or self._in_calibration(trained.spec, spec)
        if change:
            self._refuse_unless_accepted(f"{trained.opening} {change}", warn)

    def _hold_to_views(self, inputs: HeadInputs) -> None:
        """After the reset, since the run's own pictures are of episodes' starts."""
        job = self._job
        if isinstance(job, FleetWork) and not self._is_real_agent:  # they may share a folder
            return
        views = Views(job.run.views_file, self._driver.declared)
        if change := views.change(self._driver.peek(), inputs):
            if not job.accepts_changes:
                raise InputError(
                    f"this run was trained with {change}; put the cameras back as they were, or "
                    "if the change is meant, add --accept-changes"
                )
            self._warn(f"this run was trained with {change}, and that change was accepted")
            views.forget()
        if job.learns:
            self._loop.on_start = partial(views.add, inputs=inputs)

    def _hold_to_earlier_views(self, inputs: HeadInputs) -> None:
        """What a new run takes over fits only the views that it was made with."""
        for earlier in predecessors(self._config):
            views = Views(earlier.views_file, self._driver.declared)
            if change := views.change(self._driver.peek(), inputs):
                told = f"{earlier.path} was trained with {change}"
                self._refuse_unless_accepted(told, self._warn)

    def _refuse_unless_accepted(self, change: str, warn: Callable[[str], None]) -> None:
        if not self._job.accepts_changes:
            raise InputError(f"{change}; {changes.FIX}")
        warn(f"{change}, and that change was accepted")

    def _advise(self, inputs: HeadInputs) -> None:
        say = self.runner.advice.say
        driver = self._driver
        space = self._loop.safety_filter.space
        say("clipping", advice.clipped_pose(inputs.state_parts(driver.seen), space, driver))
        if self._job.learns:
            texts = advice.about_observation(driver.seen, inputs)
            for text in (*texts, *unseen_cameras(inputs, driver.seen)):
                say(text, text)
            say("clock", advice.about_clocks(inputs.clocks(driver.seen)))

    def _warn_of_spec(self, spec: HeadSpec) -> None:
        config = self._config
        if config.environment.is_ours and config.environment.home != "none":
            self._warn("environment.home is not used, since a simulation's own reset places it")
        if self._job.learns and not (spec.state_size or spec.reads_base or spec.visual_size):
            self._warn("the head sees only actions: there is no state, and no features")
        is_held = config.timing.frames.execution.stop > 1 and config.safety.idle_action is None
        if is_held and self._driver.legal is not None:
            self._warn(
                "an action runs after the mask that it was chosen under, and one that is illegal "
                "by then stops the robot; set safety.idle_action, or timing.budget=0"
            )
        for i in spec.space.named_speeds:
            self._warn(
                f"the action '{self._driver.declared['action_names'][i]}' is named as a speed, so "
                "it is held at 0; state it as a velocity in environment.action_mode"
            )

    def _warn_of_hardware(self) -> None:
        driver = self._driver
        space = self._loop.safety_filter.space
        if not driver.can_stop:
            brakes = "brakes its velocities and " if space.drives.any() else ""
            self._warn(
                f"the robot has no safe_stop(), so stopping it only {brakes}ends the commands"
            )

    def _warn(self, text: str) -> None:
        self._context.emit(events.Warning(text))


def _check_fits(version: HeadVersion, spec: HeadSpec) -> None:
    if difference := version.spec.difference(spec):
        raise InputError(
            f"head version {version.version} was trained with {difference}; "
            "keep the settings that it was trained with"
        )


def _say_nothing(text: str) -> None:
    """The trial at rest is repeated after the first reset, which gives the warnings."""
