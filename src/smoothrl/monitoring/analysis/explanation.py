"""What a recording says of why its episode went as it did. It knows nothing of any one task."""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from smoothrl.control.head import Head
from smoothrl.core.protocols import Array
from smoothrl.perception.cameras import Sight
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.episode_summary import EpisodeSummary

_AT_BOUND = 0.9  # of the bound, which a squashed correction never quite reaches
_OFTEN = 0.3  # of the frames, from which a correction at its bound is worth a sentence
_FALL = 0.15  # in the chance of success, from which a fall is worth one
_INSTEAD = {
    "reserve": "a chunk was late, and the last one's reserve ran",
    "hold": "no row was left, and the robot held still",
    "human": "a person steered",
    "fallback": "the local policy acted alone",
}


def values_of(episode: Episode, head: Head, by_success: bool) -> list[tuple[int, float]]:
    """The critic's value at each frame where a chunk's rows start, while the outcome is open."""
    decisions = {decision.frame: decision for decision in episode.decisions}
    values = []
    for frame in takewhile(lambda frame: not frame.outcome_fixed, episode.frames):
        if frame.row is None:
            continue
        if decision := decisions.pop(frame.chunk or 0, None):
            state = decision.state if frame.state is None else frame.state
            if frame.reduced:
                missing = frozenset(frame.missing_cameras or ())
                head.see(Sight(frame.reduced, frame.picture_age or 0, missing))
            elif head.spec.visual_size:
                continue
            value = head.value(decision, frame.row, state)
            if value is not None:
                values.append((frame.seq, _sigmoid(value) if by_success else value))
    return values


def _sigmoid(logit: float) -> float:
    """By way of tanh, which does not overflow."""
    return float((1 + np.tanh(logit / 2)) / 2)


def findings(
    episode: Episode, summary: EpisodeSummary, bound: Array, values: list[tuple[int, float]]
) -> Iterator[str]:
    """Sentences, with the one about its end first. `values` are chances of success."""
    yield from _of_the_goal(episode)
    yield from _of_the_ending(episode, summary)
    yield from _of_the_critic(episode, values)
    yield from _of_control(episode, summary)
    yield from _of_the_bound(episode, bound)


def _of_the_goal(episode: Episode) -> Iterator[str]:
    frames = episode.frames
    offsets = {frame.seq: frame.goal_offset for frame in frames if frame.goal_offset is not None}
    if offsets:
        distances = {seq: float(np.linalg.norm(offset)) for seq, offset in offsets.items()}
        last = max(distances)
        nearest = min(distances, key=distances.__getitem__)
        if not episode.success:
            yield f"It ended {_from_goal(offsets[last])}."
        if episode.success or distances[nearest] < 0.8 * distances[last]:
            yield f"It came nearest at frame {nearest}: {_from_goal(offsets[nearest])}."


def _of_the_ending(episode: Episode, summary: EpisodeSummary) -> Iterator[str]:
    frames = episode.frames
    if episode.ending == "truncated" and not episode.success:
        yield f"It reached its time limit, after {len(frames)} frames."
    if episode.ending == "cut_short":
        yield "It was cut short by a stop, a pause or a fault, so it does not count."
    if episode.is_marked:
        yield "The operator gave the verdict."
    if episode.is_detected:
        yield f"The detector gave the verdict, with a {episode.detected:.0%} chance of success."
    if summary.lost_success:
        yield "The robot reported success, and then took it back."
    fixed = next((frame.seq for frame in frames if frame.outcome_fixed), None)
    if fixed is not None:
        yield f"From frame {fixed} on, no action could change the outcome."


def _of_the_critic(episode: Episode, values: list[tuple[int, float]]) -> Iterator[str]:
    if episode.success is False and episode.ending in TRIAL_ENDINGS and len(values) > 1:
        steepest = int(np.diff([value for _, value in values]).argmin())
        start, before = values[steepest]
        end, after = values[steepest + 1]
        if before - after > _FALL:
            fall = f"from {before:.0%} to {after:.0%}"
            yield f"The critic's value fell most between frames {start} and {end}, {fall}."


def _of_control(episode: Episode, summary: EpisodeSummary) -> Iterator[str]:
    frames = episode.frames
    for controller, what in _INSTEAD.items():
        if seqs := [frame.seq for frame in frames if frame.controller == controller]:
            yield f"In {_frames(len(seqs))}, first at frame {seqs[0]}, {what}."
    if missing := sorted({camera for frame in frames for camera in frame.missing_cameras or ()}):
        count = _frames(summary.missing_picture_ticks)
        yield f"In {count} the head had no recent picture from {', '.join(missing)}."
    if summary.clipped_ticks:
        yield f"The safety filter or the driver changed {_frames(summary.clipped_ticks)}."
    if summary.missed_ticks:
        yield f"In {_frames(summary.missed_ticks)} the command was more than a period late."


def _of_the_bound(episode: Episode, bound: Array) -> Iterator[str]:
    corrections = np.abs([frame.proposed - frame.reference for frame in episode.frames])
    if corrections.shape[1:] == bound.shape:
        shares = ((corrections > _AT_BOUND * bound) & (bound > 0)).mean(axis=0)
        i = int(shares.argmax())
        if shares[i] > _OFTEN:
            names = episode.labels.get("action_names")
            name = names[i] if names else f"action {i}"
            yield f"The correction of {name} was at its bound in {shares[i]:.0%} of the frames."


def _from_goal(offset: Array) -> str:
    """The offset (3,) is in metres."""
    distance = float(np.linalg.norm(offset))
    if distance < 0.01:
        scale, unit = 1000, "mm"
    elif distance < 1:
        scale, unit = 100, "cm"
    else:
        scale, unit = 1, "m"
    parts = ", ".join(
        f"{axis} {scale * value:+.1f}" for axis, value in zip("xyz", offset, strict=True)
    )
    return f"{scale * distance:.1f} {unit} from the goal ({parts})"


def _frames(count: int) -> str:
    return "1 frame" if count == 1 else f"{count} frames"
