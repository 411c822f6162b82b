"""From the episode record to what the critic learns from: one pure function.

Its columns are:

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
    """One transition for each decision that could change the result; no columns if none could."""
    if episode.ending == "discarded":
        return {}
    rewards, is_over, last_effect = outcome(episode, reward)
    decisions = _in_hindsight(episode, spec)
    effective = sum(d.frame + spec.budget < last_effect for d in decisions)
    rows: list[dict[str, Any]] = []
    for i, decision in enumerate(decisions[:effective]):
        is_last = i == effective - 1
        is_terminal = is_last and is_over
        at_limit = is_last and episode.ending == "truncated"
        if is_terminal:
            following = decision  # whose value is discounted to nothing
        elif i == len(decisions) - 1:
            break  # cut short: what would have followed is unknown
        elif at_limit:
            following = decisions[-1]  # on the true last observation
        else:
            following = decisions[i + 1]
        end = len(episode.frames) if is_terminal else following.frame
        discounts = gamma ** (np.arange(end - decision.frame + 1) / spec.stride)
        rows.append(
            {
                "inputs": spec.inputs(decision, encoder),
                "previous": spec.scaled(decision.previous),
                **_what_ran(decision, episode, spec),
                "reward": rewards[decision.frame : end] @ discounts[:-1],
                "discount": 0.0 if is_terminal else discounts[-1],
                "goes_on": True,
                "at_limit": at_limit,
                "next_inputs": spec.inputs(following, encoder),
            }
        )
    if not rows:
        return {}
    rows[-1]["goes_on"] = False
    return {key: np.array([row[key] for row in rows], np.float32) for key in rows[0]}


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
            reference = decision.reference
            if spec.absorbs_corrections:
                gap = (committed - decision.committed)[-1] + decision.offset
                reference = reference + gap * spec.space.accumulates
            decision = replace(decision, committed=committed, reference=reference)
        if retold:
            previous = decision.previous.copy()
            ran = _what_ran(retold[-1], episode, spec)
            if ran["human"]:
                u = spec.nearest(ran["executed"], spec.scaled(retold[-1].previous))
                previous[spec.dims] = u[-1].clip(-1, 1) * spec.bound
            history = previous + np.float32(HISTORY_DECAY) * retold[-1].history
            decision = replace(decision, previous=previous, history=history)
        retold.append(decision)
    return retold


def _what_ran(decision: Decision, episode: Episode, spec: ChunkSpec) -> Columns:
    reference = decision.reference[spec.budget : spec.budget + spec.stride]
    executed = decision.correction.copy()  # stands for any frames past the episode's end
    own = np.zeros(spec.stride, np.float32)
    human = 0.0
    start = decision.frame + spec.budget
    for i, frame in enumerate(episode.frames[start : start + spec.stride]):
        executed[i] = frame.executed - reference[i]
        own[i] = frame.controller == "policy" and frame.chunk == decision.frame
        if frame.controller == "human":
            human += 1 / spec.stride
    path = np.vstack([decision.committed[-LEAD_IN:], reference])
    path = np.pad(path, ((LEAD_IN + spec.stride - len(path), 0), (0, 0)), "edge")
    return {
        "executed": spec.scaled(executed).clip(-1, 1),
        "path": spec.scaled(path - path[0]),
        "own": own,
        "human": np.array(human, np.float32),
    }
