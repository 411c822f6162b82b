"""The real Android environment and the real adb client, in front of the stand-in."""

from typing import Any

from smoothrl.adapters.android.env import AndroidEnv
from smoothrl.tasks.phone.server import StandIn

_TASK = {
    "reset_command": "am start -S -n example.settings/.Home --ei layout {seed}",
    "reward_command": "cat /sdcard/progress",
    "grid": (2, 4),
    "area": (0, 0.1, 1, 1),
    "masked": [(0, 0, 1, 0.05)],  # the status bar, with its clock
    "size": (64, 64),
    "settle_sec": 0,
    "steps": 8,
}


class PhoneEnv(AndroidEnv):
    """A phone whose task is to turn on Wi-Fi. It starts its own stand-in, and closes it."""

    def __init__(self, screen: tuple[int, int] = (360, 640), density: int = 160, **settings: Any):
        self.stand_in = StandIn((int(screen[0]), int(screen[1])), density)
        try:
            super().__init__(
                **{**_TASK, **settings, "host": "127.0.0.1", "port": self.stand_in.port}
            )
        except BaseException:
            self.stand_in.close()
            raise

    def close(self) -> None:
        super().close()
        self.stand_in.close()
