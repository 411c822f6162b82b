"""Whether the robot and the base are still those that a head was trained with.

Each function compares only what both sides know, and names the first change that it finds.
"""

from collections.abc import Mapping

import numpy as np

from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.protocols import Message
from smoothrl.records.calibration import in_units
from smoothrl.records.spec import RobotTraits

FIX = "use what it was trained with, or if the change is meant, add --accept-changes"

_DECLARED = ("action_names", "action_units", "state_names")
_OF_A_SERVER = (
    *_DECLARED,
    "color_order",
    "accepts_committed",
    "corrected",
    "choices",
    "inputs",
    "state_low",
    "state_high",
    "observation_delta_indices",
    "noise_shape",
)


def in_robot(trained: RobotTraits, here: RobotTraits) -> str | None:
    for key in _DECLARED:
        before = trained.declared.get(key)
        now = here.declared.get(key)
        if not (before and now):
            continue
        size = max(len(before), len(now))  # one unit may stand for all
        if not np.array_equal(np.resize(before, size), np.resize(now, size)):
            return _told(key, before, now)
    if change := in_units(trained.declared, here.declared):
        return change
    for key, name in (("action_mode", "modes"), ("quaternions", "quaternions")):
        before = list(getattr(trained.space, name))
        now = list(getattr(here.space, name))
        if before != now:
            return _told(f"environment.{key}", before, now)
    # A key may have another name on another robot, as long as its numbers stay in their place.
    old = _places(trained.state_sizes)
    new = _places(here.state_sizes)
    if any(old[key] != new[key] for key in old.keys() & new.keys()):
        return _told("a state of the keys and sizes", trained.state_sizes, here.state_sizes)
    return None


def in_base(trained: Message, here: Message) -> str | None:
    """Both are identities. The same weights are the same base, whatever loads them."""
    before = trained.get("fine_tuning", "none")
    now = here.get("fine_tuning", "none")
    if trained and here and before != now:
        return _told("a base of the model.weights", before, now)
    shared = trained.keys() & here.keys()
    compared = ["weights"] if "weights" in shared else sorted(shared)
    for key in compared:
        if trained[key] != here[key]:
            return _told(f"a base of the {key}", trained[key], here[key])
    return None


def named_in(path: str) -> Message:
    """The part of an identity that `model.path` gives by itself."""
    is_callable = ":" in path and "/" not in path and not path.startswith(LIVE_OBJECT)
    return {"callable": path} if is_callable else {}


def in_declarations(before: Message, now: Message) -> str | None:
    """Of a base that has been replaced during a run. Here silence is a change too."""
    for key in _OF_A_SERVER:
        old = before.get(key) or None
        new = now.get(key) or None
        if old != new:
            return f"its {key} changed from {old!s:.200} to {new!s:.200}"
    change = in_base(before.get("identity", {}), now.get("identity", {}))
    return f"the run started with {change}" if change else None


def _places(sizes: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """Where each key's numbers start and end in the state."""
    places = {}
    start = 0
    for key, size in sizes.items():
        places[key] = start, start + size
        start += size
    return places


def _told(what: str, before: object, now: object) -> str:
    return f"{what} {before!s:.300}, but here it is {now!s:.300}"
