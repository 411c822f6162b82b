"""What a run's own processes tell each other. None of it is stored, or reaches a user's logger."""

from dataclasses import asdict
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from smoothrl.core import events
from smoothrl.core.events import Event
from smoothrl.core.protocols import Message
from smoothrl.core.schedule import Assignment
from smoothrl.core.spec import HeadSpec

WATCH_SEC = 3.0  # for which one `watch` command has a robot send CameraPictures


class Signal(Event):
    pass


class RunCommand(Signal):
    """From the launcher to a robot. robot/commands.py says what each `name` does."""

    name: str
    id: int | None = None  # if the sender waits for an Ack
    reason: str = ""
    now: bool = False  # for a pause: cut the episode short
    verdict: str | None = None
    key: str = ""  # typed for a teleoperator
    robot: str | None = None  # one of a fleet
    assignments: tuple[Assignment, ...] = ()
    config: Message | None = None


class Ack(Signal):
    id: int
    refusal: str | None


class Accepted(Signal):
    """All input has been found good, and episodes are about to start."""

    inherited: int = 0  # the episodes of `train.start_from`


class RobotReady(Signal):
    spec: HeadSpec


class AgentStateChanged(Signal):
    name: str
    state: str


class ConfigChanged(Signal):
    config: Message


class RoleChanged(Signal):
    role: str
    state: str  # running, restarting or gone


class RoleFailed(Signal):
    role: str
    kinds: list[str]  # the exception's class and its parents
    text: str
    traceback: str


class Hung(Signal):
    reason: str


class Checked(Signal):
    report: Message


class Listening(Signal):
    url: str


class LearnerReply(Signal):
    learned: int
    replay: int | None  # None while episodes wait for the RL token


class CameraPictures(Signal):
    """For the dashboard: by camera, a small JPEG and the seconds since its picture last changed."""

    robot: str  # its name in a fleet
    pictures: dict[str, tuple[bytes, float]]


class Heartbeat(Signal):
    """The robot's process is alive."""


class RecordingsChanged(Signal):
    """Episodes were recovered or copied in."""


class Loaded(Signal):
    """The reward model is ready."""


class CaughtUp(Signal):
    """It has scored all that it was asked to."""


class Closing(Signal):
    """The robot's job is over, and its environment is being closed."""


class Done(Signal):
    """That has returned."""


def pack(event: Any) -> Message:
    return {"event": type(event).__name__, **asdict(event)}


def unpack(message: Message) -> Event:
    return _adapter(message["event"]).validate_python(message)


@cache
def _adapter(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(getattr(events, name, None) or globals()[name])
