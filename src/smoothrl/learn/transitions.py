"""From the ledger to what the critic learns from: one pure function."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal

import numpy as np

from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Array
from smoothrl.core.ledger import Decision, Episode

Columns = dict[str, Array]

# The rows before the execution region that its jerk depends on.
LEAD_IN = 3


def transitions(
    episode: Episode,
    spec: HeadSpec,
    gamma: float,
    reward: Literal["success", "env"],
    encoder: Mapping[str, Array] = MappingProxyType({}),
    skip_outliers: bool = False,
) -> Columns:
    """One transition for each decision that could change the result; no columns if none could.

    inputs, next_inputs   (N, input_size)
    previous   (N, J), in units of the bound, as are the next two
    executed   (N, stride, J): what really ran in the execution region, less the reference
    path       (N, LEAD_IN + stride, J): the last committed rows, then the reference
    own        (N, stride): 1 where the frame came from this decision
    human      (N, stride): 1 where a person was in control
    reward, discount   (N,): the target is reward + discount * Q(next). `gamma` is per stride.
    at_limit   (N,): 1 where the episode ended before the next decision could act
    outcome    (N,): the discounted rewards to the episode's end
    is_whole   (N,): 0 where the episode was cut short, so that its outcome is unknown
    """
    if episode.ending == "discarded":
        return {}
    frames = episode.frames
    rewards = np.array([frame.reward for frame in frames])
    fixed_at = next((frame.seq + 1 for frame in frames if frame.outcome_fixed), None)
    is_over = episode.ending == "terminated"
    if reward == "success":
        rewards = np.zeros(len(frames))
        if episode.success and episode.ending != "cut_short":
            rewards[-1], is_over = 1.0, True
    is_over = is_over or (fixed_at is not None and episode.ending != "cut_short")

    last_effect = len(frames) if fixed_at is None else fixed_at
    effective = [d for d in episode.decisions if d.frame + spec.budget < last_effect]
    successors = effective if is_over else episode.decisions
    rows, position = [], 0
    for decision in effective:
        start = decision.frame
        earliest = min(start + spec.budget + spec.stride, len(frames))
        while position < len(successors) and successors[position].frame < earliest:
            position += 1
        successor = successors[position] if position < len(successors) else None
        if successor is None and not is_over:
            continue  # cut short: what would have followed is unknown
        frame_count = (successor.frame if successor else len(frames)) - start
        if skip_outliers and any(f.outlier for f in frames[start : start + frame_count]):
            continue
        discounts = gamma ** (np.arange(frame_count + 1) / spec.stride)
        rows.append(
            {
                "inputs": spec.inputs(decision, encoder),
                "previous": spec.scaled(decision.previous),
                **_what_ran(decision, episode, spec),
                "reward": rewards[start : start + frame_count] @ discounts[:-1],
                "discount": discounts[-1] if successor else 0.0,
                "outcome": rewards[start:]
                @ gamma ** (np.arange(len(frames) - start) / spec.stride),
                "is_whole": episode.ending != "cut_short",
                "at_limit": not is_over and position >= len(effective),
                "next_inputs": spec.inputs(successor or decision, encoder),
            }
        )
    return {key: np.array([row[key] for row in rows], np.float32) for key in (rows or [{}])[0]}


def _what_ran(decision: Decision, episode: Episode, spec: HeadSpec) -> Columns:
    reference = decision.reference[spec.budget : spec.budget + spec.stride]
    executed = decision.correction.copy()  # stands for any frames past the episode's end
    own, human = np.zeros((2, spec.stride), np.float32)
    start = decision.frame + spec.budget
    for i, frame in enumerate(episode.frames[start : start + spec.stride]):
        executed[i] = frame.executed - reference[i]
        own[i] = frame.controller == "policy" and frame.chunk == decision.frame
        human[i] = frame.controller == "human"
    path = np.vstack([decision.committed[-LEAD_IN:], reference])
    path = np.pad(path, ((LEAD_IN + spec.stride - len(path), 0), (0, 0)), "edge")
    return {
        "executed": spec.scaled(executed).clip(-1, 1),
        "path": spec.scaled(path - path[0]),
        "own": own,
        "human": human,
    }
