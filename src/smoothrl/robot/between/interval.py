"""What a real robot does between a verdict and the next episode."""

import contextlib
from collections.abc import Iterator

from smoothrl.core.errors import Halt
from smoothrl.core.protocols import Array
from smoothrl.records import events
from smoothrl.robot.between.homing import Homing
from smoothrl.robot.between.mover import Mover
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.run.commands import CommandState


class Interval:
    """It takes the robot home when it may, and lets the operator drive it meanwhile."""

    def __init__(
        self,
        home: Array | None,
        mover: Mover,
        driver: Driver,
        commands: CommandState,
        emit: events.Emit,
    ) -> None:
        self.person: Teleoperation | None = None  # an operator with a device
        self._homing = None if home is None else Homing(home, mover, driver)
        self._mover = mover
        self._driver = driver
        self._commands = commands
        self._emit = emit
        self._is_away = True
        self._awaits_ready = True  # a robot that no episode has moved waits for its operator's word
        self._was_called_off = False  # on its way home, by an operator who wants to drive

    def episode_begins(self) -> None:
        self._is_away = True
        self._awaits_ready = False
        self._was_called_off = False

    def forget_keys(self) -> None:
        """One that was typed when nobody could drive must not move the robot later."""
        if self.person and not self._was_called_off:
            self.person.let_go()

    def go_home(self, is_ready: bool = False) -> bool:
        """If that is due, and allowed. False if it is due still."""
        commands = self._commands
        if self._homing is None or not self._is_away:
            return True
        if commands.must_rest or (self._awaits_ready and not is_ready):
            return False
        self.forget_keys()
        commands.enter("homing")
        with self._ending_at_rest():
            for _ in self._homing.frames():
                if self.is_person_waiting():
                    self._was_called_off = True
                    self._awaits_ready = True
                    break
            else:
                self._is_away = False
        commands.enter("between")
        return not self._is_away

    def is_person_waiting(self) -> bool:
        """To drive the robot."""
        if self._commands.must_rest:
            self._was_called_off = False
            self.forget_keys()
        return self.person is not None and self.person.is_wanted()

    def follow_person(self) -> bool:
        """Until they hand back, or say that the scene is reset. True if they said that."""
        assert self.person
        self._is_away = True
        self._awaits_ready = True
        self._was_called_off = False
        self._commands.enter("waiting")
        try:
            with self._ending_at_rest():
                return self._follow(self.person)
            return False
        finally:
            self.person.let_go()

    def _follow(self, person: Teleoperation) -> bool:
        pose = self._mover.locate()
        if pose is None:
            text = (
                "to be driven between episodes, the robot must say where it stands; return that "
                "action from reset() as info['executed_action']"
            )
            self._emit(events.Warning(text))
            return False
        held = self._mover.gripping(pose)
        self._mover.begin(pose)
        while not self._commands.take_ready():
            wanted = person.drive(held)
            if wanted is None:
                return False
            held = self._mover.safety_filter.space.held(self._mover.send(wanted))
        return True

    @contextlib.contextmanager
    def _ending_at_rest(self) -> Iterator[None]:
        try:
            yield
        except Halt:
            self._commands.halted()
        finally:
            self._driver.safe_stop()
