"""The Head seam, and the one way in which the control loop and the server both apply a head."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from smoothrl.config.schema import NoiseConfig
from smoothrl.control.scheduler import Seam, held
from smoothrl.control.seams import BLEND_STRIDES, smooth_seam
from smoothrl.core.arrays import clipped
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.perception.cameras import Sight
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Decision
from smoothrl.records.inference import Answer
from smoothrl.records.spec import HeadSpec, HeadVersion, Weights


@dataclass(eq=False)
class Proposal:
    """What the base has answered, and how that would follow what has run."""

    answer: Answer  # `actions` (H, A), any `candidates` (N, H, A), `features` and `embeddings`
    observation: Observation  # that the base saw
    frame: int  # of that observation
    committed: Array | None  # (budget, A), as the base was told them
    seam: Seam | None  # None for an episode's first chunk
    earlier: Decision | None
    state: Array | None = None  # (S,), the newest. A server has none.
    rejoining: int = 0  # frames over which every dimension is smoothed, after a takeover
    legal: Any = None  # a discrete robot's mask


@dataclass
class Exploration:
    """The noise of one training episode. `level` is where `train.noise` stands by now."""

    level: float
    correlation: float | Array
    rng: np.random.Generator
    is_warmup: bool = False
    _last: Array | None = field(default=None, init=False)

    def sample(self, shape: tuple[int, ...]) -> Array:
        """Gaussian noise with `level` as its deviation, correlated with the last call's."""
        noise = self.rng.standard_normal(shape, np.float32)
        if self._last is not None:
            noise = self.correlation * self._last + (1 - self.correlation**2) ** 0.5 * noise
        self._last = noise
        return np.float32(self.level) * noise


class Head:
    """The part of a policy that learns. It runs beside the robot, in NumPy, within a tick.

    Most heads override only `correct`. As it stands, this one runs the base unchanged.
    """

    is_reactive = False  # if so, `correct` is called at every frame, and not once a chunk
    spec_type = HeadSpec  # or a subclass with the algorithm's own arithmetic
    is_idle = False  # if so, `correct` would give zeros, and is not called at every frame
    pull: Array | None = None  # to record: the part of this frame's correction that imitates
    reach: Array | float = 0.0  # (A,): how far demonstrations that it imitates moved, by deltas
    is_experiment = False  # it tries choices that it would not deploy, and so says nothing of those
    takes_candidates = False  # if so, `decide` gets several samples of the base to choose from

    def __init__(
        self,
        spec: HeadSpec,
        version: HeadVersion | None = None,
        exploration: Exploration | None = None,
    ) -> None:
        """Without a version nothing is learned yet. Without exploration it is not training."""
        if version and version.spec.residual_bound != spec.residual_bound:
            # Robots that each measured an `auto` bound all act by the one that was learned with.
            spec = replace(spec, residual_bound=version.spec.residual_bound)
        self.spec = self.spec_type.of(spec)
        self.exploration = exploration
        self.version = version.version if version else 0
        self.weights: Weights = version.tensors if version else {}
        # What it has settled for this episode, which is recorded. `base_noise` scales the input
        # noise of a base that takes it. At 0, another base's candidates are averaged.
        self.choices: dict[str, float] = {}
        # A slow seam helps some bases and harms others, so it is no part of the base.
        self._is_as_the_base = self.spec.blends_base and not (version or exploration)
        if version:
            self.check(version)

    def check(self, version: HeadVersion) -> None:
        """Raise if these weights cannot run. A version is tried so before it is published."""

    @classmethod
    def explore(
        cls, spec: HeadSpec, noise: NoiseConfig, done: tuple[int, int], rng: np.random.Generator
    ) -> Exploration:
        """For a training episode. `done` counts episodes since the warm-up, and all frames."""
        episodes, frames = done
        level = noise.level(episodes, frames)
        return Exploration(level, noise.correlation, rng, is_warmup=episodes < 0)

    def see(self, sight: Sight) -> None:
        """Called first at every frame, if the algorithm `sees` and the robot has cameras."""

    def correct(self, decision: Decision, row: int, state: Array) -> Array:
        """What to add to `decision.reference` from this row on: (A,), or (N, A) row by row.

        `state` (S,) is the newest that is known. The result is clipped to the residual bound.
        """
        return np.zeros(len(self.spec.residual_bound), np.float32)

    def narrowed(self, proposal: Proposal) -> Proposal:
        """With the rows that are to count as the base's own, before `decide` gets it."""
        return proposal

    def decide(self, proposal: Proposal) -> Decision:
        """Which rows to run, with a correction (stride, A) for the execution region."""
        decision = self.record(proposal, self.joined(proposal))
        if not self.is_reactive or proposal.state is None:
            first = correction_at(self, decision, self.spec.budget, decision.state)
            decision.correction = held(first, self.spec.stride)
        return decision

    def with_reserve(self, decision: Decision) -> Array:
        """The correction (N, A) from the execution region on, in case the next chunk is late."""
        return decision.correction

    def output(self, decision: Decision) -> Array:
        """What it would make of a recorded decision, in units of the bound, to compare versions."""
        return self.spec.scaled(correction_at(self, decision, self.spec.budget, decision.state)[0])

    def share_of_change(self, choices: Mapping[str, float]) -> float:
        """How far a change of `output` counts toward a rollback, in an episode of these choices."""
        return 1.0

    def value(self, decision: Decision, row: int, state: Array) -> float | None:
        """For the viewer: the critic's output where a recorded decision's rows start, if any.

        With `train.reward: success` it is a logit.
        """
        return None

    def joined(self, proposal: Proposal, carries_on: bool = False) -> Array:
        """The base's chunk (H, A) within the robot's limits, with its seam smoothed.

        With `carries_on` it starts from the corrected actions, so that corrections add up.
        """
        spec = self.spec
        seam = proposal.seam
        reference = spec.space.clip(proposal.answer["actions"])
        if seam and self._is_as_the_base and not proposal.rejoining:
            return self._blended(reference, seam, BLEND_STRIDES)
        frames = spec.seam_frames or proposal.rejoining
        if seam and frames:
            lead_in = seam.reference + seam.correction if carries_on else seam.reference
            smoothed = smooth_seam(reference, seam.row, lead_in, frames, spec.space)
            dims = slice(None) if proposal.rejoining else spec.dims
            reference[:, dims] = spec.space.clip(smoothed)[:, dims]
        return reference

    def _blended(self, chunks: Array, seam: Seam, strides: float) -> Array:
        """(..., H, A). A jump between two chunks' targets would be a burst of speed."""
        spec = self.spec
        dims = spec.dims[spec.space.accumulates[spec.dims]]
        if strides and spec.budget and len(dims):
            frames = strides * spec.stride
            blended = smooth_seam(chunks, seam.row, seam.reference, frames, spec.space)
            chunks[..., dims] = spec.space.clip(blended)[..., dims]
        return chunks

    def record(self, proposal: Proposal, reference: Array) -> Decision:
        """The decision to run these rows (H, A), with no correction yet."""
        committed = proposal.committed
        nothing = np.zeros(reference.shape[1], reference.dtype)
        return Decision(
            frame=proposal.frame,
            latency_ns=0,
            state=self.spec.reads.state(proposal.observation),
            features=proposal.answer["features"],
            committed=reference[: self.spec.budget] if committed is None else committed,
            reference=reference,
            previous=nothing,
            history=nothing,
            correction=np.zeros((self.spec.stride, len(nothing)), nothing.dtype),
            observation=proposal.observation,
            embeddings=proposal.answer["embeddings"],
        )


@dataclass(frozen=True, eq=False)
class Applied:
    """What a head has made of a proposal."""

    decision: Decision
    correction: Array  # (H - budget, A), of its execution and reserve rows
    own: Array  # (H, A): the base's rows that it took, before their seam was smoothed


def apply_head(head: Head, proposal: Proposal) -> Applied:
    spec = head.spec
    proposal = head.narrowed(_aligned(proposal, spec.space))
    decision = head.decide(proposal)
    correction = held(head.with_reserve(decision), len(decision.reference) - spec.budget)
    own = _taken(proposal.answer, decision, spec.space) if spec.corrects else decision.reference
    return Applied(decision, correction, own)


def _taken(answer: Answer, decision: Decision, space: ActionSpace) -> Array:
    """(H, A): the candidate that the decision's reference was made of."""
    if "candidates" not in answer:
        return space.clip(answer["actions"])
    candidates = space.clip(answer["candidates"])
    if decision.values is not None and len(decision.values) == len(candidates):
        chosen = decision.values.argmax()
    else:
        chosen = np.abs(candidates - decision.reference).sum(axis=(1, 2)).argmin()
    taken: Array = candidates[chosen]
    return taken


def _aligned(proposal: Proposal, space: ActionSpace) -> Proposal:
    """With its angles and quaternions written so that they go on from what has just run."""
    if space.is_linear:
        return proposal
    answer = proposal.answer.copy()
    seam = proposal.seam
    committed = proposal.committed
    anchor = seam.reference[-1] if seam else None
    row = seam.row - 1 if seam else 0
    answer["actions"] = space.aligned(answer["actions"], anchor, row)
    if "candidates" in answer:
        answer["candidates"] = space.aligned(answer["candidates"], anchor, row)
    if committed is not None and answer["actions"].size:
        committed = space.aligned(
            committed, answer["actions"][0] if anchor is None else anchor, row
        )
    if seam:
        lead_in = space.nearest(seam.reference, seam.reference[-1])
        foreseen = None if seam.foreseen is None else space.nearest(seam.foreseen, lead_in[-1])
        seam = replace(seam, reference=lead_in, foreseen=foreseen)
    return replace(proposal, answer=answer, committed=committed, seam=seam)


def correction_at(head: Head, decision: Decision, row: int, state: Array) -> Array:
    """(N, A): the head's `correct`, held to the residual bound whoever wrote it."""
    least, bound = head.spec.correction_limits
    rows = np.array(head.correct(decision, row, state), np.float32, ndmin=2)
    if rows.shape[1:] != bound.shape or not len(rows):
        name = type(head).__name__
        raise SmoothRLError(
            f"{name}.correct gave shape {rows.shape}; actions have size {len(bound)}"
        )
    return clipped(rows, least, bound)
