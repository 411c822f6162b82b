"""Residual RL with best-of-N: the default. docs/method.md has the equations."""

from smoothrl.algorithms import algorithm
from smoothrl.algorithms.residual.head import ResidualHead

ALGORITHM = algorithm.Algorithm(
    ResidualHead,
    f"{__name__}.learner:Residual",
    uses_demos=True,
    sees=True,
    max_inputs=8192,  # whitening them takes memory by the square
    reads=algorithm.RESIDUAL_KEYS + algorithm.CRITIC_KEYS + algorithm.REPLAY_KEYS,
)
