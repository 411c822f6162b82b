"""Whether the robot and the base are still those that a head was trained with.

Each function compares only what both sides know, and names the first change that it finds.
"""

import numpy as np

from smoothrl.core.actions import ActionSpace
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.protocols import Message

FIX = "use what it was trained with, or if the change is meant, add --accept-changes"

_DECLARED = ("action_names", "action_units", "state_names")
_OF_A_SERVER = [*_DECLARED, "color_order", "accepts_committed", "corrected", "choices", "inputs"]
_OF_A_SERVER += ["state_low", "state_high", "observation_delta_indices", "noise_shape"]


def in_robot(trained: Message, here: Message) -> str | None:
    """Both are a spec's `robot`."""
    before, now = trained.get("declared", {}), here.get("declared", {})
    for key in (key for key in _DECLARED if before.get(key) and now.get(key)):
        size = max(len(before[key]), len(now[key]))  # one unit may stand for all
        if not np.array_equal(np.resize(before[key], size), np.resize(now[key], size)):
            return _told(key, before[key], now[key])
    if "is_delta" in trained and "is_delta" in here:
        spaces = ActionSpace.read(trained), ActionSpace.read(here)
        for key, name in (("action_mode", "modes"), ("quaternions", "quaternions")):
            kinds = [list(getattr(space, name)) for space in spaces]
            if kinds[0] != kinds[1]:
                return _told(f"environment.{key}", *kinds)
    # A key may have another name on another robot, as long as its numbers stay in their place.
    old, new = (dict(side.get("state_keys", {})) for side in (trained, here))
    places = [_starts(old), _starts(new)]
    if any(places[0][key] != places[1][key] or old[key] != new[key] for key in old.keys() & new):
        return _told("a state of the keys and sizes", old, new)
    return None


def in_base(trained: Message, here: Message) -> str | None:
    """Both are identities. The same weights are the same base, whatever loads them."""
    shared = trained.keys() & here.keys()
    if trained and here and len({side.get("fine_tuning") for side in (trained, here)}) > 1:
        before, now = (side.get("fine_tuning", "none") for side in (trained, here))
        return _told("a base of the model.weights", before, now)
    for key in ["weights"] if "weights" in shared else sorted(shared):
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
        if (old := before.get(key) or None) != (new := now.get(key) or None):
            return f"its {key} changed from {old!s:.200} to {new!s:.200}"
    change = in_base(before.get("identity", {}), now.get("identity", {}))
    return change and f"the run started with {change}"


def _starts(sizes: dict[str, int]) -> dict[str, int]:
    return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))


def _told(what: str, before: object, now: object) -> str:
    return f"{what} {before!s:.300}, but here it is {now!s:.300}"
