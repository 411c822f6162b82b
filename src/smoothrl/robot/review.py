"""What follows an episode: the monitors look at it, and it counts for or against its head."""

import shlex
from collections import deque
from collections.abc import Callable
from statistics import fmean

from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.control.regression import TRUSTED_AFTER
from smoothrl.core.config import Config
from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.errors import DiskFull
from smoothrl.robot.head_selector import HeadSelector
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder

_AWAITED_SCORES = 64


class EpisodeReview:
    def __init__(self, recordings: Recordings, selector: HeadSelector | None) -> None:
        self._recordings, self._selector = recordings, selector
        self._monitors = EpisodeMonitors()
        self._waiting: deque[tuple[Episode, EpisodeSummary]] = deque(maxlen=_AWAITED_SCORES)

    def add(
        self,
        episode: Episode,
        summary: EpisodeSummary,
        config: Config,
        done: int,
        replay: int | None,
    ) -> str | None:
        """Returns a reason to halt. With a reward model, an episode waits for its score."""
        waiting, fault = self._waiting, None
        waiting.append((episode, summary))
        while waiting and not fault:
            episode, summary = waiting[0]
            judged = self._recordings.as_scored(summary) if config.reward_model.path else summary
            if judged is None:
                break
            waiting.popleft()
            fault = self._monitors.episode(judged, config.monitors, replay)
            try:
                if self._selector:
                    self._selector.report(episode, judged, config.release, done)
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
            for d in run.evaluation(number).summaries()
            if d.has_outcome
        ]
        for number in (0, version)
    )
    is_better = min(len(before), len(after)) >= TRUSTED_AFTER and fmean(after) > fmean(before)
    if is_better and registry.last_good != version:
        registry.mark_good(version)
