"""From a spec to the head that acts by it."""

import numpy as np

from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Head
from smoothrl.core.config import TrainConfig
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.spec import HeadSpec

_HEADS: dict[str, type[ResidualHead] | type[ChunkHead]] = {
    "residual": ResidualHead,
    **dict.fromkeys(("smoothrl", "ppo", "dqn"), ChunkHead),
}


def make_head(spec: HeadSpec, version: HeadVersion | None = None) -> Head:
    return _HEADS[spec.algorithm_name](spec, version)


def exploring_head(
    spec: HeadSpec,
    version: HeadVersion | None,
    train: TrainConfig,
    done: tuple[int, int],
    rng: np.random.Generator,
) -> Head:
    """After `done` episodes and frames of training."""
    return _HEADS[spec.algorithm_name].exploring(spec, version, train, done, rng)
