"""Which episodes succeeded, by their flags or else by their rewards."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.flags import read_flag
from smoothrl.demos.dataset import StoredEpisode, refusal
from smoothrl.demos.values import check_length

_LEVELS = 3  # distinct rewards that are kept of an episode, which is one more than sparse ones have


@dataclass(frozen=True)
class Outcome:
    """What one episode says of its own success."""

    flag: bool | None
    rewards: frozenset[float] | None  # its highest distinct values

    @property
    def is_rewarded(self) -> bool:
        return any(reward > 0 for reward in self.rewards or ())


def outcome_of(episode: StoredEpisode) -> Outcome:
    """Rewards that are not numbers count as -1, so that they are not taken for sparse ones."""
    rewards = None
    if episode.rewards is not None:
        is_numeric = episode.rewards.dtype.kind in "biuf" and np.isfinite(episode.rewards).all()
        levels = np.unique(episode.rewards)[-_LEVELS:].tolist() if is_numeric else [-1]
        rewards = frozenset(levels)
    return Outcome(_flagged(episode), rewards)


def judged(outcomes: Sequence[Outcome], is_shaped: bool) -> tuple[list[bool], str | None]:
    """Of episodes that were recorded together, with a doubt if their rewards are not followed.

    Sparse rewards are 0, and one higher value at success. `dones` tell nothing, since a time limit
    sets them too.
    """
    levels = {reward for outcome in outcomes for reward in outcome.rewards or ()} - {0}
    is_sparse = len(levels) == 1 and min(levels) > 0 and not is_shaped
    successes = []
    for outcome in outcomes:
        if outcome.flag is not None:
            successes.append(outcome.flag)
        elif is_sparse and outcome.rewards is not None:
            successes.append(outcome.is_rewarded)
        else:
            successes.append(True)

    rewarded = [outcome for outcome in outcomes if outcome.rewards is not None]
    unflagged = [outcome for outcome in rewarded if outcome.flag is None]
    if is_sparse:
        count = sum(outcome.flag not in (None, outcome.is_rewarded) for outcome in rewarded)
        doubt = f"its rewards contradict its success flags in {count} episodes; the flags decide"
        return successes, doubt if count else None
    if not unflagged or (len(levels) == 1 and all(each.is_rewarded for each in unflagged)):
        return successes, None
    why = "are not sparse" if levels else "are all 0"
    return successes, (
        f"it has no success flag and its rewards {why}, so every episode counts as a success; "
        "leave it out if it has failures"
    )


def _flagged(episode: StoredEpisode) -> bool | None:
    """A flag for each frame needs to be true only once."""
    said = {}
    for name, stored in episode.success_flags.items():
        values = np.ravel(stored)
        if values.size != 1:
            check_length(values.size, name, len(episode.actions), episode.source)
        flags = [_flag(value, name, episode.source) for value in values.tolist()]
        said[name] = any(flags)
    if len(set(said.values())) > 1:
        both = " and ".join(f"'{name}' is {str(flag).lower()}" for name, flag in said.items())
        raise refusal(episode.source, f"{both}; make them agree, or keep only one")
    return all(said.values()) if said else None


def _flag(value: Any, name: str, source: str) -> bool:
    with suppress(InputError):
        flag = read_flag(value, name)
        if flag is not None:
            return flag
    raise refusal(source, f"'{name}' holds {value!r:.40}; store true or false, or 1 or 0")
