"""A dataset that is in the robot's keys and units, matched to it by names and sizes."""

import math
from collections.abc import Mapping, Sequence

from smoothrl.core.errors import InputError
from smoothrl.demos import naming, values
from smoothrl.demos.columns import Column, Match, columns_of
from smoothrl.demos.dataset import Actions, Dataset, Part, joined_feature, listed, refusal
from smoothrl.demos.records import Robot, Shape


def match(dataset: Dataset, robot: Robot) -> Match:
    layout, actions = action_columns(dataset, robot)
    return Match(state_columns(dataset, robot), layout, actions)


def state_columns(dataset: Dataset, robot: Robot) -> list[Column]:
    shapes = robot.state_shapes
    size = sum(map(math.prod, shapes.values()))
    if not size:
        return []
    is_flat = [naming.words(key)[-1] for key in shapes] == ["state"]
    own = [dataset.state_parts[key] for key in shapes if key in dataset.state_parts]
    columns = [column for part in own for column in columns_of(dataset, part)]
    has_more = len(dataset.state_parts) > len(shapes)  # such as keys that the head ignores
    if has_more and len(own) == len(shapes) and len(columns) == size:
        return columns
    if dataset.whole_state:
        choices: list[list[tuple[str, ...]]] = [[(dataset.whole_state,)]]
    elif is_flat and dataset.flat_states():
        choices = dataset.flat_states()
    else:
        return _in_order(dataset, robot, parts_by_name(dataset, shapes))
    if named := _picked_by_name(dataset, robot, choices, size):
        return named
    return _in_order(dataset, robot, [Part(key) for key in _fitting(dataset, choices, size)])


def parts_by_name(dataset: Dataset, shapes: Mapping[str, Shape]) -> list[Part]:
    """One for each of these keys of the robot's state."""
    found = {key: naming.require(dataset, key, is_camera=False) for key in shapes}
    naming.check_distinct(dataset, found)
    for key, part in found.items():
        ours = shapes[key]
        theirs = naming.feature_of(dataset, part).shape
        is_transposed = len(ours) == len(theirs) and ours != theirs
        if is_transposed or math.prod(ours) != math.prod(theirs):
            raise refusal(
                dataset.path,
                f"its '{part.key}' has shape {theirs} and the robot's '{key}' has {ours}; "
                "record the same values that the robot observes",
            )
    return list(found.values())


def is_of_its_kind(actions: Actions, robot: Robot) -> bool:
    """Whether both take motions, or both targets. Most dimensions decide, as a gripper differs."""
    if not (actions.controller and robot.modes):
        return True
    space = robot.space
    moves = (space.is_delta | space.drives)[~space.is_binary]
    if 2 * moves.sum() == len(moves):
        return True
    return bool(2 * moves.sum() > len(moves)) == (actions.controller.mode != "position")


def of_another_kind(dataset: Dataset, actions: Actions, robot: Robot) -> InputError:
    controller = actions.controller
    assert controller
    return refusal(
        dataset.path,
        f"it says {controller.said}, so its action mode is {controller.mode}, and the robot's is "
        f"{', '.join(dict.fromkeys(robot.modes))}; if the robot takes such actions, set "
        f"environment.action_mode={controller.mode}, or else use its own demonstrations",
    )


def action_columns(dataset: Dataset, robot: Robot) -> tuple[int, list[Column]]:
    names = robot.declared.get("action_names") or ()
    fitting = [
        (i, actions)
        for i, actions in enumerate(dataset.layouts)
        if actions.feature.size == robot.action_size
        or naming.places_of(names, actions.feature.names)
    ]
    for i, actions in fitting:
        if is_of_its_kind(actions, robot):
            order = _order(dataset, robot, "action_names", actions.feature.names)
            return i, [Column(index) for index in order or range(robot.action_size)]
    if fitting:
        raise of_another_kind(dataset, fitting[0][1], robot)
    if len(dataset.action.shape) > 1:
        raise refusal(
            dataset.path,
            f"a frame's action has shape {dataset.action.shape} and the robot's has "
            f"{robot.action_size} dimensions; store each episode apart, with one action a frame",
        )
    raise refusal(
        dataset.path,
        f"its actions have {dataset.action.size} dimensions and the robot's have "
        f"{robot.action_size}; choose the robot's with model.actions.columns, or use "
        "demonstrations of this robot",
    )


def _picked_by_name(
    dataset: Dataset, robot: Robot, choices: list[list[tuple[str, ...]]], size: int
) -> list[Column]:
    """Where the file names all of the robot's dimensions, it may have others too."""
    ours = robot.declared.get("state_names") or ()
    for keys in (keys for equals in choices for keys in equals):
        theirs = joined_feature([dataset.features[key] for key in keys]).names
        places = naming.places_of(ours, theirs)
        if places and len(places) == size:
            columns = [column for key in keys for column in columns_of(dataset, Part(key))]
            return [columns[place] for place in places]
    return []


def _fitting(dataset: Dataset, choices: list[list[tuple[str, ...]]], size: int) -> list[str]:
    sizes: dict[tuple[str, ...], int] = {}
    for equals in choices:
        sizes |= {keys: sum(dataset.features[key].size for key in keys) for keys in equals}
        fitting = [keys for keys in equals if sizes[keys] == size]
        if len(fitting) == 1:
            return list(fitting[0])
        if fitting:
            raise refusal(
                dataset.path,
                f"the robot's state has {size} dimensions, and so has each of "
                f"{listed([' + '.join(keys) for keys in fitting])}; give the robot a dict "
                "observation with the file's keys, or map its state to one in model.inputs",
            )
    offered = ", ".join(f"'{' + '.join(keys)}' has {count}" for keys, count in sizes.items())
    raise refusal(
        dataset.path,
        f"the robot's state has {size} dimensions and the file's {offered}; "
        "record the same values that the robot observes, or map them in model.inputs",
    )


def _in_order(dataset: Dataset, robot: Robot, parts: Sequence[Part]) -> list[Column]:
    """A robot's `state_names` name either all of its state, or only its `state` key."""
    features = [naming.feature_of(dataset, part) for part in parts]
    values.check_width(joined_feature(features).size, "state", dataset.path)
    groups = [columns_of(dataset, part) for part in parts]
    count = len(robot.declared.get("state_names") or ())
    if count == sum(map(len, groups)):
        columns = [column for group in groups for column in group]
        order = _order(dataset, robot, "state_names", joined_feature(features).names)
        return [columns[i] for i in order or range(count)]
    columns = []
    for part, feature, group in zip(parts, features, groups, strict=True):
        is_named = naming.words(part.key)[-1] == "state" and count == len(group)
        order = _order(dataset, robot, "state_names", feature.names) if is_named else []
        columns += [group[i] for i in order or range(len(group))]
    return columns


def _order(dataset: Dataset, robot: Robot, kind: str, theirs: list[str] | None) -> list[int]:
    """Empty unless both sides name their dimensions."""
    ours = list(robot.declared.get(kind) or ())
    if places := naming.places_of(ours, theirs):
        return places
    if not theirs or len(ours) != len(theirs) or ours == theirs or naming.are_placeholders(theirs):
        return []
    key = "model.actions.columns" if kind == "action_names" else "model.inputs"
    raise refusal(
        dataset.path,
        f"the robot's {kind} are {listed(ours)} and the file's are {listed(theirs)}; if they are "
        f"the same joints in the same calibration, say which is which in {key}",
    )
