"""Gymnasium's own CartPole-v1, under a name of ours that has settings."""

from typing import Any

import gymnasium


def CartpoleEnv(**kwargs: Any) -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.TimeLimit(gymnasium.make("CartPole-v1", **kwargs).unwrapped, 500)
