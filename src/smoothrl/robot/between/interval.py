"""What a real robot does between a verdict and the next episode."""

from smoothrl.core.errors import Halt
from smoothrl.core.protocols import Array
from smoothrl.robot.between.homing import Homing
from smoothrl.robot.between.mover import Mover
from smoothrl.robot.driver.driver import Driver
from smoothrl.run.commands import CommandState


class Interval:
    """It knows whether the robot has left its home, and takes it back when it may."""

    def __init__(
        self, home: Array | None, mover: Mover, driver: Driver, commands: CommandState
    ) -> None:
        self._homing = None if home is None else Homing(home, mover, driver)
        self._driver = driver
        self._commands = commands
        self._is_away = True
        self._awaits_ready = True  # a robot that no episode has moved waits for its operator's word

    def episode_begins(self) -> None:
        self._is_away = True
        self._awaits_ready = False

    def go_home(self, is_ready: bool = False) -> bool:
        """If that is due, and allowed. False if it was broken off, and is due still."""
        commands = self._commands
        if self._homing is None or not self._is_away:
            return True
        if commands.must_rest or (self._awaits_ready and not is_ready):
            return False
        commands.enter("homing")
        try:
            for _ in self._homing.frames():
                pass
            self._is_away = False
        except Halt:
            self._driver.safe_stop()
            commands.halted()
        self._driver.safe_stop()
        commands.enter("between")
        return not self._is_away
