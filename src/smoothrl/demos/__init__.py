"""The demonstrations that `train.demos` names, read into the robot's own form."""

from smoothrl.demos.findings import described, doubts
from smoothrl.demos.limits import MAX_FRAMES
from smoothrl.demos.locating import are_here, open_datasets
from smoothrl.demos.reading import check_files, head_states, read, read_for, robot_of
from smoothrl.demos.records import Demonstration, Robot

__all__ = [
    "MAX_FRAMES",
    "Demonstration",
    "Robot",
    "are_here",
    "check_files",
    "described",
    "doubts",
    "head_states",
    "open_datasets",
    "read",
    "read_for",
    "robot_of",
]
