"""What a kind of robot changes in the defaults."""

from typing import Any

_Layer = dict[str, dict[str, Any]]

AFTERNOON_MINUTES = 90  # of one operator, with the trials

# A simulation may well repeat a picture or a state exactly, and a real sensor does not.
HARDWARE_DEFAULTS: _Layer = {
    "timing": {"clock": "wall"},
    "train": {"minutes": AFTERNOON_MINUTES},
    "eval": {"episodes": 20},
    "safety": {"watchdog_sec": 0.5},
    "monitors": {"idle_share": 0.95, "stuck_sec": 3.0, "stale_frame_sec": 1.0},
    "control": {"operator": True},
}

# A screen waits, stands still, and is reset by software. Tapping one place again finds nothing new.
ANDROID_DEFAULTS: _Layer = {
    "environment": {"sim": False},
    "timing": {"control_hz": 1, "budget": 0},
    "safety": {"watchdog_sec": 30},
    "monitors": {"idle_share": None, "stuck_sec": None, "stale_frame_sec": None},
    "control": {"operator": False},
    "train": {"noise": {"correlation": 0}, "minutes": None},
}

# A head that learns from nothing swings too much for a drop to mean anything.
FROM_SCRATCH_IN_SIMULATION: _Layer = {"timing": {"budget": 0}, "release": {"rollback_drop": None}}
