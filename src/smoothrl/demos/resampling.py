"""An episode that was recorded faster than the robot runs, at the robot's rate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.demos.dataset import Dataset, refusal
from smoothrl.demos.rates import are_alike
from smoothrl.demos.records import Decoder, Demonstration, Robot
from smoothrl.perception.images import Pixels

_OVERSHOOT = 0.1  # of the range, which the robot may clip from a sum of deltas

_Times = NDArray[np.floating[Any]]  # in the file's frames


def frames_per_step(dataset: Dataset, robot: Robot) -> float:
    """How many of the file's frames one of the robot's takes."""
    rate = dataset.rate
    wanted = robot.control_hz
    if rate is None:
        if dataset.usual_rate and not are_alike(dataset.usual_rate, wanted):
            dataset.doubt(
                f"it states no rate, and is taken at the robot's {wanted:g} Hz; if it was recorded "
                f"at the {dataset.usual_rate:g} Hz that is usual for its layout, set "
                f"timing.control_hz={dataset.usual_rate:g}"
            )
        return 1
    if dataset.is_export and rate == max(1, round(wanted)):
        return 1
    ratio = rate / wanted
    if are_alike(ratio, round(ratio)):
        return round(ratio)
    if ratio < 1:
        raise refusal(
            dataset.path,
            f"it was recorded at {rate:g} Hz and the robot runs at {wanted:g} Hz, so nothing says "
            f"what was seen or done between its frames; set timing.control_hz={rate:g}",
        )
    return ratio


def resampled(shown: Demonstration, ratio: float, robot: Robot) -> Demonstration:
    """Each frame has the nearest pictures, and an action that goes as far as those it replaces."""
    length = len(shown.actions)
    starts: _Times = np.arange(math.floor((length - 1) / ratio + 1e-9) + 1, dtype=float) * ratio
    nearest = np.floor(starts + 0.5).astype(int).clip(max=length - 1)
    return replace(
        shown,
        states=_interpolated(shown.states, starts),
        actions=_actions(shown, starts, ratio, robot),
        held=_held(shown.held, nearest),
        _cameras={key: _at(nearest, decode) for key, decode in shown._cameras.items()},
    )


def _actions(shown: Demonstration, starts: _Times, ratio: float, robot: Robot) -> Array:
    """The target at the step's end, the sum of its deltas, or the mean of its velocities."""
    space = robot.space
    aligned = space.aligned(shown.actions)
    targets = _interpolated(aligned, starts + ratio - 1)
    if not space.is_linear:
        targets = space.canonical(targets)

    path = np.vstack([np.zeros_like(aligned[:1]), aligned.cumsum(axis=0, dtype=float)])
    times = np.append(starts, starts[-1] + ratio)
    reached = np.column_stack([np.interp(times, np.arange(len(path)), each) for each in path.T])
    sums = np.diff(reached, axis=0)
    is_summed = space.is_delta & ~space.drives
    _check_sums(shown, sums[:, is_summed], ratio, robot, is_summed)
    motions = np.where(is_summed, sums, sums / ratio)
    return np.where(is_summed | space.drives, motions, targets).astype(np.float32)


def _check_sums(
    shown: Demonstration, sums: Array, ratio: float, robot: Robot, dims: NDArray[np.bool_]
) -> None:
    low = np.array(robot.low, float)[dims]
    high = np.array(robot.high, float)[dims]
    margin = _OVERSHOOT * (high - low)
    if ((sums < low - margin) | (sums > high + margin)).any():
        rate = ratio * robot.control_hz
        raise refusal(
            shown.source,
            f"it was recorded at {rate:g} Hz, and at {robot.control_hz:g} Hz its deltas add up to "
            f"more than the robot takes in one frame; set timing.control_hz={rate:g}",
        )


def _interpolated(rows: Array, times: _Times) -> Array:
    """A jump, as of a flag or an angle that wraps, has no values between its two sides."""
    times = times.clip(max=len(rows) - 1)
    before = np.floor(times + 1e-9).astype(int)
    share = (times - before)[:, None]
    step = rows[np.minimum(before + 1, len(rows) - 1)] - rows[before]
    is_jump = np.abs(step) > np.ptp(rows, axis=0) / 2
    return np.asarray(rows[before] + np.where(is_jump, share >= 0.5, share) * step, np.float32)


def _held(held: NDArray[np.bool_], frames: NDArray[np.int_]) -> NDArray[np.bool_]:
    """Where nothing new has been observed since the frame before."""
    observed = np.cumsum(~held)[frames]
    return np.asarray(np.diff(observed, prepend=-1) == 0)


def _at(stored: NDArray[np.int_], decode: Decoder) -> Decoder:
    def decoded(frames: Sequence[int]) -> Iterator[Pixels]:
        return decode(stored[list(frames)].tolist())

    return decoded
