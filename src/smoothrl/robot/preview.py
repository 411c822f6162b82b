"""Small pictures from the robot's cameras, while a dashboard asks for them."""

import contextlib
import threading
import time
from collections.abc import Iterator
from itertools import islice

from smoothrl.perception import images
from smoothrl.perception.observation import views_of
from smoothrl.records import signals
from smoothrl.records.events import Emit
from smoothrl.robot.driver.driver import Driver
from smoothrl.run.commands import CommandState

_PERIOD_SEC = 0.2  # often enough to follow a robot by eye
_SIDE = 320  # pixels, so that a picture is cheap to encode
_MOST_CAMERAS = 8  # each costs a JPEG a period


@contextlib.contextmanager
def previewing(driver: Driver, commands: CommandState, emit: Emit) -> Iterator[None]:
    """A thread looks at the newest observation. The loop does nothing for it, and never waits."""
    over = threading.Event()
    shown: dict[str, tuple[bytes, float]] = {}  # each camera's JPEG, and when that was new

    def show() -> None:
        seen_at = driver.seen_at
        is_bgr = driver.declared.get("color_order") == "bgr"
        for camera, picture in islice(views_of(driver.seen).items(), _MOST_CAMERAS):
            data = images.thumbnail(picture, _SIDE, is_bgr)
            if camera not in shown or data != shown[camera][0]:
                shown[camera] = data, seen_at
        now = time.monotonic()
        emit(signals.CameraPictures("", {k: (data, now - at) for k, (data, at) in shown.items()}))

    def work() -> None:
        while not over.wait(_PERIOD_SEC):
            if time.monotonic() < commands.watched_until:
                show()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(_PERIOD_SEC)  # closing the robot may free the memory of its pictures
