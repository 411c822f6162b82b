"""Whether demonstrations are in the robot's keys and units, or in the base's.

Names and sizes usually tell. Where both fit, the numbers are read both ways and compared with the
robot's. Where those do not tell either, the user must say, with `model.demo_units`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.demos import mapping, matching, values
from smoothrl.demos.columns import Match
from smoothrl.demos.dataset import Dataset, Source, refusal
from smoothrl.demos.records import Robot

_SAMPLE = 20  # episodes that are read each way
_CLEARLY = 2.0  # times the least misfit, from which a form is ruled out
_NEGLIGIBLE = 0.01  # added to each misfit, so that two small ones do not differ clearly
_ROUNDING = 1e-4  # in the robot's units, by which two readings of the same numbers may differ


@dataclass(frozen=True)
class Form:
    """One way to read a source, with a match for each of its datasets."""

    name: str
    matches: list[Match]
    units: tuple[str, ...]  # the values of `model.demo_units` that give this reading
    doubt: str | None = None  # if it was stated, and the numbers speak for another

    @property
    def is_the_robots(self) -> bool:
        return "robot" in self.units


@dataclass(frozen=True)
class _Sample:
    """Some episodes, as one form reads them."""

    starts: Array  # (episodes, S)
    states: Array  # (frames, S)
    actions: Array  # (frames, A)

    def equals(self, other: "_Sample") -> bool:
        pairs = [(self.states, other.states), (self.actions, other.actions)]
        return all(np.allclose(ours, theirs, atol=_ROUNDING) for ours, theirs in pairs)


_Measure = Callable[[_Sample, Robot], float]  # of how badly a sample fits the robot


def form_of(source: Source, robot: Robot) -> Form:
    forms = _fitting(source, robot)
    if len(forms) == 1:
        return forms[0]
    sampled = _distinct([(form, _sample(source, form)) for form in forms])
    best = sampled
    for measure in (_far_out_of_range, _far_from_the_robots_start, _far_from_the_state):
        best = _best(best, measure, robot)
    likely = [form for form, _ in best]

    assert robot.mapping
    stated = robot.mapping.demo_units
    for form, _ in sampled:
        if stated in form.units:
            return form if form in likely else _against_the_numbers(form, likely[0])
    # Where every reading is out of range, the check of the bounds has the better message.
    if len(likely) == 1 or all(_far_out_of_range(sample, robot) for _, sample in best):
        return likely[0]
    raise _ambiguous(source, likely)


def are_pictures_turned(source: Source, form: Form, robot: Robot) -> bool:
    """Of a camera that `model.inputs` turns, and that has one name for the robot and the base."""
    assert robot.mapping
    if "robot" not in form.units or "base" not in form.units:
        return not form.is_the_robots
    if robot.mapping.demo_units != "auto":
        return robot.mapping.demo_units != "robot"
    raise refusal(
        source.path,
        "its pictures could be as the robot gives them (robot) or as model.inputs turns them "
        "(base); say which with model.demo_units",
    )


def _against_the_numbers(stated: Form, likely: Form) -> Form:
    doubt = (
        f"it is read {stated.name}, as model.demo_units says, but its numbers fit the robot "
        f"better {likely.name}"
    )
    return replace(stated, doubt=doubt)


def _ambiguous(source: Source, forms: list[Form]) -> InputError:
    readings = " or ".join(f"{form.name} ({form.units[0]})" for form in forms)
    return refusal(
        source.path,
        f"it could be {readings}, and its numbers fit the robot either way; say which with "
        "model.demo_units (a file that the base was trained on is in its units)",
    )


def _distinct(forms: list[tuple[Form, _Sample]]) -> list[tuple[Form, _Sample]]:
    """Forms that give the same numbers are one."""
    kept: list[tuple[Form, _Sample]] = []
    for form, sample in forms:
        for i, (earlier, its_sample) in enumerate(kept):
            if sample.equals(its_sample):
                kept[i] = (replace(earlier, units=earlier.units + form.units), its_sample)
                break
        else:
            kept.append((form, sample))
    return kept


def _best(
    forms: list[tuple[Form, _Sample]], measure: _Measure, robot: Robot
) -> list[tuple[Form, _Sample]]:
    misfits = [measure(sample, robot) + _NEGLIGIBLE for _, sample in forms]
    most = _CLEARLY * min(misfits)
    return [each for each, misfit in zip(forms, misfits, strict=True) if not misfit > most]


def _fitting(source: Source, robot: Robot) -> list[Form]:
    """Those that its headers allow and that differ."""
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
    forms = [Form("in the base's keys and units", matches, ("base",))]
    if origins := mapping.origins(robot, base):
        relative = [replace(each, origins=origins) for each in matches]
        name = "in the base's units, with actions relative to the state"
        forms.append(Form(name, relative, ("base_relative",)))
    try:
        own = _as_the_robots(source, robot)
    except InputError:
        return forms
    if own.matches == matches:
        return [replace(own, units=("robot", "base")), *forms[1:]]
    return [own, *forms]


def _as_the_robots(source: Source, robot: Robot) -> Form:
    matches = [matching.match(dataset, robot) for dataset in source.datasets]
    return Form("in the robot's units", matches, ("robot",))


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
    return float(values.far_out_of_bounds(sample.actions, robot).any())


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


def _distance(first: Array, second: Array) -> float:
    """From 0 to 1, whatever the unit."""
    size = np.abs(first).sum(dtype=float) + np.abs(second).sum(dtype=float)
    return float(np.abs(first - second).sum(dtype=float) / size) if size else 0.0
