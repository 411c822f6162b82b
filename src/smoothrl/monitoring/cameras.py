"""The newest pictures of the robots that a dashboard is looking at."""

import base64
import time
from collections.abc import Callable

from smoothrl.core.protocols import Message
from smoothrl.records import events, signals

_FROZEN_SEC = 2.0  # without a change; a working camera's noise changes every picture


class Cameras(events.Logger):
    """Asks a robot for pictures while a page looks, and keeps the newest that came."""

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
        cameras = []
        for name, (jpeg, unchanged_sec) in pictures.items():
            age_sec = unchanged_sec + now - came_at
            cameras.append(
                {
                    "name": name,
                    "jpeg": base64.b64encode(jpeg).decode(),
                    "age_sec": round(age_sec, 1),
                    "is_frozen": age_sec > _FROZEN_SEC,
                }
            )
        return cameras
