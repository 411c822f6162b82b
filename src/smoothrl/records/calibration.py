"""How a robot's numbers map to the angles of its motors, and what gives away another mapping."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from typing_extensions import TypedDict

from smoothrl.core.protocols import Array, Message

_TOLERANCE_DEG = 1.0  # which is 5 mm at the end of an arm of 30 cm
_FULL_SCALE = 100.0  # where a joint that is not in degrees ends
_ROUNDING = 0.005  # of a tick, which covers a reading's rounding to float32
_LEAST_READINGS = 4  # that must all fall on ticks; by chance, each does once in a hundred


class Joint(TypedDict):
    """One entry of a robot's `calibration`. Its angles are the encoder's own."""

    unit: Literal["degrees", "-100 to 100", "0 to 100"]
    middle_deg: float  # of its range, which in degrees is its zero
    span_deg: float
    tick_deg: float  # the encoder's resolution
    is_reversed: bool


def in_units(trained: Message, here: Message) -> str | None:
    """Names a joint whose unit has changed. Both are what a robot declares."""
    for name, before, now in _shared(trained, here):
        if before["unit"] != now["unit"]:
            return (
                f"'{name}' in the unit '{before['unit']}', but here it is '{now['unit']}' "
                "(LeRobot's use_degrees)"
            )
    return None


def in_calibration(trained: Message, here: Message) -> str | None:
    """Names a joint at which the same number now means another angle, on the same arm."""
    for name, before, now in _shared(trained, here):
        if before["is_reversed"] != now["is_reversed"]:
            return f"another calibration, in which '{name}' turned the other way"
        moved_deg = abs((now["middle_deg"] - before["middle_deg"] + 180) % 360 - 180)
        if now["unit"] != "degrees":  # its scale follows its range
            moved_deg += abs(now["span_deg"] - before["span_deg"]) / 2
        if moved_deg > _TOLERANCE_DEG:
            return (
                f"another calibration, from which '{name}' has moved by {moved_deg:.1f} degrees "
                "(its calibration file has changed, or this is another arm)"
            )
    return None


def other_unit(readings: Array, declared: Message) -> str | None:
    """Says so if these states (N, S) were read under the other `use_degrees`, and how to mend it.

    Neither a dataset nor a checkpoint stores its unit. But a reading is a whole number of the
    encoder's ticks, which have another size in each unit.
    """
    joints: Mapping[str, Joint] = declared.get("calibration", {})
    names = declared.get("state_names", ())
    if readings.shape[1:] != (len(names),):
        return None
    columns = [(joints[n], readings[:, i]) for i, n in enumerate(names) if n in joints]
    in_degrees = [column for column in columns if column[0]["unit"] == "degrees"]
    if in_degrees:
        if _are_scaled(in_degrees):
            return _told("-100 to 100", "degrees", "false")
        return None
    scaled = [column for column in columns if column[0]["unit"] == "-100 to 100"]
    if scaled and _are_degrees(scaled):
        return _told("degrees", "-100 to 100", "true")
    return None


_Columns = Sequence[tuple[Joint, Array]]


def _are_degrees(columns: _Columns) -> bool:
    if _reach(columns) > _FULL_SCALE + 1:
        return True
    return _on_ticks(columns, "degrees") and not _on_ticks(columns, "-100 to 100")


def _are_scaled(columns: _Columns) -> bool:
    """The ticks show that under the same calibration, and a reading held at an end under any."""
    reach = _reach(columns)
    if reach > _FULL_SCALE or _on_ticks(columns, "degrees"):
        return False
    return reach == _FULL_SCALE or _on_ticks(columns, "-100 to 100")


def _reach(columns: _Columns) -> float:
    return max(float(np.abs(values).max()) for _, values in columns)


def _on_ticks(columns: _Columns, unit: str) -> bool:
    """Whether every reading is one that these encoders could have given in this unit."""
    misses = []
    for joint, values in columns:
        distinct = np.unique(values).astype(float)
        telling = distinct[distinct % _FULL_SCALE != 0]  # the middle and the ends fit either unit
        if unit == "degrees":
            ticks = 2 * telling / joint["tick_deg"]  # the middle of a range may be half a tick
        else:
            ticks = (telling / _FULL_SCALE + 1) / 2 * joint["span_deg"] / joint["tick_deg"]
        misses += np.abs(ticks - np.rint(ticks)).tolist()
    return len(misses) >= _LEAST_READINGS and max(misses) < _ROUNDING


def _told(theirs: str, ours: str, use_degrees: str) -> str:
    return (
        f"recorded with joints in the unit '{theirs}', and the robot's are in '{ours}'; set the "
        f"robot's use_degrees to {use_degrees}, and any leader's too"
    )


def _shared(trained: Message, here: Message) -> list[tuple[str, Joint, Joint]]:
    before = trained.get("calibration", {})
    now = here.get("calibration", {})
    return [(name, before[name], now[name]) for name in before if name in now]
