"""Every random stream of a run, derived from its seed and the episode's number.

No stream carries state from one episode to the next, so a resumed run draws what an
uninterrupted one would have.
"""

import random
import sys
import zlib

import numpy as np


def generator(seed: int, purpose: str, episode: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), episode])


def start_seed(seed: int, episode: int, *, training: bool) -> int:
    """The seed for `env.reset`: even in training and odd outside it, so the two never meet."""
    first = int(generator(seed, "start").integers(2**30))
    return 2 * ((first + episode) % 2**30) + (0 if training else 1)


def seed_globals(seed: int) -> None:
    """The generators that a base samples from, unless it keeps one of its own."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
