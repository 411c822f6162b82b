"""arm.py's robot, under the keys that LeRobot's policies and datasets have."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from benchmarks.from_cameras.arm import Arm
from benchmarks.from_cameras.views import CAMERAS

KEYS = {"state": "observation.state"} | {name: f"observation.images.{name}" for name in CAMERAS}


def renamed(observation: Mapping[str, Any]) -> dict[str, Any]:
    return {key: observation[name] for name, key in KEYS.items()}


def make(**kwargs: Any) -> gymnasium.Env:
    arm = Arm(**kwargs)
    space = gymnasium.spaces.Dict(renamed(arm.observation_space))
    return gymnasium.wrappers.TransformObservation(arm, renamed, space)
