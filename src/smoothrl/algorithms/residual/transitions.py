"""From an episode to what the critics learn from: one pure function, which gives these columns.

inputs      (N, input_size): what the head read. They end with the effect that was planned.
keypoints   (N, P): the encoder's, if there is one
ran         (N, J): the effect of the references that really ran in the stride, and of the pull
action      (N, J): what was added to those, by the head, its noise, the limits or a person
command     (N, J): what was executed at this frame, in units of the bound
reward      (N,): the stride's
strides     (N,): its length, which is under 1 at the end, and 0 for the last row
frame       (N,)
is_open     (N,): 1 in the last row, if the episode could have gone on from there
at_limit    (N,): 1 there too, if a time limit was why it did not
counts      (N,): 1 where the transition may be learned from
own         (N,): 1 where the head's output ran
human       (N,): the share of the stride that a person steered, without their wait to begin
delayed     (N, input_size + J): the inputs as a server would have had them, if `is_start`
is_start    (N,): 1 where a chunk took over on time, if the head may be served
episode     (N,): its index
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from smoothrl.algorithms.outcome import outcome
from smoothrl.algorithms.replay import Columns
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.core.protocols import Array, Mask
from smoothrl.perception.encoder import keypoint_size
from smoothrl.records.episode import Decision, Episode
from smoothrl.records.takeovers import takeovers_in


@dataclass(frozen=True)
class _Effects:
    """Each is (T, J), for the frames of an episode."""

    executed: Array
    added: Array  # to the chunk's own row
    pulled: Array  # the part of that which came from the clone


@dataclass(frozen=True)
class _Read:
    """What the head read, with a row for each of the columns' rows."""

    inputs: Array
    delayed: Array
    own: Mask
    is_start: Mask
    is_seen: Mask  # where all of it is known


def transitions(
    episode: Episode,
    spec: ResidualSpec,
    reward: Literal["success", "env"],
    encoder: Mapping[str, Array],
) -> Columns:
    """A row for each frame that could change the result, then one for where the episode ended.

    A row's transition is the stride that starts at its frame. There are no columns if none could.
    """
    frames = episode.frames
    rewards, is_over, last_effect = outcome(episode, reward)
    last = _last_decision(episode)
    count = last_effect
    if not is_over and last is None:  # its last frame is then only where the episode ended
        count -= 1
    if episode.ending == "discarded" or count < 1 or not episode.decisions:
        return {}

    executed = np.stack([frame.executed for frame in frames])
    effects = _Effects(spec.effects(executed), _added(episode, spec), _pulled(episode, spec))
    read = _as_read(episode, spec, encoder, count, last, effects)

    def over_stride(values: Array) -> Array:
        return np.pad(spec.ahead(values[:count].reshape(count, -1)), ((0, 1), (0, 0)))

    shown = takeovers_in(episode, spec.space, spec.control_hz).shown
    frame_numbers = np.arange(count + 1)
    lengths = np.minimum(count - frame_numbers, spec.stride)
    if is_over:  # what is paid once the outcome is fixed goes to the last frame that mattered
        rewards[count - 1] = rewards[count - 1 :].sum()
    is_last = frame_numbers == count
    at_most_last = frame_numbers.clip(max=len(frames) - 1)
    columns = {
        "inputs": read.inputs,
        "ran": over_stride(effects.executed - effects.added + effects.pulled),
        "action": over_stride(effects.added - effects.pulled),
        "command": spec.scaled(executed)[at_most_last],
        "reward": over_stride(np.asarray(rewards))[:, 0] * lengths,
        "strides": lengths / spec.stride,
        "frame": frame_numbers,
        "is_open": is_last & (not is_over),
        "at_limit": is_last & (episode.ending == "truncated"),
        "counts": read.is_seen & ~is_last,
        "own": read.own,
        "human": over_stride(shown.astype(np.float32))[:, 0],
        "delayed": read.delayed,
        "is_start": read.is_start,
        "episode": np.full(count + 1, episode.index),
    }
    if size := keypoint_size(encoder):
        columns["keypoints"] = _keypoints(episode, size)[at_most_last]
    return {name: np.asarray(column, np.float32) for name, column in columns.items()}


def _keypoints(episode: Episode, size: int) -> Array:
    """(T, size). A frame that has none keeps the last."""
    latest = np.zeros(size, np.float32)
    rows = []
    for frame in episode.frames:
        if frame.keypoints is not None:
            latest = frame.keypoints
        rows.append(latest)
    return np.stack(rows)


def _last_decision(episode: Episode) -> Decision | None:
    """A truncated episode may have one on its true last observation."""
    if episode.ending != "truncated":
        return None
    return {decision.frame: decision for decision in episode.decisions}.get(len(episode.frames))


def _as_read(
    episode: Episode,
    spec: ResidualSpec,
    encoder: Mapping[str, Array],
    count: int,
    last: Decision | None,
    effects: _Effects,
) -> _Read:
    """At each of `count + 1` frames."""
    decisions = {decision.frame: decision for decision in episode.decisions}
    plans = {at: spec.ahead(spec.effects(d.reference)) for at, d in decisions.items()}
    contexts = {at: spec.features(d, encoder) for at, d in decisions.items()}
    history = _histories(effects.added, spec)
    inputs = np.empty((count + 1, spec.input_size), np.float32)
    # No server takes a head that sees, and this column is two fifths of a replay buffer.
    may_be_served = not spec.visual_size
    delayed_size = spec.input_size + len(spec.dims) if may_be_served else 0
    delayed = np.zeros((count + 1, delayed_size), np.float32)
    own, is_start, is_seen = np.zeros((3, count + 1), bool)

    # Each of these stands until a frame has a newer one.
    chunk = min(decisions)
    state = decisions[chunk].state
    visual = np.zeros(spec.visual_size, np.float32)
    for t, frame in enumerate(episode.frames[: count + 1]):
        plan = effects.executed[t]
        if frame.chunk is not None and frame.chunk in decisions and frame.controller != "fallback":
            own[t] = True
            chunk = frame.chunk
            plan = plans[chunk][t - chunk] + effects.pulled[t]
        # Another algorithm's recordings have a state only where they asked the base.
        seen = decisions[t].state if frame.state is None and t in decisions else frame.state
        if seen is not None:
            state = seen
        if frame.visual is not None:
            visual = frame.visual
        is_seen[t] = seen is not None and (frame.visual is not None or not spec.visual_size)
        inputs[t] = np.concatenate([state, visual, contexts[chunk], history[t], plan])
        if may_be_served and own[t] and frame.row == spec.budget:
            is_start[t] = True
            decision = decisions[chunk]
            pending = spec.pending(decision)
            unpulled = plan - effects.pulled[t]
            delayed[t] = np.concatenate(
                [decision.state, contexts[chunk], history[t], unpulled, pending]
            )
    if count == len(episode.frames):  # so the last row has no frame of its own
        inputs[count] = inputs[count - 1]
        if last:
            inputs[count] = np.concatenate(
                [last.state, visual, contexts[count], history[count], plans[count][0]]
            )
    return _Read(inputs, delayed, own, is_start, is_seen)


def _histories(added: Array, spec: ResidualSpec) -> list[Array]:
    """The head's history (J,) before each frame, and after the last."""
    return list(accumulate(added.clip(-1, 1), spec.next_history, initial=0 * added[0]))


def _pulled(episode: Episode, spec: ResidualSpec) -> Array:
    """(T, J): the clone's pull at each frame."""
    pulls = [0 * frame.executed if frame.pull is None else frame.pull for frame in episode.frames]
    return spec.scaled(np.stack(pulls))


def _added(episode: Episode, spec: ResidualSpec) -> Array:
    """(T, J): each frame's executed effect, less that of the chunk's own row."""
    frames = episode.frames
    chunks = {d.frame: d.reference for d in episode.decisions}
    rows = [
        frame.executed if frame.chunk not in chunks else chunks[frame.chunk][frame.row]
        for frame in frames
    ]
    executed = np.stack([frame.executed for frame in frames])
    reference = np.stack([frame.reference for frame in frames])
    proposed = np.stack([frame.proposed for frame in frames])
    gaps = spec.scaled(executed - rows)
    before = np.roll(gaps, 1, axis=0)
    # A new chunk has taken in all that was proposed, but not a person's offset or a limit's lag.
    is_steered = np.array([frame.controller == "human" for frame in frames])[:, None]
    lag = np.roll(spec.scaled(executed - proposed) * ~is_steered, 1, axis=0)
    lag[0] = 0
    is_new = [t == 0 or frame.chunk != frames[t - 1].chunk for t, frame in enumerate(frames)]
    before[is_new] = (spec.scaled(reference - rows) + lag)[is_new]
    has_row = np.array([frame.chunk in chunks for frame in frames])[:, None]
    added: Array = np.where(spec.integrates, (gaps - before) * spec.stride, gaps) * has_row
    return added
