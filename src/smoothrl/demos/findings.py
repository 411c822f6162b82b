"""What a user should know of demonstrations that fit the robot's form."""

from collections.abc import Sequence

import numpy as np

from smoothrl.demos.records import Demonstration
from smoothrl.records.spec import HeadSpec

_OTHER_UNITS = 20.0  # a ratio of sizes; degrees are 57 times radians


def described(shown: Sequence[Demonstration]) -> str:
    count = f"demonstrations: {len(shown)}, of which {sum(d.success for d in shown)} succeeded"
    changes = dict.fromkeys(change for demo in shown for change in demo.changes)
    return "; ".join([count, *changes])


def doubts(shown: Sequence[Demonstration], spec: HeadSpec) -> list[str]:
    """Warnings. One state of the robot is too little to refuse anything by."""
    found = list(dict.fromkeys(doubt for demo in shown for doubt in demo.doubts))
    if not any(demo.success for demo in shown):
        found.append("every one is marked as a failure, so none is imitated; check their flags")
    sizes = np.array([np.abs(demo.states[0]).max(initial=0) for demo in shown], float)
    own = spec.robot.largest_state
    if own and not sizes.min() / _OTHER_UNITS < own < sizes.max() * _OTHER_UNITS:
        found.append(
            f"the largest number in the first state of {shown[0].source} is {sizes[0]:.3g}, and "
            f"in the robot's it is {own:.3g}; if their units differ, map them in model.inputs"
        )
    return [f"train.demos: {text}" for text in found]
