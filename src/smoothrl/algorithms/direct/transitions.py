"""From the episode record to what PPO and DQN learn from: one pure function."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.outcome import outcome
from smoothrl.algorithms.replay import Columns
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Decision, Episode


def steps(
    episode: Episode,
    spec: DirectSpec,
    gamma: float,
    reward: Literal["success", "env"],
    encoder: Mapping[str, Array],
) -> Columns:
    """A step runs from one decision's observation to the next one's. No columns if there is none.

    inputs, next_inputs   (N, input_size)
    legal, next_legal     (N, choices)
    drawn, logprob        (N, 1 or A) and (N,): what the head chose, and how likely that was
    ran        (N,): the number of the choice that ran, be it a person's or the safety filter's
    own        (N,): 1 unless a person or a local policy had any of its frames, or none ran
    reward, discount   (N,): the discount is 0 after a termination, and not after a time limit
    goes_on    (N,): 1 where the next row is the next decision's
    """
    frames = episode.frames
    rewards, is_over, last_effect = outcome(episode, reward)
    decisions = [d for d in episode.decisions if not is_over or d.frame < last_effect]
    # Unless the episode is over, its last decision is only there to bootstrap from.
    count = len(decisions) if is_over else len(decisions) - 1
    if episode.ending == "discarded" or count <= 0:
        return {}
    starts = np.array([d.frame for d in decisions])
    if is_over:
        starts = np.append(starts, len(frames))
    lengths = np.diff(starts)
    since = np.arange(starts[0], starts[-1]) - np.repeat(starts[:-1], lengths)
    paid = np.append(rewards[starts[0] : starts[-1]] * gamma ** (since / spec.stride), 0)
    inputs = np.stack([spec.inputs(decision, encoder) for decision in decisions])
    legal = np.stack([np.ones(spec.choices) if d.legal is None else d.legal for d in decisions])
    following = np.minimum(np.arange(1, count + 1), len(decisions) - 1)
    has_next = np.arange(count) < len(decisions) - 1
    own, ran = np.transpose([_what_ran(d, episode, spec) for d in decisions[:count]])
    columns = {
        "inputs": inputs[:count],
        "next_inputs": inputs[following],
        "legal": legal[:count],
        "next_legal": legal[following],
        "drawn": np.array([decision.drawn for decision in decisions[:count]]),
        "logprob": np.array([decision.logprob or 0 for decision in decisions[:count]]),
        "ran": ran,
        "own": own,
        "reward": np.add.reduceat(paid, starts[:-1] - starts[0]),
        "discount": np.where(has_next, gamma ** (lengths / spec.stride), 0),
        "goes_on": np.arange(count) < count - 1,
    }
    return {k: v.astype(np.float32) for k, v in columns.items()}


def _what_ran(decision: Decision, episode: Episode, spec: DirectSpec) -> tuple[float, float]:
    """The columns `own` and `ran` of one step."""
    # The robot waits for an episode's first decision, which therefore acts at once.
    start = decision.frame + spec.budget if decision.frame else 0
    frames = episode.frames[start : decision.frame + spec.budget + spec.stride]
    is_taken_over = any(frame.controller in ("human", "fallback") for frame in frames)
    is_own = not is_taken_over and any(frame.chunk == decision.frame for frame in frames)
    action = frames[-1].executed if frames else decision.reference[0]
    choice = np.clip(action[0] - spec.first_choice, 0, max(0, spec.choices - 1))
    return float(is_own), float(choice)
