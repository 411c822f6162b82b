"""Which of a file's names stand for one of the robot's or the base's: keys, and dimensions."""

import re
from collections.abc import Sequence

from smoothrl.demos.dataset import Dataset, Feature, Part, listed, refusal

_USUAL_NAMES = {
    "agent_pos": ("observation.state", "qpos", "state"),
    "env_state": ("observation.environment_state",),
    "pixels": ("observation.image",),
    "state": ("qpos",),
}
# Words that say only that a key is a camera's, and not which camera's.
_PICTURE_WORDS = frozenset(
    ("observation", "obs", "images", "image", "img", "pixels", "rgb", "video", "sensor_data")
)


def find(dataset: Dataset, key: str, is_camera: bool) -> Part | None:
    """Where the dataset has this key. It is refused if it could be in several places."""
    parts = {
        name: part
        for name, part in dataset.parts.items()
        if dataset.features[part.key].is_camera == is_camera
    }
    if key in parts:
        return parts[key]
    features = {name: Part(name) for name in keys_of(dataset, is_camera)}
    for places in (features, parts):
        found = _candidates(key, list(places), is_camera)
        if len(found) > 1:
            raise refusal(
                dataset.path,
                f"the {kind_of(is_camera)} '{key}' could be any of {listed(found)}; "
                "give it the full name of the right one",
            )
        if found:
            return places[found[0]]
    return None


def require(dataset: Dataset, key: str, is_camera: bool) -> Part:
    if part := find(dataset, key, is_camera):
        return part
    names = keys_of(dataset, is_camera)
    fix = "use demonstrations that have it"
    if names:
        fix = "say which of those it is in model.inputs, or rename it in the robot"
    raise refusal(
        dataset.path,
        f"the robot has the {kind_of(is_camera)} '{key}' and the file has "
        f"{listed(names) or 'none'}; {fix}",
    )


def check_distinct(dataset: Dataset, found: dict[str, Part]) -> None:
    """No two of the robot's keys may have been taken for the same thing."""
    owners: dict[Part, str] = {}
    for key, part in found.items():
        if part in owners:
            raise refusal(
                dataset.path,
                f"its '{part.key}' could be the robot's '{owners[part]}' or '{key}'; "
                "give the right one the file's name, and leave out the other with train.ignore",
            )
        owners[part] = key


def feature_of(dataset: Dataset, part: Part) -> Feature:
    whole = dataset.features[part.key]
    if part.columns is None:
        return whole
    names = [whole.names[i] for i in part.columns] if whole.names else None
    return Feature((len(part.columns),), names=names)


def keys_of(dataset: Dataset, is_camera: bool) -> list[str]:
    return [name for name, feature in dataset.features.items() if feature.is_camera == is_camera]


def kind_of(is_camera: bool) -> str:
    return "camera" if is_camera else "key"


def places_of(ours: Sequence[str], theirs: Sequence[str] | None) -> list[int] | None:
    """Where each of our dimensions is among theirs, if each is there once by name."""
    ours = [name.removesuffix(".pos") for name in ours]
    theirs = [name.removesuffix(".pos") for name in theirs or ()]
    if not ours or len(set(ours)) < len(ours) or any(theirs.count(name) != 1 for name in ours):
        return None
    return [theirs.index(name) for name in ours]


def are_placeholders(names: Sequence[str]) -> bool:
    """Such as motor_0, motor_1 and so on, which converters write for want of real names."""
    stem = re.sub(r"\d+$", "", names[0])
    return list(names) == [f"{stem}{i}" for i in range(len(names))]


def words(key: str) -> list[str]:
    return key.replace("/", ".").split(".")


def _candidates(key: str, names: Sequence[str], is_camera: bool) -> list[str]:
    if key in names:
        return [key]
    dotted = ".".join(words(key))
    usual = (
        dotted,
        f"observation.{dotted}",
        *_USUAL_NAMES.get(dotted, ()),
        f"observation.images.{dotted.rpartition('images.')[2]}",
        f"{words(key)[-1]}_image",  # robomimic's name for a camera
    )
    for wanted in usual:
        if found := [name for name in names if ".".join(words(name)) == wanted]:
            return found
    if is_camera:
        found = [name for name in names if _camera_words(name) == _camera_words(key)]
        if found:
            return found
    return [name for name in names if _one_ends_the_other(words(name), words(key))]


def _camera_words(key: str) -> list[str]:
    telling = [word for word in words(key) if word not in _PICTURE_WORDS]
    return [re.sub(r"_(image|img|rgb)$", "", word) for word in telling]


def _one_ends_the_other(first: list[str], second: list[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))
