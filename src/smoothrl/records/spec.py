"""What a head is built for, and one trained version of it. The robot and the learner share both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from smoothrl.config.schema.learning import ResidualShape
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Array, Message
from smoothrl.perception import token
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records.actions import ActionSpace
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.records.episode import Decision

Weights = Mapping[str, Array]
_Spec = TypeVar("_Spec", bound="HeadSpec")


@dataclass(frozen=True)
class RobotTraits:
    """What the start-up found of the robot."""

    space: ActionSpace
    declared: Message = field(default_factory=dict)  # its `metadata`, which is the user's own
    inputs: HeadInputs = field(default_factory=HeadInputs)
    state_sizes: Mapping[str, int] = field(default_factory=dict)  # by key, in the state's order
    has_pictures: bool = False
    # For demonstrations to be compared with: an observation with shapes in place of its arrays,
    # and the largest number of its state.
    observation_shapes: Message | None = None
    largest_state: float = 0.0


@dataclass(frozen=True)
class BaseTraits:
    """What the start-up found of the base."""

    identity: Message = field(default_factory=dict)  # see policies/identity.py
    history_ages: Sequence[int] = ()  # in frames, of the earlier observations that it reads
    takes_noise: bool = False  # as an input
    is_deterministic: bool = False
    candidates: int | None = None  # that it samples for each chunk, if the head chooses among some
    may_be_averaged: bool = False  # it takes no noise, and gives enough candidates for a mean
    has_unused_samples: bool = False  # it samples, and the budget has room for only one
    mapping: BaseMapping | None = None  # by which demonstrations in its keys and units are read


@dataclass(frozen=True)
class HeadSpec:
    """The sizes and timing of a robot and its base, as they were found before the first episode.

    An action has A dimensions. The head may correct the J of them whose bound is not 0.
    """

    state_size: int
    feature_size: int
    control_hz: float
    budget: int
    stride: int
    residual: ResidualShape  # `train.residual`, for an algorithm that reads it
    residual_bound: tuple[float, ...]  # (A,), in action units
    accepts_committed: bool
    robot: RobotTraits = field(compare=False)
    base: BaseTraits = field(default_factory=BaseTraits, compare=False)
    seam_frames: int = 0
    embedding_shape: tuple[int, ...] = (0, 0)
    token_size: int = 0
    visual_size: int = 0  # the numbers that the head's own encoder makes of the pictures
    algorithm: str = ""  # empty where only the base can run
    corrects: bool = True  # false if the head chooses the action itself, as the rest are for
    choices: int = 0  # the number of a discrete robot's actions
    first_choice: int = 0
    is_advised: bool = False  # the base suggests an action, which is the last of the features
    is_bound_measured: bool = field(default=False, compare=False)  # and not stated
    # With cameras and demonstrations, the bound is made for a clone of those.
    has_room_to_imitate: bool = field(default=False, compare=False)
    # The base alone has its chunks blended quickly, whatever `seam_frames` a head learns with.
    blends_base: bool = field(default=False, compare=False)
    is_taught: bool = field(default=False, compare=False)  # its learner has usable demonstrations

    @classmethod
    def of(cls: type[_Spec], spec: "HeadSpec") -> _Spec:
        """The same values in a subclass, which adds an algorithm's own arithmetic."""
        # Each episode has a new head, which should not work out the cached properties again.
        converted: dict[type, _Spec] = vars(spec).setdefault("_converted", {})
        if cls not in converted:
            converted[cls] = cls(**{f.name: getattr(spec, f.name) for f in fields(spec)})
        return converted[cls]

    @property
    def space(self) -> ActionSpace:
        """The robot's bounds, and the kind of each action dimension."""
        return self.robot.space

    @property
    def reads(self) -> HeadInputs:
        """Which keys of an observation the head reads."""
        return self.robot.inputs

    @property
    def declared(self) -> Message:
        """What a request to the base says of the robot."""
        return {**self.robot.declared, "inputs": self.reads.record()}

    @cached_property
    def dims(self) -> NDArray[np.intp]:
        """(J,): the action dimensions that the head corrects."""
        return np.flatnonzero(self.residual_bound)

    @cached_property
    def bound(self) -> Array:
        """(J,)"""
        return np.array(self.residual_bound, np.float32)[self.dims]

    @cached_property
    def correction_limits(self) -> tuple[Array, Array]:
        """(A,) each: the least and the greatest correction."""
        bound = np.array(self.residual_bound, np.float32)
        return -bound, bound

    @cached_property
    def _corrects_all(self) -> bool:
        return all(self.residual_bound)

    @property
    def action_size(self) -> int:
        """A, or for a discrete robot the size of a one-hot action."""
        return self.choices or len(self.residual_bound)

    @property
    def reads_base(self) -> bool:
        """Whether the head takes features or a token, which only the base or its encoder gives."""
        return bool(self.feature_size or self.token_size)

    @property
    def follows_committed(self) -> bool:
        return self.accepts_committed and self.budget > 0

    @property
    def absorbs_corrections(self) -> bool:
        """Whether a reference goes on from the corrected actions, and so carries them on."""
        return self.seam_frames > 0 or self.follows_committed

    def features(self, decision: Decision, encoder: Weights) -> Array:
        """(feature_size + token_size,): the base's features and the RL token."""
        if not self.token_size:
            return decision.features
        return np.concatenate([decision.features, token.encode(encoder, decision.embeddings)])

    def scaled(self, actions: Array) -> Array:
        """(..., A) in action units to (..., J) in units of the bound."""
        return (actions if self._corrects_all else actions.take(self.dims, -1)) / self.bound

    def unscaled(self, u: Array) -> Array:
        """(..., J) in units of the bound to (..., A) in action units."""
        if self._corrects_all:
            return np.asarray(u * self.bound, np.float32)
        actions = np.zeros((*u.shape[:-1], len(self.residual_bound)), np.float32)
        actions[..., self.dims] = u * self.bound
        return actions

    def with_bound_of(self, other: "HeadSpec | None") -> "HeadSpec":
        """A bound that was measured gives way to the run's. One that was stated never does."""
        if other is None or len(other.residual_bound) != len(self.residual_bound):
            return self
        if not self.is_bound_measured:
            return self
        return replace(self, residual_bound=other.residual_bound)

    def difference(self, other: "HeadSpec") -> str | None:
        """Name the first way in which `other` does not fit, if there is one."""
        if self.algorithm != other.algorithm:
            return f"train.algorithm {self.algorithm}, but here it is {other.algorithm}"
        own = list(self.reads.tasks)
        others = list(other.reads.tasks)
        if own != others:
            return f"the environment.tasks {own}, but here they are {others}"
        seen = dict(self.reads.reduced)
        here = dict(other.reads.reduced)
        if seen != here:
            return f"a head that sees {_cameras(seen)}, but here it is {_cameras(here)}"
        for name in (f.name for f in fields(self) if f.compare):
            if getattr(self, name) != getattr(other, name):
                return f"{name} {getattr(self, name)}, but here it is {getattr(other, name)}"
        return None


def _cameras(sizes: Mapping[str, Sequence[int]]) -> str:
    named = [f"'{camera}' at {height} x {width}" for camera, (height, width) in sizes.items()]
    return ", ".join(named) or "no camera"


@dataclass(frozen=True, eq=False)
class HeadVersion:
    """`tensors` holds the learner's `head_weights`, and its encoders: `token.*` and `vision.*`."""

    version: int
    episodes: int  # that it was learned from
    spec: HeadSpec
    tensors: dict[str, Array]

    def __post_init__(self) -> None:
        for name, tensor in self.tensors.items():
            if not np.isfinite(tensor).all():
                raise SmoothRLError(f"head version {self.version} is not finite in '{name[:80]}'")
