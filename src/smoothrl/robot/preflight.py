"""Trying the robot and the base together before the first action."""

from collections.abc import Callable

from smoothrl.core.config import Config
from smoothrl.core.errors import InputError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.timing import MILLISECOND_NS, Timing
from smoothrl.robot.driver import state_of
from smoothrl.robot.loop import ControlLoop, fault_in

_CALLS = 4  # the first call may be slow for reasons that do not last


def preflight(
    loop: ControlLoop, config: Config, bound: list[float], warn: Callable[[str], None]
) -> HeadSpec:
    """Find the sizes that the head needs, from a robot that has been reset. Commands nothing."""
    timing = config.timing.frames
    latencies_ns = []
    for _ in range(_CALLS):
        call = loop.probe()
        assert call.reply is not None
        actions, features = call.reply["actions"], call.reply["features"]
        state = state_of(call.observation)
        spec = HeadSpec(
            state_size=len(state),
            feature_size=len(features),
            control_hz=timing.control_hz,
            budget=timing.budget,
            stride=timing.stride,
            residual=config.train.residual,
            residual_bound=tuple(bound),
            accepts_committed=call.reply["accepts_committed"],
        )
        if fault := fault_in(actions, features, state, spec):
            raise InputError(fault)
        latencies_ns.append(call.answered_ns - call.asked_ns)
        if timing.budget == 0 or timing.frames_in(latencies_ns[-1]) <= timing.budget:
            return spec
    warn(_too_slow(min(latencies_ns), len(actions), timing))
    return spec


def _too_slow(latency_ns: int, horizon: int, timing: Timing) -> str:
    """A warning about a base that overruns its budget, or an error if its chunks cannot last."""
    frames = timing.frames_in(latency_ns)
    measured = (
        f"inference takes {latency_ns / MILLISECOND_NS:.0f} ms, which is {frames} frames at "
        f"{timing.control_hz:g} Hz"
    )
    if 2 * frames <= horizon:
        fix = f"set timing.budget={frames} timing.stride={frames}"
    else:
        rows = horizon // 2
        control_hz = int(rows * 1000 * MILLISECOND_NS / latency_ns * 100) / 100
        fix = (
            f"use a base with {2 * frames} rows, or set timing.control_hz={control_hz:g} "
            f"timing.budget={rows} timing.stride={rows}"
        )
    if frames + max(frames, timing.stride) > horizon:
        raise InputError(
            f"{measured}, so a chunk of {horizon} rows runs out before the next arrives; {fix}"
        )
    return f"{measured}, and timing.budget is {timing.budget}, so chunks will be late; {fix}"
