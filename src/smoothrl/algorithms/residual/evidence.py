"""What the robot's episodes have shown of the head's choices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smoothrl.algorithms.residual import choices
from smoothrl.records.episode import TRIAL_ENDINGS, Episode

# The actor has a time of trial. After it, the critics keep their say only if it is likely to help.
_TRIAL_EPISODES = (40, 140)  # of each task, in which it was among the choices
_NEEDED_CHANCE = (0.5, 0.85)  # at those two
_STEEPNESS = 4  # an actor that seems neither to help nor to harm leaves them a tenth of it


class Evidence:
    """It keeps the tally that each head takes its choices from."""

    def __init__(self) -> None:
        self.tally = choices.empty_tally()
        self._trials = 0  # episodes that could run with the actor or without
        self._newest_version = 0  # that an episode has run with

    def add(self, episode: Episode, by_success: bool) -> None:
        was_rolled_back = episode.version < self._newest_version
        self._newest_version = max(self._newest_version, episode.version)
        is_steered = any(frame.controller == "human" for frame in episode.frames)
        if is_steered or episode.ending not in TRIAL_ENDINGS:
            return
        chosen = dict(episode.choices)
        # After a rollback it is not today's actor that ran. And a return varies so much with the
        # start that it judges an actor worse than the critics do.
        if was_rolled_back or not by_success:
            chosen.pop("actor", None)
        if "actor" in chosen:
            self._trials += 1
        if by_success:
            score = float(bool(episode.success))
        else:
            score = sum(frame.reward for frame in episode.frames)
        self.tally = choices.tallied(self.tally, chosen, score)

    def standing(self, tasks: int) -> float:
        """From 1 down to 0, as the actor fails to beat no actor in a run of so many tasks.

        Partners among the critics can agree on a slope that is no cause, and only trials show that.
        """
        needed = float(np.interp(self._trials / tasks, _TRIAL_EPISODES, _NEEDED_CHANCE))
        return min(1, choices.chance_that_actor_helps(self.tally) / needed) ** _STEEPNESS

    def arrays(self) -> dict[str, Any]:
        return {
            "tally": self.tally,
            "trials": np.array([self._trials]),
            "newest_version": np.array([self._newest_version]),
        }

    def restore(self, arrays: Mapping[str, Any]) -> None:
        self.tally = arrays["tally"]
        self._trials = int(arrays["trials"][0])
        self._newest_version = int(arrays["newest_version"][0])
