"""Which of a dataset's features is which of the robot's keys, and in what order of dimensions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from smoothrl.demos.dataset import Dataset, refusal
from smoothrl.demos.records import Robot, Shape

_MOST_LISTED = 32  # names in one error message
_LEROBOT_NAMES = {
    "agent_pos": "observation.state",
    "env_state": "observation.environment_state",
    "pixels": "observation.image",
}


@dataclass(frozen=True)
class Match:
    """Where a dataset has each thing that the robot observes and commands."""

    state: list[str]  # the features that, joined, hold the robot's state
    state_order: list[int]  # where each of the robot's dimensions is among theirs
    action_order: list[int]
    cameras: dict[str, str]  # the robot's key to the feature


def match(dataset: Dataset, robot: Robot, images: bool) -> Match:
    if dataset.action.size != robot.action_size and len(dataset.action.shape) > 1:
        raise refusal(
            dataset.path,
            f"a frame's action has shape {dataset.action.shape} and the robot's has "
            f"{robot.action_size} dimensions; store each episode apart, with one action a frame",
        )
    if dataset.action.size != robot.action_size:
        raise refusal(
            dataset.path,
            f"its actions have {dataset.action.size} dimensions and the robot's have "
            f"{robot.action_size}; use demonstrations of this robot",
        )
    state = _state_features(dataset, robot.state_shapes)
    action_order = _order(dataset, robot, "action_names", dataset.action.names)
    return Match(
        state,
        _state_order(dataset, robot, state),
        action_order or list(range(robot.action_size)),
        cameras_named(dataset, robot.camera_shapes) if images else {},
    )


def cameras_named(dataset: Dataset, shapes: Mapping[str, Shape]) -> dict[str, str]:
    """From each of the robot's keys to the dataset's feature."""
    return _by_name(dataset, shapes, is_camera=True)


def _state_features(dataset: Dataset, shapes: Mapping[str, Shape]) -> list[str]:
    size = sum(map(math.prod, shapes.values()))
    if not size:
        return []
    if dataset.whole_state:
        return _fitting(dataset, [[(dataset.whole_state,)]], size)
    is_flat = [_words(key)[-1] for key in shapes] == ["state"]
    if is_flat and dataset.flat_states():
        return _fitting(dataset, dataset.flat_states(), size)
    found = _by_name(dataset, shapes, is_camera=False)
    for key, name in found.items():
        ours = shapes[key]
        theirs = dataset.features[name].shape
        is_transposed = len(ours) == len(theirs) and ours != theirs
        if is_transposed or math.prod(ours) != math.prod(theirs):
            raise refusal(
                dataset.path,
                f"its '{name}' has shape {theirs} and the robot's '{key}' has {ours}; "
                "record the same values that the robot observes",
            )
    return list(found.values())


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
                f"{_listed([' + '.join(keys) for keys in fitting])}; name the right one 'state', "
                "or give the robot a dict observation with the file's keys",
            )
    offered = ", ".join(f"'{' + '.join(keys)}' has {count}" for keys, count in sizes.items())
    raise refusal(
        dataset.path,
        f"the robot's state has {size} dimensions and the file's {offered}; "
        "record the same values that the robot observes",
    )


def _by_name(dataset: Dataset, shapes: Mapping[str, Shape], is_camera: bool) -> dict[str, str]:
    kind = "camera" if is_camera else "key"
    names = [name for name, feature in dataset.features.items() if feature.is_camera == is_camera]
    found: dict[str, str] = {}
    for key in shapes:
        candidates = _candidates(key, names)
        if not candidates:
            raise refusal(
                dataset.path,
                f"the robot has the {kind} '{key}' and the file has {_listed(names) or 'none'}; "
                + ("give both the same name" if names else "use demonstrations that have it"),
            )
        if len(candidates) > 1:
            raise refusal(
                dataset.path,
                f"the robot's {kind} '{key}' could be any of {_listed(candidates)}; "
                "give it the full name of the right one",
            )
        if rivals := [other for other, name in found.items() if name == candidates[0]]:
            raise refusal(
                dataset.path,
                f"its '{candidates[0]}' could be the robot's '{rivals[0]}' or '{key}'; "
                f"store each {kind} under the robot's name for it",
            )
        found[key] = candidates[0]
    return found


def _candidates(key: str, names: Sequence[str]) -> list[str]:
    if key in names:
        return [key]
    dotted = ".".join(_words(key))
    usual = (
        dotted,
        f"observation.{dotted}",
        _LEROBOT_NAMES.get(dotted),
        f"observation.images.{dotted.rpartition('images.')[2]}",
        f"{_words(key)[-1]}_image",  # robomimic's name for a camera
    )
    for wanted in usual:
        if found := [name for name in names if ".".join(_words(name)) == wanted]:
            return found
    return [name for name in names if _one_ends_the_other(_words(name), _words(key))]


def _one_ends_the_other(first: list[str], second: list[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _state_order(dataset: Dataset, robot: Robot, keys: Sequence[str]) -> list[int]:
    """A robot's `state_names` name either all of its state, or only its `state` key."""
    features = [dataset.features[key] for key in keys]
    size = sum(feature.size for feature in features)
    if len(robot.declared.get("state_names") or ()) == size:
        names = [name for feature in features for name in feature.names or ()]
        return _order(dataset, robot, "state_names", names) or list(range(size))
    order: list[int] = []
    for key, feature in zip(keys, features, strict=True):
        is_state = _words(key)[-1] == "state"
        names = (feature.names or []) if is_state else []
        start = len(order)
        within = _order(dataset, robot, "state_names", names)
        order += [start + i for i in within or range(feature.size)]
    return order


def _order(dataset: Dataset, robot: Robot, kind: str, theirs: list[str] | None) -> list[int]:
    """Empty unless both sides name the same dimensions."""
    ours = list(robot.declared.get(kind) or ())
    if not theirs or len(ours) != len(theirs) or ours == theirs:
        return []
    if set(ours) != set(theirs) or len(set(ours)) < len(ours):
        raise refusal(
            dataset.path,
            f"the robot's {kind} are {_listed(ours)} and the file's are {_listed(theirs)}; "
            "rename them in the robot's metadata or in the dataset's meta/info.json",
        )
    return [theirs.index(name) for name in ours]


def _words(key: str) -> list[str]:
    return key.replace("/", ".").split(".")


def _listed(names: Sequence[str]) -> str:
    text = ", ".join(f"'{name}'" for name in names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        text += ", ..."
    return text
