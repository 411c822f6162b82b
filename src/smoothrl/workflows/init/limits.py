"""Limits, speed limits, a home pose and an episode's length, from what the demonstrations do."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smoothrl.config.schema import SafetyConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.calibration import Joint
from smoothrl.workflows.init.choices import Choices
from smoothrl.workflows.init.sources import whole_if_it_is

_MARGIN = 0.1  # of a joint's demonstrated range, for the base's overshoot and the head's residual
_LEAST_RANGE = 0.25  # of the typical joint's, which stands in for one that hardly moved
_FAST = 0.999  # the quantile of steps that counts as the fastest, since a reading may glitch
_HEADROOM = 1.5  # times that, so that the limit catches a jump and leaves the motion alone
_LEAST_STEP = 0.5  # of the typical joint's limit; the gap monitor takes a servo's play for a stall
_LONG = 0.9  # the quantile of lengths that counts as long, since a recording may have idled
_SLOWER = 1.25  # than a person, which a policy may be


@dataclass(frozen=True)
class Motions:
    """The demonstrations and the arm, in the robot's order of actions."""

    names: list[str]
    is_speed: Mask  # (A,)
    actions: Sequence[Array]  # each demonstration's (T, A)
    poses: Array  # (N, A): where the joints were at each frame, or NaN where that is not reported
    pose: Array  # (A,): where they are now
    calibration: Mapping[str, Joint]


def choose_limits(choices: Choices, motions: Motions) -> None:
    actions = np.concatenate(motions.actions)
    reached = np.vstack([actions, motions.poses])
    least = np.nanmin(reached, axis=0)
    most = np.nanmax(reached, axis=0)
    if not np.ptp(actions, axis=0).any():
        raise InputError("--dataset: its actions never change, so it says nothing of any limit")
    margin = _MARGIN * _with_floor(most - least, _LEAST_RANGE, motions.is_speed)
    at_rest = np.where(motions.is_speed, 0, motions.pose)
    stops_low, stops_high = _end_stops(motions)
    # Nothing that was demonstrated is cut off, and the arm can be held where it stands.
    low = np.fmin(np.minimum(least, np.maximum(least - margin, stops_low)), at_rest)
    high = np.fmax(np.maximum(most, np.minimum(most + margin, stops_high)), at_rest)

    within = ", within the calibrated range" if motions.calibration else ""
    for key, end, values, is_widened in (
        ("safety.low", "lowest", -_rounded_up(-low, margin), low < least - margin),
        ("safety.high", "highest", _rounded_up(high, margin), high > most + margin),
    ):
        source = f"the demonstrations' {end}, with a tenth of their range to spare{within}"
        if widened := [motions.names[i] for i in np.flatnonzero(is_widened & ~motions.is_speed)]:
            source += f"; for {', '.join(widened)}, where the arm stands now"
        choices.set(key, _listed(values), source)

    steps = np.concatenate(
        [np.abs(np.diff(each, axis=0, prepend=each[:1])) for each in motions.actions]
    )
    fastest = np.quantile(np.where(motions.is_speed, np.abs(actions), steps), _FAST, axis=0)
    fastest = np.where(fastest > 0, fastest, margin / _HEADROOM)
    max_step = _with_floor(_HEADROOM * fastest, _LEAST_STEP, motions.is_speed)
    source = f"{_HEADROOM:g} times the demonstrations' fastest motion in one frame"
    choices.set("safety.max_step", _listed(_rounded_up(max_step, max_step)), source)


def choose_home(choices: Choices, motions: Motions, safety: SafetyConfig) -> None:
    """In numbers, so that the operator can read it, and a deployment needs no dataset."""
    if motions.is_speed.all():
        return
    size = len(motions.names)
    low = per_dimension(safety.low or [-math.inf], size, "safety.low")
    high = per_dimension(safety.high or [math.inf], size, "safety.high")
    median = np.median([actions[0] for actions in motions.actions], axis=0)
    rounded = np.array([float(f"{value:.4g}") for value in median])
    pose = _listed(rounded.clip(low, high))
    home = [None if is_speed else at for at, is_speed in zip(pose, motions.is_speed, strict=True)]
    source = "where the arm goes between episodes: the median of the demonstrations' starts"
    choices.set("environment.home", home, source)


def choose_length(choices: Choices, lengths: Sequence[int], rate: float) -> None:
    long = float(np.quantile(lengths, _LONG))
    frames = math.ceil(_SLOWER * long)
    source = (
        f"{frames / rate:.1f} s: a quarter more than the {long / rate:.1f} s within which nine in "
        f"ten of the {len(lengths)} demonstrations end"
    )
    choices.set("environment.max_frames", frames, source)


def _with_floor(sizes: Array, share: float, is_speed: Mask) -> Array:
    """(A,): at least this share of the typical moving joint's. A speed is in another unit."""
    moving = sizes[(sizes > 0) & ~is_speed]
    typical = np.median(moving if moving.size else sizes[sizes > 0])
    return np.where(is_speed & (sizes > 0), sizes, np.maximum(sizes, share * typical))


def _end_stops(motions: Motions) -> tuple[Array, Array]:
    low = np.full(len(motions.names), -np.inf)
    high = np.full(len(motions.names), np.inf)
    for i, name in enumerate(motions.names):
        if joint := motions.calibration.get(name):
            high[i] = joint["span_deg"] / 2 if joint["unit"] == "degrees" else 100
            low[i] = 0 if joint["unit"] == "0 to 100" else -high[i]
    return low, high


def _rounded_up(values: Array, sizes: Array) -> Array:
    """To the second digit of each size, so that a person can read them."""
    scale = 10.0 ** (1 - np.floor(np.log10(sizes.astype(float))))
    return np.asarray(np.ceil(np.round(values.astype(float) * scale, 3)) / scale)


def _listed(values: Array) -> list[float]:
    return [whole_if_it_is(float(f"{value:.8g}")) for value in values]
