"""What the episode viewer plots of one episode: each quantity as a panel, by frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from smoothrl.core.protocols import Array
from smoothrl.monitoring.charts.chart import Span
from smoothrl.records.episode import Episode, Frame

_MOST_FRAMES = 4000  # of an episode; a longer one is thinned
_MOST_CHOICES = 400  # of its decisions among candidates
_MOST_PLOTS = 64  # dimensions of an action or a state
_CHANGED = 1e-5  # action units, by which a command must differ from the proposal to show both


@dataclass(frozen=True)
class Critic:
    """What a version's critic makes of an episode."""

    version: int
    is_chance: bool  # of success; otherwise the values are scaled returns
    values: list[tuple[int, float]]  # each with its frame


@dataclass(frozen=True)
class Reading:
    """The text beside a panel's name. Each `{}` takes its column's entry at the cursor."""

    text: str
    frames: Sequence[float] = ()
    columns: Sequence[Sequence[float | str]] = ()


@dataclass(frozen=True)
class Panel:
    """One quantity. Its lines and dots are each a style, and points (N, 2) of frame and value."""

    name: str
    reading: Reading
    lines: list[tuple[str, Array]] = field(default_factory=list)
    dots: list[tuple[str, Array]] = field(default_factory=list)
    share_span: Span | None = None  # the y axis, for a quantity that is shown in percent

    def values(self) -> Array:
        values = np.concatenate([np.empty(0), *(p[:, 1] for _, p in self.lines + self.dots)])
        finite: Array = values[np.isfinite(values)]
        return finite


@dataclass(frozen=True)
class _Choice:
    """A decision among candidates."""

    frame: int  # the first that it supplied
    scores: Array  # (candidates,)
    passed: Array | None  # (candidates - 1, rows, action): what the others had for those frames


def outcome_panels(episode: Episode, critic: Critic, bound: Array) -> list[Panel]:
    """`bound` (action,) is empty for a head that makes no corrections."""
    frames = _thinned(episode)
    seqs = [frame.seq for frame in frames]
    panels = [_critic_panel(critic)]
    offsets = {frame.seq: frame.goal_offset for frame in frames if frame.goal_offset is not None}
    if offsets:
        distances = [np.linalg.norm(offset) for offset in offsets.values()]
        panels.append(_single("Distance to the goal (m)", list(offsets), distances))
    if bound.any() and bound.shape == frames[0].proposed.shape:
        corrections = np.abs([frame.proposed - frame.reference for frame in frames])
        shares = np.nan_to_num(corrections[:, bound > 0] / bound[bound > 0]).max(axis=1)
        name = "Largest correction, as a share of the bound"
        panels.append(_single(name, seqs, shares, share_span=(0, max(1, shares.max()))))
    panels.append(_scores_panel(_choices(episode)))
    returns = np.cumsum([frame.reward for frame in episode.frames])[seqs]
    if not critic.is_chance or returns[:-1].any():
        panels.append(_single("Return so far", seqs, returns))
    return panels


def action_panels(episode: Episode) -> list[Panel]:
    frames = _thinned(episode)
    seqs = [frame.seq for frame in frames]
    reference = np.array([frame.reference for frame in frames])
    proposed = np.array([frame.proposed for frame in frames])
    executed = np.array([frame.executed for frame in frames])
    passed = [
        (range(choice.frame, choice.frame + len(rows)), rows)
        for choice in _choices(episode)
        if choice.passed is not None
        for rows in choice.passed
    ]
    panels = []
    for i in range(min(executed.shape[1], _MOST_PLOTS)):
        lines = [("passed", _points(at, rows[:, i])) for at, rows in passed if i < rows.shape[1]]
        if (np.abs(executed[:, i] - proposed[:, i]) > _CHANGED).any():
            lines.append(("proposed", _points(seqs, proposed[:, i])))
        lines.append(("executed", _points(seqs, executed[:, i])))
        lines.append(("reference", _points(seqs, reference[:, i])))
        reading = Reading("{}, base {}", seqs, [_column(executed[:, i]), _column(reference[:, i])])
        panels.append(Panel(action_name(episode.labels, i), reading, lines))
    return panels


def state_panels(episode: Episode) -> list[Panel]:
    """The first release recorded a state only with each decision."""
    states = {frame.seq: frame.state for frame in _thinned(episode) if frame.state is not None}
    if not states:
        states = {decision.frame: decision.state for decision in episode.decisions}
    names = episode.labels.get("state_names") or ()
    by_dimension = np.array(list(states.values()), ndmin=2).T[:_MOST_PLOTS]
    return [
        _single(names[i] if i < len(names) else f"state {i}", list(states), values)
        for i, values in enumerate(by_dimension)
    ]


def action_name(labels: dict[str, Sequence[str]], dimension: int) -> str:
    """With its unit, as far as the robot has declared them."""
    names = labels.get("action_names") or ()
    name = names[dimension] if dimension < len(names) else f"action {dimension}"
    units = labels.get("action_units")
    unit = units[dimension % len(units)] if units else ""
    return f"{name} ({unit})" if unit else name


def _critic_panel(critic: Critic) -> Panel:
    name = "Critic's value" if critic.is_chance else "Critic's value, scaled"
    if not critic.version:
        return Panel(name, Reading("no head has been learned yet"))
    if not critic.values:
        why = "this head has no critic, or needs embeddings that only training records"
        return Panel(name, Reading(why))
    seqs, values = zip(*critic.values, strict=True)
    reading = Reading(f"{{}}, by v{critic.version}", seqs, [_column(values)])
    share_span = (0, 1) if critic.is_chance else None
    return Panel(name, reading, [("value", _points(seqs, values))], share_span=share_span)


def _scores_panel(choices: list[_Choice]) -> Panel:
    name = "Candidates' scores, below the chosen one's"
    if not choices:
        return Panel(name, Reading("it had no choice to make"))
    gaps = np.array([(c.frame, score - c.scores.max()) for c in choices for score in c.scores])
    is_chosen = gaps[:, 1] == 0
    counts = [len(choice.scores) for choice in choices]
    reading = Reading("the best of {} ran", [choice.frame for choice in choices], [counts])
    return Panel(name, reading, dots=[("passed", gaps[~is_chosen]), ("chosen", gaps[is_chosen])])


def _choices(episode: Episode) -> list[_Choice]:
    supplied: dict[int | None, list[Frame]] = {}  # by chunk
    for frame in episode.frames:
        supplied.setdefault(frame.chunk, []).append(frame)
    choices = []
    for decision in episode.decisions:
        frames = supplied.get(decision.frame)
        if decision.values is None or not frames:
            continue
        passed = None
        if decision.candidates is not None:
            others = np.delete(decision.candidates, decision.values.argmax(), axis=0)
            rows = [frame.row or 0 for frame in frames]
            passed = others[:, [row for row in rows if row < others.shape[1]]]
        choices.append(_Choice(frames[0].seq, decision.values, passed))
    return choices[:: 1 + len(choices) // _MOST_CHOICES]


def _single(
    name: str, seqs: Sequence[int], values: ArrayLike, share_span: Span | None = None
) -> Panel:
    reading = Reading("{}", seqs, [_column(values)])
    return Panel(name, reading, [("plain", _points(seqs, values))], share_span=share_span)


def _thinned(episode: Episode) -> list[Frame]:
    return episode.frames[:: 1 + len(episode.frames) // _MOST_FRAMES]


def _points(seqs: Sequence[int], values: ArrayLike) -> Array:
    return np.column_stack([seqs, np.asarray(values)])


def _column(values: ArrayLike) -> list[float]:
    """Short and finite, for JSON."""
    return list(np.nan_to_num(np.asarray(values, float)).round(6).tolist())
