"""The kinds of action dimension, and what holding, blending, averaging and limiting mean for each.

Between the base and the safety filter, actions are kept in a form in which plain arithmetic is
right. Angles run on past ±π, a quaternion keeps its sign, and a binary dimension keeps its distance
from the threshold. `aligned` puts a chunk into that form, and `canonical` makes commands of it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smoothrl.core.arrays import clipped
from smoothrl.core.protocols import Array, Mask, Message

TURN = 2 * np.pi  # rad
LEAST_NORM = 1e-3  # of a quaternion that still says which way to point

_NEARLY_A_TURN = TURN - 0.01  # bounds of ±3.14 are meant as ±π
_SPEED = re.compile(
    r"\b(vel|velocity|speed)\b|\btwist (linear|angular)\b"
    r"|\b(v[xyz]|vtheta|vyaw|w[xyz]|omega|throttle|remote [lr][xy])$"
)
_GRIPPER = re.compile(r"grip|finger|jaw|claw|thumb|knuckle|suction|(?<![a-z])hand(?![a-z])")


def is_named_as_gripper(name: str) -> bool:
    return bool(_GRIPPER.search(name.lower()))


def is_named_as_speed(name: str) -> bool:
    """Such as x.vel, mobile_base.vx or angularSpeed, but not wrist_twist or vx300s_waist."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(_SPEED.search(" ".join(words))) and words[-1] not in ("pos", "position")


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """Bounds (A,), which may be infinite, and the kind of each dimension."""

    low: Array
    high: Array
    modes: Sequence[str]
    quaternions: Sequence[int] = ()  # the first dimension of each
    named_speeds: Sequence[int] = ()  # stated as positions, and so limited as those, but held at 0

    @classmethod
    def read(cls, record: Message) -> "ActionSpace":
        """A record of the first release has only `is_delta`."""
        modes = record.get("modes") or ["delta" if d else "position" for d in record["is_delta"]]
        low, high = (np.array(record[name], np.float32) for name in ("low", "high"))
        return cls(low, high, modes, record.get("quaternions", ()), record.get("named_speeds", ()))

    def record(self) -> Message:
        return {
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "is_delta": self.is_delta.tolist(),
            "modes": list(self.modes),
            "quaternions": list(self.quaternions),
            "named_speeds": list(self.named_speeds),
        }

    @cached_property
    def is_delta(self) -> Mask:
        """Where the command is a motion, and not a target: deltas and velocities."""
        return np.isin(self.modes, ("delta", "velocity"))

    @cached_property
    def is_velocity(self) -> Mask:
        return np.isin(self.modes, "velocity")

    @cached_property
    def is_binary(self) -> Mask:
        return np.isin(self.modes, "binary")

    @cached_property
    def is_angle(self) -> Mask:
        return np.isin(self.modes, "angle")

    @cached_property
    def accumulates(self) -> Mask:
        """Where an offset lasts, and the next chunk can carry it on."""
        return np.asarray(~(self.is_delta | self.is_binary))

    def grippers(self, names: Sequence[str]) -> Mask:
        """The dimensions that are binary, or have a gripper's name among the robot's `names`."""
        is_gripper = self.is_binary.copy()
        for i, name in enumerate(names):
            is_gripper[i] |= is_named_as_gripper(name)
        return is_gripper

    @cached_property
    def drives(self) -> Mask:
        """Where the robot keeps moving for as long as its last command stands."""
        drives = self.is_velocity.copy()
        drives[list(self.named_speeds)] = True
        return drives

    @cached_property
    def is_plain(self) -> Mask:
        """(A,): where a value has one spelling, as an angle or a quaternion has not."""
        is_plain = ~self.wraps
        for dims in self.rotations:
            is_plain[dims] = False
        return is_plain

    @cached_property
    def wraps(self) -> Mask:
        """Angles that may turn all the way round. One with end stops has to go the long way."""
        wraps: Mask = self.is_angle & (self.high.astype(float) - self.low >= _NEARLY_A_TURN)
        return wraps

    @cached_property
    def rotations(self) -> list[slice]:
        """The four dimensions of each quaternion."""
        return [slice(first, first + 4) for first in self.quaternions]

    @cached_property
    def limits(self) -> Array:
        """(2, A): the bounds of the continuous form."""
        is_free = self.wraps.copy()
        for dims in self.rotations:
            is_free[dims] = True
        unlimited = np.array([[-np.inf], [np.inf]], np.float32)
        return np.where(is_free, unlimited, np.stack([self.low, self.high]))

    @cached_property
    def _ends(self) -> tuple[Array, ...]:
        return tuple(self.limits)

    @cached_property
    def _rests_at_zero(self) -> Mask:
        return np.asarray(self.is_delta | self.drives)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the continuous form is just the commands."""
        return not (self.is_angle.any() or self.is_binary.any() or self.rotations)

    def held(self, last: Array) -> Array:
        """What keeps the robot still after this action."""
        return np.where(self._rests_at_zero, np.float32(0), last)

    def clip(self, actions: Array) -> Array:
        """(..., A) within the bounds, with unit quaternions, and still in the continuous form."""
        actions = clipped(actions, *self._ends)
        for dims in self.rotations:
            actions[..., dims] = unit(actions[..., dims])
        return actions

    def canonical(self, actions: Array) -> Array:
        """(..., A) as the robot takes them."""
        actions = self.clip(actions)
        if self.is_linear:
            return actions
        actions = np.where(self.wraps, self._wrapped(actions), actions).clip(self.low, self.high)
        low, high = self.low[self.is_binary], self.high[self.is_binary]
        is_high = actions[..., self.is_binary] > (low + high) / 2
        actions[..., self.is_binary] = np.where(is_high, high, low)
        return actions

    def nearest(self, actions: Array, to: Array) -> Array:
        """The same rotations (..., A), written as near as they can be to those of `to`."""
        if self.is_linear:
            return actions
        turns = np.where(self.wraps, np.round((actions - to) / TURN), 0).astype(float)
        actions = np.asarray(actions - TURN * turns, np.float32)
        for dims in self.rotations:
            agreement = (actions[..., dims] * to[..., dims]).sum(axis=-1, keepdims=True)
            actions[..., dims] *= np.where(agreement < 0, -1, 1)
        return actions

    def difference(self, actions: Array, origin: Array) -> Array:
        """By the short way."""
        difference: Array = self.nearest(actions, origin) - origin
        return difference

    def as_proposed(self, executed: Array, proposed: Array) -> Array:
        """What ran (..., A), in the form of what was proposed. They differ only by a change."""
        if self.is_linear:
            return executed
        is_same = self.is_binary & (self.canonical(executed) == self.canonical(proposed))
        executed = np.where(is_same, proposed, self.nearest(executed, proposed))
        for dims in self.rotations:
            norm = np.linalg.norm(proposed[..., dims], axis=-1, keepdims=True)
            executed[..., dims] *= np.where(norm < LEAST_NORM, 1, norm)
        return executed

    def aligned(self, chunks: Array, anchor: Array | None = None, row: int = 0) -> Array:
        """Chunks (..., H, A) in the continuous form, with that row nearest to `anchor` (A,).

        Without an anchor they agree with the first of them.
        """
        if self.is_linear or not chunks.size:
            return chunks
        chunks = np.where(self.is_angle, self._wrapped(chunks), chunks)
        horizon = chunks.shape[-2]
        row = min(max(row, 0), horizon - 1)
        if anchor is None:
            anchor = chunks.reshape(-1, *chunks.shape[-2:])[0, row]
        for rows in (range(row, horizon), range(row, -1, -1)):
            before = anchor
            for i in rows:
                before = self.nearest(chunks[..., i, :], before)
                chunks[..., i, :] = before
        return chunks

    def mean(self, samples: Array) -> Array:
        """Of aligned samples (K, ..., A). A binary dimension goes by the majority."""
        if self.is_linear:
            return np.asarray(samples.mean(axis=0))
        mean: Array = np.where(self.is_binary, self.canonical(samples), samples).mean(axis=0)
        return mean

    def path(self, commands: Array) -> Array:
        """Where consecutive commands (T, A) take the robot."""
        return np.where(self.is_delta, commands.cumsum(axis=0), self.aligned(commands))

    def over_steps(self, steps: Array) -> Array:
        """The one command (A,) that does in a frame what these quicker ones (N, A) did."""
        motion = np.where(self.is_velocity, steps.mean(axis=0), steps.sum(axis=0))
        return np.asarray(np.where(self.is_delta, motion, steps[-1]))

    def _wrapped(self, angles: Array) -> Array:
        """Into the turn around 0, or the one around the middle of bounds that do not hold that."""
        low, high = self.low.clip(-1e6, 1e6), self.high.clip(-1e6, 1e6)
        middle = np.where((low <= -3.14) & (high >= 3.14), 0, (low + high) / 2)
        # A float32 π is a little over half a turn, and must not jump to the other end.
        turns = np.round((angles.astype(float) - middle) / (TURN + 1e-6))
        return np.asarray(angles - TURN * turns, np.float32)


def unit(quaternions: Array) -> Array:
    """(..., 4). One that is next to nothing stays so."""
    norm = np.linalg.norm(quaternions.astype(float), axis=-1, keepdims=True)
    return np.asarray(quaternions / np.where(norm < LEAST_NORM, 1, norm), np.float32)
