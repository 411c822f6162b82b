"""When the clone is fitted again."""

_EVERY = 10  # episodes of each task at first, since each fit starts from new weights
_FITS = 3  # in each doubling of a run's length, once that makes the gaps longer


class CloneSchedule:
    """A fit stays due until it is made, since a learner that lags leaves updates out."""

    def __init__(self, tasks: int) -> None:
        self._tasks = tasks
        self._has_new_episodes = True
        self.is_due = False

    def note_episode(self) -> None:
        self._has_new_episodes = True

    def note_fit(self) -> None:
        self._has_new_episodes = False
        self.is_due = False

    def reach(self, episodes: int) -> None:
        """So many have ended since the warm-up."""
        gap = _EVERY * self._tasks
        while 2 * _FITS * gap <= episodes:
            gap *= 2
        self.is_due |= self._has_new_episodes and episodes % gap == 0
