"""Reading a robot without moving it."""

from collections.abc import Callable
from typing import Any

import gymnasium


def looker(env: Any) -> Callable[[], Any] | None:
    """`get_observation`, through any observation wrappers around the one that has it."""
    if hasattr(env, "get_observation"):
        return lambda: env.get_observation()
    inner = looker(env.env) if isinstance(env, gymnasium.Wrapper) else None
    if inner and isinstance(env, gymnasium.ObservationWrapper):
        return lambda: env.observation(inner())
    return inner
