"""What the base's samples say: how many fit the budget, and how large a correction should be."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from smoothrl.config.schema import TimingConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.core.timing import MILLISECOND_NS
from smoothrl.records.actions import TURN, ActionSpace
from smoothrl.records.inference import BaseDescription
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.loop import ControlLoop

MARGIN = 1.3  # the base is measured on an idle machine, and will share it with the learner
FEWEST_AVERAGED = 4  # candidates, since fewer may each go a way of their own

_MOST = 8  # candidates that `auto` takes
_TRIES = 3  # a call may be slow for reasons that do not last
_HOPELESS = 4  # budgets: a call that took so long is not tried again
_UNBOUNDED = 1e4  # a range that is wider says nothing of how far the robot moves
_BOUND_WITHOUT_RANGE = 0.05  # the least, in the action's units
_SPREADS = 2.0  # standard deviations of the base's samples, which the head can then span
_LEAST_DELTA = 0.25  # of the range
_MOST_DELTA = 0.5  # of the range
_LEAST_POSITION = 0.01  # of the range, which for a position is the whole workspace
_MOST_POSITION = 0.03  # of the range
_BINARY = 0.75  # of the range: a strong correction flips a gripper, and the usual noise does not
_MOST_MOVES = 0.99  # the quantile that it covers: a gripper switches only twice or so an episode
_WIDEST = 0.5  # of the range, with demonstrations


def samples_of(loop: ControlLoop) -> Array:
    """(N, H, A) for the present observation. N is 1 for a base that does not sample."""
    pair = _sample(loop, 2)
    if np.allclose(pair[0], pair[-1], rtol=1e-4, atol=1e-6):
        return pair[:1]
    return _sample(loop, _MOST)


def recommended_bound(samples: Array, space: ActionSpace, rows: int) -> Array:
    """(A,): twice the spread of the samples' first rows, kept within shares of the range."""
    samples = space.clip(space.aligned(samples))
    is_delta = space.is_delta
    width = np.where(space.wraps, TURN, space.high.astype(float) - space.low)
    for dims in space.rotations:
        width[dims] = min(2, width[dims].max())
    is_bounded = width < _UNBOUNDED
    width = np.where(is_bounded, width, 1.0)
    judged = is_delta & is_bounded & (width > 0)
    if judged.any():
        # A range of deltas may be far wider than anything that the base does.
        used = np.median(2 * np.abs(samples).max(axis=(0, 1))[judged] / width[judged])
        width = np.where(judged, width * np.clip(3 * used, 0.1, 1), width)
    least = np.where(is_delta, _LEAST_DELTA, _LEAST_POSITION) * width
    most = np.where(is_delta, _MOST_DELTA, _MOST_POSITION) * width
    spread = _SPREADS * np.sqrt(samples[:, :rows].var(axis=0).mean(axis=0))
    bound = np.where(is_bounded, spread.clip(least, most), spread.clip(min=_BOUND_WITHOUT_RANGE))
    bound = np.where(space.is_binary, _BINARY * width, bound)
    return _rounded(bound)


def widened(bound: Array, shown: Sequence[Array], space: ActionSpace, stride: int) -> Array:
    """(A,): with room for the clone, given each demonstration's actions (T, A).

    A delayed base may act a stride early or late. To make up for that, the head must be able to
    move a command as far as the demonstrations do in a stride.
    """
    moves = [np.abs(actions[stride:] - actions[:-stride]) for actions in map(space.aligned, shown)]
    if not sum(map(len, moves)):
        return bound
    reach = np.quantile(np.concatenate(moves), _MOST_MOVES, axis=0)
    reach = np.minimum(reach, _WIDEST * (space.high.astype(float) - space.low))
    return _rounded(np.where(space.is_plain, np.maximum(bound, reach), bound))


def _rounded(bound: Array) -> Array:
    return np.array([float(f"{value:.2g}") for value in bound])


def fitting_candidates(
    loop: ControlLoop,
    stated: int | Literal["auto"],
    timing: TimingConfig,
    about: BaseDescription,
    varies: bool,
) -> int:
    """`model.candidates`, worked out if it is `auto`, and refused if it cannot fit the budget.

    `about` is what the base says of itself, and `varies` whether it samples at all. On the virtual
    clock `auto` goes by the simulated latency alone, so that no machine decides the result.
    """
    if about.declared.get("keeps_state"):
        if stated not in ("auto", 1):
            raise InputError(
                f"model.candidates is {stated}, but the base keeps state between calls, and each "
                "candidate would advance it; set model.candidates=1, or if that is wrong, declare "
                "keeps_state: false in its metadata"
            )
        return 1
    if stated == "auto":
        return _most_that_fit(loop, _MOST, timing, about, is_auto=True)[0] if varies else 1
    if stated == 1 or not timing.budget:  # without one, the robot waits for every chunk
        return stated
    count, needed_ns = _most_that_fit(loop, stated, timing, about, is_auto=False)
    if count < stated:
        allowed_ns = timing.frames.duration_ns(timing.budget)
        raise InputError(
            f"model.candidates is {stated}, and so many take {needed_ns / MILLISECOND_NS:.0f} ms, "
            f"of a budget of {allowed_ns / MILLISECOND_NS:.0f} ms; set model.candidates={count}, "
            "or auto"
        )
    return count


def _most_that_fit(
    loop: ControlLoop, wanted: int, timing: TimingConfig, about: BaseDescription, is_auto: bool
) -> tuple[int, float]:
    """How many of these fit the budget, and the nanoseconds that all of them take."""
    allowed_ns = timing.frames.duration_ns(max(timing.budget, 1))
    margin = MARGIN if is_auto else 1.0
    simulated_ns = 0
    if timing.clock == "wall":
        is_timed = True
    elif is_auto:
        is_timed = False
        simulated_ns = allowed_ns
    else:  # where even one call is too slow, the simulation stands for a faster machine
        is_timed = _measured_ns(loop, 1, margin, allowed_ns) <= allowed_ns
    if latency := timing.latency_ms:
        simulated_ns = round((latency.mean or latency.high or 0) * MILLISECOND_NS)

    def cost_ns(count: int) -> float:
        calls = 1 if about.can_batch else count
        measured_ns = _measured_ns(loop, count, margin, allowed_ns) if is_timed else 0
        return max(calls * simulated_ns, measured_ns)

    needed_ns = cost_ns(wanted)
    count = wanted
    took_ns = needed_ns
    while took_ns > allowed_ns:
        count = min(count - 1, int(count * allowed_ns / took_ns))
        if count <= 1:
            return 1, needed_ns
        took_ns = cost_ns(count)
    return count, needed_ns


def _measured_ns(loop: ControlLoop, candidates: int, margin: float, allowed_ns: int) -> float:
    """The quickest of a few calls, with a margin."""
    quickest_ns = math.inf
    for _ in range(_TRIES):
        quickest_ns = min(
            quickest_ns, margin * loop.probing.probe(candidates=candidates).reply.took_ns
        )
        if quickest_ns <= allowed_ns or quickest_ns > _HOPELESS * allowed_ns:
            break
    return quickest_ns


def limit_to_trained(
    loop: ControlLoop, stated: int | str, trained: HeadSpec | None, warn: Callable[[str], None]
) -> int:
    """With more candidates than it learned with, a head is a policy that nobody has evaluated.

    Returns the run's number, which one start on a slower machine does not lower.
    """
    if stated != "auto" or not trained or trained.base.candidates is None:
        return loop.candidates
    most = trained.base.candidates
    if loop.candidates < most:
        warn(
            f"the head was trained with {most} candidates, and here {loop.candidates} fit the "
            "budget, so it may do worse than it was measured to"
        )
    loop.candidates = min(loop.candidates, most)
    return most


def _sample(loop: ControlLoop, count: int) -> Array:
    answer = loop.probing.probe(candidates=count).answer
    samples: Array = answer.get("candidates", answer["actions"][None])
    if samples.shape[2:] != loop.safety_filter.space.low.shape or not np.isfinite(samples).all():
        raise InputError(
            "asked again about the same observation, the base gave actions with a NaN, an infinity "
            "or another size; it must give a usable chunk at every call"
        )
    return samples
