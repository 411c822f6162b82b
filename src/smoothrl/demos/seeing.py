"""Which of the head's cameras the demonstrations have."""

from collections.abc import Sequence
from dataclasses import replace

from smoothrl.core.errors import InputError
from smoothrl.demos import cameras
from smoothrl.demos.dataset import Dataset
from smoothrl.demos.records import Robot


def with_shared_cameras(robot: Robot, datasets: Sequence[Dataset], wanted: Sequence[str]) -> Robot:
    """The robot with only those of the `wanted` cameras for which every dataset has a match."""
    unwanted = [key for key in robot.camera_shapes if key not in wanted]
    lacking = [key for key in wanted if not all(_has(each, robot, key) for each in datasets)]
    return replace(robot, unseen=frozenset([*unwanted, *lacking]))


def _has(dataset: Dataset, robot: Robot, key: str) -> bool:
    """Whether its pictures are turned is settled later, with its units."""
    return any(_fits(dataset, robot, key, are_turned) for are_turned in (True, False))


def _fits(dataset: Dataset, robot: Robot, key: str, are_turned: bool) -> bool:
    try:
        cameras.cameras_in(dataset, robot, [key], lambda: are_turned)
    except InputError:
        return False
    return True
