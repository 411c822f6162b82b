"""What the robot has said of the episode that it runs, or of the scene that its next one needs."""

import time

from smoothrl.core.protocols import Message
from smoothrl.records import events, signals


class Attendance(events.Logger):
    """It never holds a version, so nothing that is made from it can unblind a trial."""

    def __init__(self) -> None:
        self.task = ""
        self.pair: signals.PairAhead | None = None
        self.takeover: str | None = None  # its stage
        self.episode: int | None = None  # its number, until it has been recorded
        self._started_at = 0.0

    @classmethod
    def of_agent(cls, scene: Message) -> "Attendance":
        """From the little that a fleet's learner is told."""
        attendance = cls()
        attendance.task = scene["task"]
        if scene["is_second_trial"] is not None:
            attendance.pair = signals.PairAhead(None, scene["is_second_trial"])
        return attendance

    @property
    def seconds(self) -> int:
        """Since the episode started."""
        return int(time.monotonic() - self._started_at)

    def log(self, event: events.Event) -> None:
        match event:
            case signals.TaskAhead(task):
                self.task = task
            case signals.PairAhead():
                self.pair = event
            case signals.TakeoverChanged(stage):
                self.takeover = stage
            case signals.EpisodeStarted(_, index):
                self.episode = index
                self._started_at = time.monotonic()
            case events.StateChanged("waiting" | "paused"):  # it was broken off before it moved
                self.episode = None
            case events.EpisodeEnded():
                self.episode = None
                self.pair = None
