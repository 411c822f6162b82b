"""The replay buffer of the robot's episodes, with the demonstrations and examples beside it."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.algorithms.replay import Columns, Replay, joined
from smoothrl.core.protocols import Array, Mask

_DEMO_SHARE = 1 / 5  # drawn from each kind of demonstration, for each of the robot's transitions
_SUCCESSES = 256  # of the robot's own that are kept to imitate
_SUCCESSES_FOR_ACTOR = 128  # fewer where it imitates them, since it has learned since
_SUCCESS_FRAMES = 50_000  # the most that they may have, since each fit copies them
_QUICKEST = 0.7  # the share that the actor imitates, so that it learns no lucky fumble
# That are cloned without a demonstration. A clone of fewer is worse than the base, and its failures
# would count against the later ones.
_FEWEST_SUCCESSES = 40
_FEWEST_EARLY = 5  # beside a takeover, or where episodes are too long for that many to be kept
_COMPARED = 30  # the recent successes that one's length is compared with
_OWN_WEIGHT = 0.5  # of an own success's frame among the examples, beside a demonstration's
_UNLIMITED = 2**62  # rows, since no demonstration is ever dropped
_OF_AN_EXAMPLE = ("inputs", "keypoints", "command", "counts", "reward", "strides")


@dataclass(frozen=True)
class Examples:
    """What the clone learns from: episodes and takeovers in turn, with a row for each frame."""

    inputs: Array  # (N, size): what the head perceived, and then its keypoints
    commands: Array  # (N, J)
    odds: Array  # (N,): of drawing each row, which may be 0
    last_rows: NDArray[np.intp]  # (N,): of each row's episode or takeover
    is_whole: Mask  # (N,): in an episode, after whose end nothing is left to do
    typical_frames: float  # of an episode
    reach: Array  # (J,): the widest range that a demonstration's commands add up to
    demos: int  # how many of the episodes are demonstrations


class Experience:
    """To transitions.py's columns it adds `is_demo`, and `is_exemplary` where the actor imitates.

    The clone's examples are the demonstrations that succeeded, the robot's successes, and a
    person's takeovers. It needs the slow successes too, which are of the harder scenes.
    With `actor_imitates`, the actor learns from those demonstrations and the quicker successes.
    """

    def __init__(
        self, capacity: int, stride: int, tasks: Sequence[str] = (), actor_imitates: bool = False
    ) -> None:
        self.replay = Replay(capacity)
        self._stride = stride
        self._actor_imitates = actor_imitates
        self._demos = Replay(_UNLIMITED)
        self._shown = Replay(_UNLIMITED)  # those that succeeded, as the clone's examples
        self._takeovers = Replay(capacity)  # likewise, only the frames that a person steered
        kept = _SUCCESSES_FOR_ACTOR if actor_imitates else _SUCCESSES
        # By task, or an easy one's successes would be all that is imitated.
        self._success_frames = min(capacity, _SUCCESS_FRAMES)
        self._successes = {
            task: Replay(self._success_frames, episodes=kept) for task in tasks or [""]
        }
        self._lengths = {task: deque[int](maxlen=_COMPARED) for task in self._successes}

    def add(self, columns: Columns, success: bool = False, task: str = "") -> None:
        if not columns:
            return
        self.replay.add(marked(_for_critics(columns), is_demo=False))
        if success:
            lengths = self._lengths[task]
            lengths.append(len(columns["frame"]))
            is_quick = bool(lengths[-1] <= np.quantile(lengths, _QUICKEST))
            self._successes[task].add(marked(columns, is_demo=True, is_exemplary=is_quick))

    def add_takeovers(self, columns: Columns, shown: Mask) -> None:
        """`shown` (T,) is by frame. A rescue is slow and may fail later, and is wanted anyway."""
        if not columns:
            return
        rows = np.flatnonzero(shown[: len(columns["frame"]) - 1])
        if len(rows):
            steered = {name: column[rows] for name, column in _as_example(columns).items()}
            steered["strides"][np.diff(rows, append=-1) != 1] = 0  # as an episode's last row has
            self._takeovers.add(steered)

    def add_demo(self, columns: Columns, success: bool) -> None:
        if not columns:
            return
        is_exemplary = success and self._actor_imitates
        self._demos.add(marked(_for_critics(columns), is_demo=True, is_exemplary=is_exemplary))
        if success:
            self._shown.add(_as_example(columns))

    @property
    def recent_successes(self) -> float:
        """How many of the robot's own a task has had, on average, each counted up to 30."""
        return float(np.mean([len(lengths) for lengths in self._lengths.values()]))

    def examples(self, perceived_size: int) -> Examples | None:
        """None while there is too little to clone."""
        own = [part for part in self._successes.values() if len(part)]
        if not (len(self._shown) or all(map(self._is_enough, self._successes.values()))):
            return None
        parts = []
        for part in (self._shown, self._takeovers, *own):
            if len(part):
                columns = _as_example(part.everything())
                weight = _OWN_WEIGHT if part in own else 1
                is_whole = np.full(len(part), part is not self._takeovers)
                parts.append(columns | {"odds": weight * columns["counts"], "is_whole": is_whole})
        columns = joined(parts)
        if not columns["odds"].any():
            return None
        ends = np.flatnonzero(columns["strides"] == 0)
        lengths = np.diff(ends, prepend=-1)
        inputs = columns["inputs"][:, :perceived_size]
        if "keypoints" in columns:
            inputs = np.hstack([inputs, columns["keypoints"]])
        return Examples(
            inputs=inputs,
            commands=columns["command"],
            odds=columns["odds"],
            last_rows=ends.repeat(lengths),
            is_whole=columns["is_whole"] == 1,
            typical_frames=float(np.median(lengths[columns["is_whole"][ends] == 1])),
            reach=np.max([0 * columns["command"][0], *map(_travel, self._shown)], axis=0),
            demos=self._shown.episodes,
        )

    def _is_enough(self, successes: Replay) -> bool:
        """Of one task, to be cloned without a demonstration."""
        if len(self._takeovers) or len(successes) > self._success_frames / 2:
            return successes.episodes >= _FEWEST_EARLY
        return successes.episodes >= _FEWEST_SUCCESSES

    def arrays(self, name: str) -> dict[str, Any]:
        """All but the user's demonstrations, which are read afresh."""
        arrays = self.replay.arrays(name)
        if len(self._takeovers):
            arrays |= self._takeovers.arrays("takeovers")
        for i, task in enumerate(self._successes):
            arrays |= self._successes[task].arrays(f"successes{i or ''}")
            arrays[f"lengths{i or ''}"] = np.array(self._lengths[task], np.int64)
        return arrays

    def restore(self, arrays: Mapping[str, Any], name: str) -> None:
        self.replay.restore(arrays, name)
        if "takeovers.sizes" in arrays:
            self._takeovers.restore(arrays, "takeovers")
        for i, task in enumerate(self._successes):
            self._successes[task].restore(arrays, f"successes{i or ''}")
            self._lengths[task].extend(arrays[f"lengths{i or ''}"].tolist())

    def everything(self) -> Columns:
        return joined([part.everything() for part in (self.replay, self._demos) if len(part)])

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Columns, Columns]:
        """About `size` transitions; and apart, the rows of their episodes that start a chunk.

        An episode gives every stride-th row and its last, so each row leads to the next.
        """
        parts = [self.replay.sample(size * self._stride, rng)]
        kinds = [(self._demos, _DEMO_SHARE)]
        if self._actor_imitates:
            kinds += [(own, _DEMO_SHARE / len(self._successes)) for own in self._successes.values()]
        for demos, share in kinds:
            if len(demos):
                shown = demos.sample(round(size * self._stride * share), rng, favour_recent=False)
                odds = shown["share"] * (1 if demos is self._demos else shown["is_exemplary"])
                weight = parts[0]["share"].sum() * share
                parts.append(shown | {"share": odds * weight / (odds.sum() or 1)})
        columns = joined(parts)
        is_last = columns["strides"] == 0
        episode_of_row = is_last.cumsum() - is_last
        phases = rng.integers(self._stride, size=is_last.sum())[episode_of_row]
        kept = is_last | (columns["frame"] % self._stride == phases)
        is_start = (columns["is_start"] == 1) & (columns["is_demo"] == 0)
        return (
            {name: column[kept] for name, column in columns.items()},
            {name: columns[name][is_start] for name in ("inputs", "delayed")},
        )


def marked(columns: Columns, is_demo: bool, is_exemplary: bool = False) -> Columns:
    marks = {"is_demo": is_demo, "is_exemplary": is_exemplary}
    return columns | {name: np.full_like(columns["own"], mark) for name, mark in marks.items()}


def _travel(columns: Columns) -> Array:
    commands = columns["command"]
    travel: Array = np.ptp(np.concatenate([0 * commands[:1], commands.cumsum(axis=0)]), axis=0)
    return travel


def _as_example(columns: Columns) -> Columns:
    return {name: column for name, column in columns.items() if name in _OF_AN_EXAMPLE}


def _for_critics(columns: Columns) -> Columns:
    """They read no keypoints, which would take most of the memory."""
    return {name: column for name, column in columns.items() if name != "keypoints"}
