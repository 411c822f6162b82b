"""Which frames of an episode show what a person wants, and which only surround that."""

from dataclasses import dataclass

import numpy as np

from smoothrl.core.protocols import Mask
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Episode

_REACTION_SEC = 1.0  # before a takeover, in which the policy did what the person then stopped


@dataclass(frozen=True, eq=False)
class Takeovers:
    """Each is (T,)."""

    shown: Mask  # a person steered
    waiting: Mask  # the robot stood still: for the person to begin, or then for its next chunk
    mistaken: Mask  # the policy's, just before a takeover


def takeovers_in(episode: Episode, space: ActionSpace, control_hz: float) -> Takeovers:
    frames = episode.frames
    shown, waiting, mistaken = np.zeros((3, len(frames)), bool)
    reaction = round(_REACTION_SEC * control_hz)
    for t, frame in enumerate(frames):
        follows_person = t > 0 and frames[t - 1].controller == "human"
        if frame.controller == "hold":
            waiting[t] = follows_person or (t > 0 and waiting[t - 1])
        elif frame.controller == "human":
            if not follows_person:
                mistaken[max(0, t - reaction) : t] = True
            if t > 0 and not shown[t - 1]:
                waiting[t] = np.array_equal(frame.executed, space.held(frames[t - 1].executed))
            shown[t] = not waiting[t]
    return Takeovers(shown, waiting, mistaken & ~shown)
