"""Trying the robot and the base together before the first action."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import Config, EnvironmentConfig, RewardModelConfig
from smoothrl.control.safety_filter import DiscreteFilter, SafetyFilter
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import MILLISECOND_NS, Timing
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records import changes
from smoothrl.records.actions import ActionSpace
from smoothrl.records.calibration import other_unit
from smoothrl.records.inference import Answer, BaseDescription
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.clients import Call
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight.head_spec import spec_of, takes_candidates
from smoothrl.robot.preflight.sampling import fitting_candidates, recommended_bound, samples_of
from smoothrl.storage.files import read_tensors
from smoothrl.storage.schemas import CLASSIFIER

_CALLS = 4  # the first call may be slow for reasons that do not last
_ANY_BUDGET = 2000  # rows: the largest timing.budget and timing.stride together
_UNBOUNDED = 1e30  # a bound beyond this stands for none


def preflight(
    loop: ControlLoop,
    config: Config,
    declared: Message,
    inputs: HeadInputs,
    warn: Callable[[str], None],
    is_blind: bool = False,
    at_rest: Callable[[Call, HeadSpec], None] | None = None,
) -> tuple[HeadSpec, BaseDescription]:
    """What the head must be like, and what the base says of itself. Commands nothing.

    What a base makes of a blank observation (`is_blind`) says nothing about its ranges. A trial
    before the first reset has `at_rest`, which compares the first answer with the demonstrations.
    """
    space = loop.safety_filter.space
    call, spec = _probe_until_on_time(loop, config, declared, inputs, warn)
    if at_rest:
        at_rest(call, spec)
    if mismatch := in_other_unit(call, declared):
        raise InputError(mismatch)
    is_away = at_rest is not None and may_rest_anywhere(config, declared)
    problem = None if is_blind or is_away else out_of_range(call, space)
    if problem and not config.environment.sim:
        raise InputError(problem)
    if problem:
        warn(problem)
    else:
        loop.on_chunk(call.answer["actions"])
    loop.recheck = partial(_recheck, first=call.about, space=space, is_strict=not problem)
    if call.reply.session:
        loop.inference.checked = call.reply.session
    spec = with_samples(spec, loop, config, call.about)
    _check_tasks(loop, config.environment, spec)
    return spec, call.about


def may_rest_anywhere(config: Config, declared: Message) -> bool:
    """It goes home before its base acts, and its demonstrations have shown its units and order."""
    has_home = config.environment.home != "none"
    return has_home and bool(config.train.demos) and "calibration" in declared


def _probe_until_on_time(
    loop: ControlLoop,
    config: Config,
    declared: Message,
    inputs: HeadInputs,
    warn: Callable[[str], None],
) -> tuple[Call, HeadSpec]:
    """The first call that keeps the budget, or with a warning the last, and the spec from it."""
    timing = config.timing.frames
    latencies_ns = []
    for _ in range(_CALLS):
        call = loop.probing.probe()
        spec = spec_of(call, config, loop.safety_filter, declared, inputs)
        if fault := call.fault(spec):
            raise InputError(fault)
        if timing.budget == 0 or timing.frames_in(call.latency_ns) <= timing.budget:
            return call, spec
        latencies_ns.append(call.latency_ns)
    warn(_too_slow(min(latencies_ns), horizon_of(call.answer, spec), timing))
    return call, spec


def _check_tasks(loop: ControlLoop, config: EnvironmentConfig, spec: HeadSpec) -> None:
    """Try the base on the start of each task. Only a simulation can be reset at no cost."""
    if config.task or not config.sim:
        return
    for task in config.tasks:
        loop.reset(0, task)
        if fault := loop.probing.probe().fault(spec):
            raise InputError(f"in the task {task}, {fault}")


def _recheck(call: Call, first: BaseDescription, space: ActionSpace, is_strict: bool) -> str | None:
    """The start's checks, for a base's first answer after a restart or a reconnection.

    A simulation may have started out of range, with a warning, and is not strict about it then.
    """
    before = first.declared | {"identity": first.identity}
    now = call.about.declared | {"identity": call.about.identity}
    problem = changes.in_declarations(before, now)
    if is_strict and not problem:
        problem = out_of_range(call, space)
    if problem:
        return f"the base is not the one that was checked at the start: {problem}"
    return None


def with_samples(
    spec: HeadSpec, loop: ControlLoop, config: Config, about: BaseDescription
) -> HeadSpec:
    """Settle an `auto` bound, and tell the loop how many candidates to ask for."""
    if not (spec.algorithm and spec.corrects):
        return spec
    measures_bound = config.train.residual_bound == "auto"
    measures_candidates = takes_candidates(spec) and config.model.candidates == "auto"
    samples = samples_of(loop) if measures_bound or measures_candidates else None
    if takes_candidates(spec):
        varies = samples is None or len(samples) > 1
        loop.candidates = fitting_candidates(
            loop, config.model.candidates, config.timing, about, varies
        )
        could_have_more = measures_candidates and not about.declared.get("keeps_state")
        if not varies:
            spec = replace(spec, base=replace(spec.base, is_deterministic=True))
        elif could_have_more and loop.candidates == 1:
            spec = replace(spec, base=replace(spec.base, has_unused_samples=True))
    if measures_bound and samples is not None:
        bound = recommended_bound(samples, spec.space, spec.budget + spec.stride)
        spec = replace(spec, residual_bound=tuple(bound.tolist()), is_bound_measured=True)
    return spec


def horizon_of(answer: Answer, spec: HeadSpec) -> int:
    """An action that is held lasts for any budget."""
    return len(answer["actions"]) if spec.corrects else _ANY_BUDGET


def check_algorithm(name: str, safety_filter: SafetyFilter, learns: bool) -> None:
    algorithm = find_algorithm(name)
    is_discrete = isinstance(safety_filter, DiscreteFilter)
    if algorithm.corrects and is_discrete and learns:
        raise InputError(
            f"train.algorithm {name} corrects the actions of a Box, and the robot's are "
            "Discrete; use ppo or dqn"
        )
    if algorithm.is_discrete and not is_discrete:
        raise InputError(
            f"train.algorithm {name} needs Discrete actions, and the robot's are a Box; use ppo, "
            "or residual with a base"
        )
    is_bounded = np.abs([safety_filter.space.low, safety_filter.space.high]).max() < _UNBOUNDED
    if not (algorithm.corrects or is_discrete or is_bounded):
        raise InputError(
            f"{name}'s actions span the robot's bounds, and it has none; state safety.low and "
            "safety.high"
        )


def check_sensors(loop: ControlLoop, driver: Driver, config: Config, is_judged: bool) -> None:
    """The robot must have what the monitors and the reward model are told to look at."""
    if config.monitors.sensors:
        list(loop.monitors.watched(driver.observe()))
    if is_judged:
        check_camera(driver.pictures(), config.reward_model)


def check_camera(pictures: Message, model: RewardModelConfig) -> None:
    camera = model.camera
    path = Path(model.path or "")
    if not pictures:
        raise InputError(
            "a reward model needs a picture; put a camera in the robot's observation, or have it "
            "render, with environment.kwargs.render_mode=rgb_array"
        )
    if camera not in (None, *pictures):
        raise InputError(f"reward_model.camera is {camera}; choose from {', '.join(pictures)}")
    if path.suffix == ".safetensors" and path.is_file():  # an agent need not have it
        shown = [camera] if camera else list(pictures)
        if missing := set(read_tensors(path, CLASSIFIER)[1]["cameras"]) - set(shown):
            raise InputError(
                f"the classifier looks through '{min(missing)}', and would be shown "
                f"{', '.join(shown)}; train one on this robot's recordings"
            )


def out_of_range(call: Call, space: ActionSpace) -> str | None:
    """Values that miss a range by more than its width are in other units, or of another joint."""
    rows = call.answer["actions"].reshape(-1, len(space.low))
    positions = np.where(space.is_delta, 0, rows)  # a delta is often meant to saturate
    if found := _far_outside(positions, space.low, space.high):
        return (
            f"the base's action {found}, the robot's bounds; check units and order, and convert "
            "with model.actions"
        )
    state = call.about.state
    low = call.about.declared.get("state_low")
    high = call.about.declared.get("state_high")
    if not (low and high and np.shape(state) == (len(low),) == (len(high),)):
        return None
    if found := _far_outside(np.asarray(state)[None], np.array(low), np.array(high)):
        return (
            f"the robot's state {found}, the range that the base knows; check units and order, "
            "and convert with model.inputs, or bring the robot to a pose that the base knows"
        )
    return None


def in_other_unit(call: Call, robot: Message) -> str | None:
    """The ends of a checkpoint's state are readings of the arm that it was trained on."""
    low = call.about.declared.get("state_low")
    high = call.about.declared.get("state_high")
    own = call.observation.get("observation.state")
    if not (low and high) or len(low) != len(high) or own is None:
        return None
    if not np.array_equal(call.about.state, own):  # model.inputs converts it
        return None
    if found := other_unit(np.array([low, high]), robot):
        return f"the base's training data was {found}"
    return None


def _far_outside(rows: Array, low: Array, high: Array) -> str | None:
    width = high.astype(float) - low
    is_far = (width > 0) & ((rows < low - width) | (rows > high + width))
    if not is_far.any():
        return None
    row, i = np.argwhere(is_far)[0]
    return f"{i} is {rows[row, i]:.4g}, far outside {low[i]:.4g} to {high[i]:.4g}"


def workable_timing(latency_ns: int, horizon: int, timing: Timing) -> str:
    frames = timing.frames_in(latency_ns)
    if 2 * frames <= horizon:
        return f"set timing.budget={frames} timing.stride={frames}"
    rows = horizon // 2
    control_hz = int(rows * 1000 * MILLISECOND_NS / latency_ns * 100) / 100
    return (
        f"use a base with {2 * frames} rows, or set timing.control_hz={control_hz:g} "
        f"timing.budget={rows} timing.stride={rows}"
    )


def _too_slow(latency_ns: int, horizon: int, timing: Timing) -> str:
    """A warning about a base that overruns its budget, or an error if its chunks cannot last."""
    frames = timing.frames_in(latency_ns)
    fix = workable_timing(latency_ns, horizon, timing)
    measured = (
        f"inference takes {latency_ns / MILLISECOND_NS:.0f} ms, which is {frames} frames at "
        f"{timing.control_hz:g} Hz"
    )
    if frames + max(frames, timing.stride) > horizon:
        raise InputError(
            f"{measured}, so a chunk of {horizon} rows runs out before the next arrives; {fix}"
        )
    return f"{measured}, and timing.budget is {timing.budget}, so chunks will be late; {fix}"
