"""A dataset that is in the base's keys and units, matched by `model.inputs` and `model.actions`.

The actions are converted as the base's own are. The inputs' recipes are undone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from smoothrl.config.schema import ActionsConfig, InputConfig
from smoothrl.demos import matching, naming
from smoothrl.demos.columns import Column, Match, OfQuaternion, columns_of
from smoothrl.demos.dataset import Actions, Dataset, Part, listed, refusal
from smoothrl.demos.records import Robot
from smoothrl.records.base_mapping import BaseMapping

Dimension = tuple[str, int]  # a key of the robot's, and a place in it
_Origin = Column | OfQuaternion


def match(dataset: Dataset, robot: Robot, mapping: BaseMapping) -> Match:
    """With its actions taken as absolute."""
    layout, actions = _actions(dataset, robot, mapping)
    return Match(_state(dataset, robot, mapping), layout, actions)


def origins(robot: Robot, mapping: BaseMapping) -> dict[int, int]:
    """From each action that the base gives relative to the state, to that dimension of it."""
    stated = mapping.action_config
    places = {dimension: i for i, dimension in enumerate(_dimensions(robot))}
    return {
        i: places[stated.relative_to, i]
        for i in range(robot.action_size)
        if stated.relative_to and _at(stated.relative, i) and (stated.relative_to, i) in places
    }


def has_its_keys(dataset: Dataset, mapping: BaseMapping) -> bool:
    return any(naming.find(dataset, name, is_camera=False) for name in mapping.recipes)


def _state(dataset: Dataset, robot: Robot, mapping: BaseMapping) -> Sequence[_Origin]:
    found: dict[Dimension, _Origin] = {}
    for name, recipe in mapping.recipes.items():
        is_numbers = all(key in mapping.first_state for key in recipe.source)
        part = naming.find(dataset, name, is_camera=False) if is_numbers else None
        if part:
            found = _undone(dataset, robot, mapping, recipe, part) | found
    if not found:
        return matching.state_columns(dataset, robot)

    lacking = {key for key, place in _dimensions(robot) if (key, place) not in found}
    shapes = {key: shape for key, shape in robot.state_shapes.items() if key in lacking}
    if unknown := [key for key in shapes if not naming.find(dataset, key, is_camera=False)]:
        raise refusal(
            dataset.path,
            f"it has the base's inputs, which do not hold all of the robot's {listed(unknown)}; "
            "leave that out of what the head reads with train.ignore",
        )
    for key, part in zip(shapes, matching.parts_by_name(dataset, shapes), strict=True):
        found |= {(key, i): column for i, column in enumerate(columns_of(dataset, part))}
    return [found[dimension] for dimension in _dimensions(robot)]


def _undone(
    dataset: Dataset, robot: Robot, mapping: BaseMapping, recipe: InputConfig, part: Part
) -> dict[Dimension, _Origin]:
    """The robot's dimensions that one of the base's inputs is made of."""
    names = _names(robot)
    made_of = []
    for key in recipe.source:
        own = [(key, i) for i in range(len(mapping.first_state[key]))]
        # The state is put in the order of the base's names before the recipe is followed.
        order = naming.places_of(mapping.state_names, [names.get(each, "") for each in own])
        made_of += [own[i] for i in order or range(len(own))]
    if recipe.columns:
        made_of = [made_of[i] for i in recipe.columns]

    # Each quaternion has become three numbers.
    size = len(made_of) - len(recipe.axis_angle)
    feature = naming.feature_of(dataset, part)
    places = None
    if not recipe.axis_angle:
        places = naming.places_of([names.get(each, "") for each in made_of], feature.names)
    if not places and feature.size != size:
        raise refusal(
            dataset.path,
            f"its '{part.key}' has {feature.size} dimensions and model.inputs makes it of "
            f"{size}; use the demonstrations that this base was trained on",
        )
    stored = columns_of(dataset, part)
    columns = [_unscaled(stored[place], recipe, i) for i, place in enumerate(places or range(size))]
    found: list[_Origin | None] = list(columns)
    for done, start in enumerate(sorted(recipe.axis_angle)):
        vector = tuple(column for column in columns[start - done : start - done + 3] if column)
        found[start : start + 3] = [
            OfQuaternion(vector, component) if len(vector) == 3 else None for component in range(4)
        ]
    return {each: origin for each, origin in zip(made_of, found, strict=True) if origin}


def _unscaled(column: Column, recipe: InputConfig, i: int) -> Column | None:
    """None where the recipe has multiplied by 0."""
    scale = _at(recipe.scale, i)
    if not scale:
        return None
    return replace(column, scale=1 / scale, offset=-_at(recipe.offset, i) / scale)


def _actions(dataset: Dataset, robot: Robot, mapping: BaseMapping) -> tuple[int, list[Column]]:
    stated = mapping.action_config
    for layout, actions in enumerate(dataset.layouts):
        places = _action_places(actions, robot, mapping)
        if not places:
            continue
        if not (stated.relative_to or matching.is_of_its_kind(actions, robot)):
            continue
        return layout, [
            Column(place, scale=_at(stated.scale, i), offset=_at(stated.offset, i))
            for i, place in enumerate(places)
        ]
    if stated == ActionsConfig():
        return matching.action_columns(dataset, robot)
    if not matching.is_of_its_kind(dataset.layouts[0], robot):
        raise matching.of_another_kind(dataset, dataset.layouts[0], robot)
    needed = max(stated.columns) + 1 if stated.columns else robot.action_size
    raise refusal(
        dataset.path,
        f"its actions have {dataset.action.size} dimensions and model.actions takes {needed}; "
        "use the demonstrations that this base was trained on",
    )


def _action_places(actions: Actions, robot: Robot, mapping: BaseMapping) -> list[int] | None:
    """Where the file has each of the robot's dimensions."""
    stated = mapping.action_config
    # GR00T's server joins the modalities that it was trained on, which may be only some.
    if mapping.action_keys and all(key in actions.parts for key in mapping.action_keys):
        bases: Sequence[int] = [i for key in mapping.action_keys for i in actions.parts[key]]
    else:
        bases = range(actions.feature.size)
    if stated.columns:
        return [bases[i] for i in stated.columns] if max(stated.columns) < len(bases) else None

    ours = robot.declared.get("action_names") or ()
    theirs = actions.feature.names
    if places := naming.places_of(ours, theirs):
        return places
    is_named_otherwise = ours and theirs and not naming.are_placeholders(theirs)
    if is_named_otherwise and stated == ActionsConfig():
        return None
    places = naming.places_of(ours, mapping.action_names)
    if places and len(mapping.action_names) == len(bases):
        return [bases[i] for i in places]
    return list(bases) if len(bases) == robot.action_size else None


def _dimensions(robot: Robot) -> list[Dimension]:
    shapes = robot.state_shapes
    return [(key, i) for key, shape in shapes.items() for i in range(math.prod(shape))]


def _names(robot: Robot) -> dict[Dimension, str]:
    """A robot's `state_names` name either all of its state, or only its `state` key."""
    names = robot.declared.get("state_names") or ()
    named = _dimensions(robot)
    if len(named) != len(names):
        named = [(key, i) for key, i in named if naming.words(key)[-1] == "state"]
    return dict(zip(named, names, strict=True)) if len(named) == len(names) else {}


def _at(stated: Sequence[float], i: int) -> float:
    """The config has one value for all dimensions, or one for each."""
    return stated[i % len(stated)]
