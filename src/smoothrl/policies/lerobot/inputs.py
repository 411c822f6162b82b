"""Which of a robot's keys supplies each input of a LeRobot checkpoint."""

from collections.abc import Collection, Mapping

from smoothrl.core.errors import RequestError

_PADDING = "empty_camera"  # begins the last word of a camera that LeRobot adds to fill a slot


def sources(inputs: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """By input, the key of its full name, or else the only one with its last word."""
    found: dict[str, str] = {}
    for name in inputs:
        matches = [name] if name in keys else [k for k in keys if _word(k) == _word(name)]
        if len(matches) != 1:
            continue
        if rivals := [other for other, key in found.items() if key == matches[0]]:
            raise RequestError(
                f"the observation's '{matches[0]}' could be the checkpoint's '{rivals[0]}' or "
                f"'{name}'; map both in model.inputs"
            )
        found[name] = matches[0]
    return found


def unused_cameras(
    cameras: Collection[str], renamed: Mapping[str, str], statistics: Collection[str]
) -> set[str]:
    """Those that the checkpoint's dataset did not have. `renamed` gives the dataset's names.

    A fine-tuned checkpoint keeps all its base's cameras. Where its dataset's were renamed to some
    of those, it was trained without any other that has no statistics. Otherwise it needs them all.
    """
    unused = {c for c in cameras if _word(c).startswith(_PADDING)}
    if any(camera in renamed for camera in cameras):
        unused |= {c for c in cameras if c not in renamed and c not in statistics}
    return {renamed.get(camera, camera) for camera in unused}


def _word(key: str) -> str:
    return key.replace("/", ".").rpartition(".")[2]
