"""What follows an episode: the monitors look at it, and it counts for or against its head."""

import shlex
from collections import deque
from collections.abc import Callable
from statistics import fmean

from smoothrl.control.evidence import TRUSTED_AFTER
from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.core.config import Config
from smoothrl.core.digest import Digest
from smoothrl.core.errors import DiskFull
from smoothrl.core.ledger import Episode
from smoothrl.robot.slots import Slots
from smoothrl.store.recordings import Recordings
from smoothrl.store.registry import Registry
from smoothrl.store.run_folder import RunFolder

_AWAITED_SCORES = 64


class Review:
    def __init__(self, recordings: Recordings, slots: Slots | None) -> None:
        self._recordings, self._slots = recordings, slots
        self._monitors = EpisodeMonitors()
        self._waiting: deque[tuple[Episode, Digest]] = deque(maxlen=_AWAITED_SCORES)

    def add(
        self, episode: Episode, digest: Digest, config: Config, done: int, replay: int | None
    ) -> str | None:
        """Returns a reason to halt. With a reward model, an episode waits for its score."""
        waiting, fault = self._waiting, None
        waiting.append((episode, digest))
        while waiting and not fault:
            episode, digest = waiting[0]
            judged = self._recordings.as_scored(digest) if config.reward_model.path else digest
            if judged is None:
                break
            waiting.popleft()
            fault = self._monitors.episode(judged, config.monitors, replay)
            try:
                if self._slots:
                    self._slots.report(episode, judged, config.release, done)
            except DiskFull as error:
                fault = str(error)
        return fault


def warn_of_pin(run: RunFolder, registry: Registry, warn: Callable[[str], None]) -> None:
    if registry.pinned:
        warn(
            f"version {registry.current} is pinned, so the robot gets no new one; "
            f"lift that with 'smoothrl unpin {shlex.quote(str(run.path))}'"
        )


def final_version(run: RunFolder, registry: Registry, warn: Callable[[str], None]) -> int:
    registry.refresh()
    if registry.latest != registry.current:
        warn(
            f"the newest version, {registry.latest}, was not released, so the final one is "
            f"{registry.current or 'the base'}; 'smoothrl versions {shlex.quote(str(run.path))}' "
            "says why"
        )
    return registry.current


def trust_if_better(run: RunFolder, registry: Registry, version: int, by_success: bool) -> None:
    """The final version is the one to go back to, if its trials beat the base's."""
    before, after = (
        [
            d.success if by_success else d.env_return
            for d in run.evaluation(number).digests()
            if d.has_outcome
        ]
        for number in (0, version)
    )
    is_better = min(len(before), len(after)) >= TRUSTED_AFTER and fmean(after) > fmean(before)
    if is_better and registry.last_good != version:
        registry.mark_good(version)
