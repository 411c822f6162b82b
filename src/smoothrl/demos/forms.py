"""Whether demonstrations are in the robot's keys and units, or in the base's.

Names and sizes usually tell. Where both fit, the numbers are read both ways and compared with the
robot's. Where those do not tell either, the likelier form is taken, and the user is told.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.demos import mapping, matching, values
from smoothrl.demos.columns import Match
from smoothrl.demos.dataset import Dataset, Source
from smoothrl.demos.records import Robot

_SAMPLE = 20  # episodes that are read each way
_CLEARLY = 2.0  # times the least misfit, from which a form is ruled out
_NEGLIGIBLE = 0.01  # added to each misfit, so that two small ones do not differ clearly
_USUAL_REACH = 0.25  # of the range; demonstrations cover at least this in some dimension
_OVERSHOOT = 0.1  # of the range, by which a recording may pass a bound before the robot clips


@dataclass(frozen=True)
class Form:
    """One way to read a source, with a match for each of its datasets."""

    name: str
    matches: list[Match]
    is_the_robots: bool = False
    doubt: str | None = None  # if nothing has told it from another


@dataclass(frozen=True)
class _Sample:
    """Some episodes, as one form reads them."""

    starts: Array  # (episodes, S)
    states: Array  # (frames, S)
    actions: Array  # (frames, A)


_Measure = Callable[[_Sample, Robot], float]  # of how badly a sample fits the robot


def form_of(source: Source, robot: Robot) -> Form:
    forms = _fitting(source, robot)
    if len(forms) == 1:
        return forms[0]
    left = [(form, _sample(source, form)) for form in forms]
    for measure in (_far_out_of_range, _far_from_the_robots_start, _far_from_the_state):
        left = _best(left, measure, robot)
    if len(left) == 1:
        return left[0][0]
    # Bounds may be tighter or far wider than what was demonstrated, so these only hint.
    form, _ = _best(_best(left, _out_of_range, robot), _unused_range, robot)[0]
    doubt = (
        f"it could be {' or '.join(each.name for each, _ in left)}, and is taken to be "
        f"{form.name}; if that is wrong, use the demonstrations that the base was trained on"
    )
    return replace(form, doubt=doubt)


def _best(
    forms: list[tuple[Form, _Sample]], measure: _Measure, robot: Robot
) -> list[tuple[Form, _Sample]]:
    misfits = [measure(sample, robot) + _NEGLIGIBLE for _, sample in forms]
    most = _CLEARLY * min(misfits)
    return [each for each, misfit in zip(forms, misfits, strict=True) if not misfit > most]


def _fitting(source: Source, robot: Robot) -> list[Form]:
    """Those that its headers allow and that differ, with the likeliest first."""
    first = source.datasets[0]
    base = robot.mapping
    if base is None or first.is_export:
        return [_as_the_robots(source, robot)]
    try:
        matches = [mapping.match(dataset, robot, base) for dataset in source.datasets]
    except InputError as error:
        try:
            return [_as_the_robots(source, robot)]
        except InputError:
            if mapping.has_its_keys(first, base):
                raise error from None
            raise
    forms = [Form("in the base's keys and units", matches)]
    if origins := mapping.origins(robot, base):
        relative = [replace(each, origins=origins) for each in matches]
        forms.append(Form("in the base's units, with actions relative to the state", relative))
    try:
        own = _as_the_robots(source, robot)
    except InputError:
        return forms
    if own.matches == matches:
        return [own, *forms[1:]]
    if first.whole_state:  # our own layout, which is defined in the robot's terms
        return [own, *forms]
    return [*forms, own]


def _as_the_robots(source: Source, robot: Robot) -> Form:
    matches = [matching.match(dataset, robot) for dataset in source.datasets]
    return Form("in the robot's units", matches, is_the_robots=True)


def _sample(source: Source, form: Form) -> _Sample:
    def numbers(dataset: Dataset, match: Match) -> Iterator[tuple[Array, Array]]:
        values.check_numbers(dataset, match.keys, match.layout)
        return map(match.numbers, dataset.episodes(match.keys, [], match.layout))

    pairs = zip(source.datasets, form.matches, strict=True)
    episodes = (episode for dataset, match in pairs for episode in numbers(dataset, match))
    states, actions = zip(*islice(episodes, _SAMPLE), strict=True)
    starts = np.stack([each[0] for each in states])
    return _Sample(starts, np.concatenate(states), np.concatenate(actions))


def _far_out_of_range(sample: _Sample, robot: Robot) -> float:
    """1 if it would be refused."""
    return float(_out_of_range(sample, robot, overshoot=1) > 0)


def _out_of_range(sample: _Sample, robot: Robot, overshoot: float = _OVERSHOOT) -> float:
    """The share of the frames."""
    low = np.array(robot.low, float)
    high = np.array(robot.high, float)
    margin = overshoot * (high - low) + 1e-4  # a fixed dimension still has rounding
    is_out = (sample.actions < low - margin) | (sample.actions > high + margin)
    return float(is_out.any(axis=1).mean())


def _far_from_the_robots_start(sample: _Sample, robot: Robot) -> float:
    assert robot.mapping
    first = robot.mapping.first_state
    own = np.array([value for key in robot.state_shapes for value in first.get(key, ())])
    if own.shape != sample.starts.shape[1:]:
        return 0.0
    return min(_distance(start, own) for start in sample.starts)


def _far_from_the_state(sample: _Sample, robot: Robot) -> float:
    """A joint is always near its target."""
    assert robot.mapping
    origins = mapping.origins(robot, robot.mapping)
    if origins:
        states = sample.states[:, list(origins.values())]
        gaps = sample.actions[:, list(origins)] - states
        return float(np.abs(gaps).sum() / max(np.abs(states).sum(), 1e-9))
    if robot.space.is_delta.any() or sample.states.shape != sample.actions.shape:
        return 0.0
    return _distance(sample.actions, sample.states)


def _unused_range(sample: _Sample, robot: Robot) -> float:
    """1 for a usual reach. It rules a form out only beside one that has that."""
    widths = np.array(robot.high, float) - np.array(robot.low, float)
    is_telling = (widths > 0) & ~robot.space.is_binary
    reach = (np.ptp(sample.actions, axis=0)[is_telling] / widths[is_telling]).max(initial=1e-9)
    return float(np.clip(_USUAL_REACH / reach, 1, 1.25 * _CLEARLY))


def _distance(first: Array, second: Array) -> float:
    """From 0 to 1, whatever the unit."""
    size = np.abs(first).sum(dtype=float) + np.abs(second).sum(dtype=float)
    return float(np.abs(first - second).sum(dtype=float) / size) if size else 0.0
