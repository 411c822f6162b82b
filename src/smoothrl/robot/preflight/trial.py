"""Trying the robot and the base together before the first action."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.algorithms.table import find_algorithm, head_type, unread_keys
from smoothrl.config.schema import Config, EnvironmentConfig, RewardModelConfig
from smoothrl.control.answers import fault_in
from smoothrl.control.safety_filter import DiscreteFilter, SafetyFilter
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import MILLISECOND_NS, Timing
from smoothrl.perception.encoder import VISUAL_SIZE
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import shapes_of, views_of
from smoothrl.records import changes
from smoothrl.records.actions import ActionSpace
from smoothrl.records.declarations import ages_read
from smoothrl.records.spec import BaseTraits, HeadSpec, RobotTraits
from smoothrl.robot.clients import Call
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight.sampling import fitting_candidates, recommended_bound, samples_of
from smoothrl.storage.files import read_tensors
from smoothrl.storage.schemas import CLASSIFIER

_CALLS = 4  # the first call may be slow for reasons that do not last
_SEAM_STRIDES = 3
_ANY_BUDGET = 2000


def preflight(
    loop: ControlLoop,
    config: Config,
    declared: Message,
    inputs: HeadInputs,
    warn: Callable[[str], None],
    is_blind: bool = False,
) -> tuple[HeadSpec, Message]:
    """What the head must be like, and what the base says of itself. Commands nothing.

    What a base makes of a blank observation (`is_blind`) says nothing about its ranges.
    """
    timing, safety_filter = config.timing.frames, loop.safety_filter
    latencies_ns = []
    for _ in range(_CALLS):
        call = loop.probe()
        spec = spec_of(call, config, safety_filter, declared, inputs)
        if fault := fault_in(call.answer, call.observation, spec):
            raise InputError(fault)
        latencies_ns.append(call.answered_ns - call.asked_ns)
        if timing.budget == 0 or timing.frames_in(latencies_ns[-1]) <= timing.budget:
            break
    else:
        warn(_too_slow(min(latencies_ns), horizon_of(call.answer, spec), timing))
    if problem := not is_blind and out_of_range(call.answer, safety_filter.space):
        if not config.environment.sim:
            raise InputError(problem)
        warn(problem)
    loop.recheck = rechecker(call.answer["about"], safety_filter.space, is_strict=not problem)
    loop.inference.about["checked"] = call.answer.get(
        "session", loop.inference.about.get("checked")
    )
    if not problem:
        loop.on_chunk(call.answer["actions"])
    spec = with_samples(spec, loop, config, call.answer["about"])
    check_tasks(loop, config.environment, spec)
    return spec, call.answer["about"]


def check_tasks(loop: ControlLoop, config: EnvironmentConfig, spec: HeadSpec) -> None:
    """Try the base on the start of each task. Only a simulation can be reset at no cost."""
    for task in config.tasks if config.sim and not config.task else ():
        loop.reset(0, task)
        call = loop.probe()
        if fault := fault_in(call.answer, call.observation, spec):
            raise InputError(f"in the task {task}, {fault}")


def rechecker(
    first: Message, space: ActionSpace, is_strict: bool
) -> Callable[[Message], str | None]:
    """The start's checks, for a base's first answer after a restart or a reconnection.

    A simulation may have started out of range, with a warning, and is not strict about it then.
    """

    def recheck(answer: Message) -> str | None:
        problem = changes.in_declarations(first, answer["about"])
        problem = problem or (out_of_range(answer, space) if is_strict else None)
        return problem and f"the base is not the one that was checked at the start: {problem}"

    return recheck


def with_samples(spec: HeadSpec, loop: ControlLoop, config: Config, about: Message) -> HeadSpec:
    """Settle an `auto` bound, and tell the loop how many candidates to ask for."""
    is_auto, chooses = config.train.residual_bound == "auto", takes_candidates(spec)
    if not (spec.algorithm and spec.corrects):
        return spec
    samples = None
    if is_auto or (chooses and config.model.candidates == "auto"):
        samples = samples_of(loop)
    if chooses:
        varies = samples is None or len(samples) > 1
        if not varies:
            spec = replace(spec, base=replace(spec.base, is_deterministic=True))
        stated = config.model.candidates
        loop.candidates = fitting_candidates(loop, stated, config.timing, about, varies)
        is_left_to_us = config.model.candidates == "auto" and not about.get("keeps_state")
        if is_left_to_us and varies and loop.candidates == 1:
            spec = replace(spec, base=replace(spec.base, has_unused_samples=True))
    if samples is None or not is_auto:
        return spec
    bound = recommended_bound(samples, spec.space, spec.budget + spec.stride)
    return replace(spec, residual_bound=tuple(bound.tolist()), is_bound_measured=True)


def horizon_of(answer: Message, spec: HeadSpec) -> int:
    """An action that is held lasts for any budget."""
    return len(answer["actions"]) if spec.corrects else _ANY_BUDGET


def takes_candidates(spec: HeadSpec) -> bool:
    """For a spec that was made here, from the config."""
    return head_type(spec.algorithm, spec).takes_candidates


def check_algorithm(name: str, safety_filter: SafetyFilter, learns: bool) -> None:
    algorithm, is_discrete = find_algorithm(name), isinstance(safety_filter, DiscreteFilter)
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
    is_bounded = np.abs([safety_filter.space.low, safety_filter.space.high]).max() < 1e30
    if not (algorithm.corrects or is_discrete or is_bounded):
        raise InputError(
            f"{name}'s actions span the robot's bounds, and it has none; state safety.low and "
            "safety.high"
        )


def check_camera(pictures: Message, model: RewardModelConfig) -> None:
    camera, path = model.camera, Path(model.path or "")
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


def spec_of(
    probe: Call, config: Config, safety_filter: SafetyFilter, declared: Message, inputs: HeadInputs
) -> HeadSpec:
    answer, timing = probe.answer, config.timing.frames
    if "error" in answer:
        raise InputError(answer["error"])
    about, seam_frames = answer["about"], config.model.seam_frames
    if seam_frames is None:
        is_rough = about["is_foreign"] and timing.budget > 0 and not about.get("corrected")
        is_rough = is_rough and not isinstance(safety_filter, DiscreteFilter)
        seam_frames = _SEAM_STRIDES * timing.stride * is_rough
    if (bound := config.train.stated_bound(size := len(safety_filter.space.low))) is None:
        bound = np.ones(size)  # until the base's samples have been seen
    sizes = {key: len(part) for key, part in inputs.state_parts(probe.observation).items()}
    has_pictures = bool(views_of(probe.observation))
    robot = RobotTraits(safety_filter.space, declared, inputs, sizes, has_pictures)
    base = BaseTraits(about["identity"], ages_read(about), bool(about.get("noise_shape")))
    spec = HeadSpec(
        state_size=sum(sizes.values()) + len(inputs.tasks),
        feature_size=len(answer["features"]),
        control_hz=timing.control_hz,
        budget=timing.budget,
        stride=timing.stride,
        residual=config.train.residual,
        residual_bound=tuple(bound.tolist()),
        accepts_committed=bool(about.get("accepts_committed")),
        seam_frames=seam_frames,
        embedding_shape=answer["embeddings"].shape,
        token_size=config.train.token_size * bool(answer["embeddings"].size),
        robot=robot,
        base=base,
    )
    algorithm = find_algorithm(config.train.algorithm)
    if about.get("corrected") or (algorithm.corrects and isinstance(safety_filter, DiscreteFilter)):
        return spec  # only the base can run
    spec = replace(spec, algorithm=config.train.algorithm)
    if inputs.reduced:
        spec = replace(spec, visual_size=VISUAL_SIZE)
    if "train.residual" in unread_keys(algorithm):
        spec = replace(spec, residual="ramp")
    if (size := spec.state_size + spec.feature_size) > (most := algorithm.max_inputs or size):
        raise InputError(
            f"the state and the base's features have {size:,} numbers, and {spec.algorithm} takes "
            f"{most:,}; return large features as 'embeddings', or leave keys out with train.ignore"
        )
    if config.train.demos and algorithm.sees and robot.has_pictures:
        spec = replace(spec, has_room_to_imitate=True)
    if algorithm.uses_demos:  # what they are compared with
        largest = float(np.abs(replace(inputs, tasks={}).state(probe.observation)).max(initial=0))
        flat = {k: v.ravel() for k, v in probe.observation.items() if k in inputs.stacked}
        shapes = shapes_of(probe.observation | flat, inputs.ignores)
        spec = replace(spec, robot=replace(robot, observation_shapes=shapes, largest_state=largest))
    if algorithm.corrects:
        return spec
    choices = safety_filter.choices if isinstance(safety_filter, DiscreteFilter) else range(0)
    if range(about.get("choices", 0)) not in (range(0), choices):
        raise InputError(
            f"the base names {about['choices']} actions, so the robot's must be "
            f"Discrete({about['choices']}); correct model.kwargs.actions, or use subgoals"
        )
    spec = replace(spec, residual_bound=(1.0,) * len(bound), seam_frames=0, accepts_committed=False)
    direct = replace(spec, corrects=False, choices=len(choices), first_choice=choices.start)
    direct = replace(direct, is_advised=bool(answer["actions"].size))
    advice = direct.action_size * direct.is_advised
    direct = replace(direct, feature_size=spec.feature_size + advice)
    if not direct.state_size + direct.feature_size + direct.token_size:
        raise InputError(
            "the head would see nothing: the observation has no numbers, and there are no "
            "features; name a model.path, or for images a model.encoder"
        )
    return direct


def out_of_range(answer: Message, space: ActionSpace) -> str | None:
    """Values that miss a range by more than its width are in other units, or of another joint."""
    about = answer["about"]
    # A delta is often meant to saturate, so only positions are judged.
    rows = answer["actions"].reshape(-1, len(space.low))
    positions = np.where(space.is_delta, 0, rows)
    if found := _far_outside(positions, space.low, space.high):
        return (
            f"the base's action {found}, the robot's bounds; check units and order, and convert "
            "with model.actions"
        )
    state, low, high = (about.get(key) for key in ("state", "state_low", "state_high"))
    comparable = low and high and np.shape(state) == (len(low),) == (len(high),)
    if comparable and (found := _far_outside(np.asarray(state)[None], *np.array([low, high]))):
        return (
            f"the robot's state {found}, the range that the base knows; check units and order, "
            "and convert with model.inputs"
        )
    return None


def _far_outside(rows: Array, low: Array, high: Array) -> str | None:
    width = high.astype(float) - low
    for row, i in np.argwhere((width > 0) & ((rows < low - width) | (rows > high + width))):
        return f"{i} is {rows[row, i]:.4g}, far outside {low[i]:.4g} to {high[i]:.4g}"
    return None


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
    frames, fix = timing.frames_in(latency_ns), workable_timing(latency_ns, horizon, timing)
    measured = (
        f"inference takes {latency_ns / MILLISECOND_NS:.0f} ms, which is {frames} frames at "
        f"{timing.control_hz:g} Hz"
    )
    if frames + max(frames, timing.stride) > horizon:
        raise InputError(
            f"{measured}, so a chunk of {horizon} rows runs out before the next arrives; {fix}"
        )
    return f"{measured}, and timing.budget is {timing.budget}, so chunks will be late; {fix}"
