"""What an episode paid, and which of its frames could change that."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from smoothrl.records.episode import Episode


def outcome(episode: Episode, reward: Literal["success", "env"]) -> tuple[NDArray[Any], bool, int]:
    """Each frame's reward, whether nothing lies beyond the end, and the frames that mattered."""
    frames = episode.frames
    rewards = np.array([frame.reward for frame in frames])
    fixed_at = next((frame.seq + 1 for frame in frames if frame.outcome_fixed), None)
    is_over = episode.ending == "terminated"
    if reward == "success":
        rewards = np.zeros(len(frames))
        if episode.success and episode.ending != "cut_short":
            rewards[-1] = 1.0
            is_over = True
    is_over = is_over or (fixed_at is not None and episode.ending != "cut_short")
    return rewards, is_over, len(frames) if fixed_at is None else fixed_at
