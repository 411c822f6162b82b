"""The earlier observations that a base reads beside the newest."""

from collections.abc import Callable, Sequence

from smoothrl.perception.observation import Observation


class ObservationHistory:
    """It keeps no more frames than the base looks back. An episode's first fills in for earlier."""

    def __init__(self, ages: Sequence[int] = ()) -> None:
        self.ages = ages  # in frames, the oldest first
        self._kept: dict[int, Observation] = {}

    def keep(self, frame: int, observe: Callable[[], Observation]) -> None:
        """Call it at every frame of an episode, from 0."""
        if self.ages:
            self._kept[frame] = observe()
            self._kept.pop(frame - self.ages[0] - 1, None)

    def before(self, frame: int) -> list[Observation]:
        """Empty at the first frame, where the newest observation stands for them all."""
        return [self._kept[max(0, frame - age)] for age in self.ages] if frame else []

    def clear(self) -> None:
        self._kept.clear()
