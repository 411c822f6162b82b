"""The newest pictures of the robots that a dashboard is looking at."""

import base64
import time
from collections.abc import Callable

from smoothrl.core.protocols import Message
from smoothrl.records import events, signals

_FROZEN_SEC = 2.0


class Cameras(events.Logger):
    def __init__(self, send: Callable[[signals.RunCommand], None]) -> None:
        self._send = send
        self._asked_at: dict[str, float] = {}
        self._newest: dict[str, tuple[float, dict[str, tuple[bytes, float]]]] = {}

    def log(self, event: events.Event) -> None:
        if isinstance(event, signals.CameraPictures) and event.robot in self._asked_at:
            self._newest[event.robot] = time.monotonic(), event.pictures

    def look(self, robot: str) -> list[Message]:
        """A robot sends pictures only for as long as this is called."""
        now = time.monotonic()
        if now - self._asked_at.get(robot, -signals.WATCH_SEC) > signals.WATCH_SEC / 3:
            self._asked_at[robot] = now
            self._send(signals.RunCommand("watch", robot=robot or None))
        came_at, pictures = self._newest.get(robot, (now, {}))
        return [
            {
                "name": name,
                "jpeg": base64.b64encode(data).decode(),
                "age_sec": round(age_sec := unchanged_sec + now - came_at, 1),
                "is_frozen": age_sec > _FROZEN_SEC,
            }
            for name, (data, unchanged_sec) in pictures.items()
        ]
