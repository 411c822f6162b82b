"""From the episode record to what the critic learns from: one pure function."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from smoothrl.algorithms.mlp import HISTORY_DECAY
from smoothrl.algorithms.outcome import outcome
from smoothrl.algorithms.replay import Columns
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Decision, Episode

# The rows before the execution region that its jerk depends on.
LEAD_IN = 3


def transitions(
    episode: Episode,
    spec: ChunkSpec,
    gamma: float,
    reward: Literal["success", "env"],
    encoder: Mapping[str, Array] = MappingProxyType({}),
) -> Columns:
    """One transition for each decision that could change the result; no columns if none could.

    inputs, next_inputs   (N, input_size)
    previous   (N, J), in units of the bound, as are the next two
    executed   (N, stride, J): what really ran in the execution region, less the reference
    path       (N, LEAD_IN + stride, J): the last committed rows, then the reference
    own        (N, stride): 1 where the frame came from this decision
    human      (N,): the share of it that a person steered
    reward, discount   (N,): the target is reward + discount * Q(next). `gamma` is per stride.
    goes_on    (N,): 1 where the next row is the next decision's
    at_limit   (N,): 1 where a time limit came before the next decision could act
    """
    if episode.ending == "discarded":
        return {}
    frames, (rewards, is_over, last_effect) = episode.frames, outcome(episode, reward)
    decisions = _in_hindsight(episode, spec)
    effective = sum(d.frame + spec.budget < last_effect for d in decisions)
    inputs = [spec.inputs(decision, encoder) for decision in decisions[: effective + 1]]
    rows: list[dict[str, Any]] = []
    last_kept = -2
    for i, decision in enumerate(decisions[:effective]):
        following: int | None = i + 1
        if i + 1 == effective and is_over:
            following = None
        elif i + 1 == effective and episode.ending == "truncated":
            following = len(decisions) - 1  # on the true last observation
        if following == i or (following or 0) >= len(decisions):
            continue  # cut short: what would have followed is unknown
        start, end = decision.frame, decisions[following].frame if following else len(frames)
        discounts = gamma ** (np.arange(end - start + 1) / spec.stride)
        if last_kept == i - 1:
            rows[-1]["goes_on"] = True
        last_kept, after = i, following or i
        rows.append(
            {
                "inputs": inputs[i],
                "previous": spec.scaled(decision.previous),
                **_what_ran(decision, episode, spec),
                "reward": rewards[start:end] @ discounts[:-1],
                "discount": discounts[-1] if following else 0.0,
                "goes_on": False,
                "at_limit": i + 1 == effective and episode.ending == "truncated",
                "next_inputs": inputs[after]
                if after <= effective
                else spec.inputs(decisions[after], encoder),
            }
        )
    return {key: np.array([row[key] for row in rows], np.float32) for key in (rows or [{}])[0]}


def _in_hindsight(episode: Episode, spec: ChunkSpec) -> list[Decision]:
    """The decisions as they would have been, had the head itself done what a person did."""
    if all(frame.controller != "human" for frame in episode.frames):
        return episode.decisions
    retold: list[Decision] = []
    for decision in episode.decisions:
        frames = episode.frames[decision.frame : decision.frame + spec.budget]
        is_moved = decision.offset.any() or any(f.controller == "human" for f in frames)
        if len(frames) == spec.budget > 0 and is_moved:
            committed = np.stack([frame.executed for frame in frames])
            gap = ((committed - decision.committed)[-1] + decision.offset) * spec.space.accumulates
            reference = decision.reference + gap * spec.absorbs_corrections
            decision = replace(decision, committed=committed, reference=reference)
        if retold:
            previous = decision.previous.copy()
            if (ran := _what_ran(retold[-1], episode, spec))["human"]:
                u = spec.nearest(ran["executed"], spec.scaled(retold[-1].previous))
                previous[spec.dims] = u[-1].clip(-1, 1) * spec.bound
            history = previous + np.float32(HISTORY_DECAY) * retold[-1].history
            decision = replace(decision, previous=previous, history=history)
        retold.append(decision)
    return retold


def _what_ran(decision: Decision, episode: Episode, spec: ChunkSpec) -> Columns:
    reference = decision.reference[spec.budget : spec.budget + spec.stride]
    executed = decision.correction.copy()  # stands for any frames past the episode's end
    own, human = np.zeros(spec.stride, np.float32), 0.0
    start = decision.frame + spec.budget
    for i, frame in enumerate(episode.frames[start : start + spec.stride]):
        executed[i] = frame.executed - reference[i]
        own[i] = frame.controller == "policy" and frame.chunk == decision.frame
        human += (frame.controller == "human") / spec.stride
    path = np.vstack([decision.committed[-LEAD_IN:], reference])
    path = np.pad(path, ((LEAD_IN + spec.stride - len(path), 0), (0, 0)), "edge")
    return {
        "executed": spec.scaled(executed).clip(-1, 1),
        "path": spec.scaled(path - path[0]),
        "own": own,
        "human": np.array(human, np.float32),
    }
