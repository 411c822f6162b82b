"""What `environment.kwargs` holds for a ROS robot."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from smoothrl.config.schema.fields import PER_DIMENSION, Name, NonNegative, Seconds, Section
from smoothrl.core.errors import InputError

KEY = "environment.kwargs"

_VERSIONS = {"1": 1, "2": 2}

_Part = TypeVar("_Part", bound=Section)


def _absolute(name: str) -> str:
    if not re.fullmatch(r"(/[A-Za-z0-9_]+)+", name):
        raise ValueError(f"must be a full ROS name, such as /joint_states, not '{name}'")
    return name


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has '{repeated[0]}' twice; keep one")
    return names


RosName = Annotated[str, AfterValidator(_absolute)]
_Names = Annotated[list[Name], PER_DIMENSION, AfterValidator(_distinct)]
_Several = Annotated[list[Any], PER_DIMENSION, Field(min_length=1)]


class Source(Section):
    """A topic that an observation is read from."""

    topic: RosName
    joints: _Names = []
    fields: _Names = []
    stale_sec: Seconds | None = None
    latched: bool = False


class Command(Section):
    """A topic, or a gripper's action server, that takes some of the action's dimensions."""

    topic: RosName | None = None
    action: RosName | None = None
    joints: _Names = []
    axes: _Names = []
    state_topic: RosName | None = None
    frame_id: str = ""
    duration_sec: Seconds | None = None
    max_effort: NonNegative | None = None

    @property
    def target(self) -> str:
        return self.topic or self.action or ""

    @model_validator(mode="after")
    def _names_its_dimensions(self) -> "Command":
        if bool(self.joints) == bool(self.axes):
            raise ValueError("needs either joints, or axes such as [linear.x, angular.z]")
        return self

    @model_validator(mode="after")
    def _fits_its_target(self) -> "Command":
        if bool(self.topic) == bool(self.action):
            raise ValueError("needs either a topic, or a gripper's action")
        if self.topic and self.max_effort is not None:
            raise ValueError("has a max_effort, which only an action takes; leave it out")
        if self.action and len(self.joints or self.axes) > 1:
            raise ValueError("has an action, which takes one joint; name the one that is driven")
        if self.action and (self.frame_id or self.duration_sec):
            raise ValueError("has an action, which takes no frame_id or duration_sec; leave it out")
        return self


class _TopicOrService(Section):
    topic: RosName | None = None
    service: RosName | None = None

    @model_validator(mode="after")
    def _is_one(self) -> "_TopicOrService":
        if bool(self.topic) == bool(self.service):
            raise ValueError("needs either a topic or a service")
        return self


class Reset(_TopicOrService):
    """What puts the scene back before an episode."""

    settle_sec: Annotated[NonNegative, Field(le=3600)] = 0.2

    @model_validator(mode="after")
    def _topic_says_how_long(self) -> "Reset":
        if self.topic and "settle_sec" not in self.model_fields_set:
            raise ValueError("needs settle_sec, since a topic cannot say when the reset is over")
        return self


class Success(_TopicOrService):
    """What says whether the task is done."""

    timeout_sec: Seconds = 5.0


class Settings(Section):
    """Its parts are parsed one by one, so that an error can list the keys of the right one."""

    version: Annotated[Literal[1, 2], BeforeValidator(lambda given: _VERSIONS.get(str(given)))] = 2
    observations: Annotated[dict[Name, _Several], Field(min_length=1)]
    commands: _Several
    rename: dict[Name, Name] = {}
    reset: Any = None
    success: Any = None
    stale_sec: Seconds = 0.5
    connect_timeout_sec: Seconds = 10.0

    def sources(self) -> dict[str, dict[str, Source]]:
        """For each key of the observation, its sources by their place in the config."""
        return {
            name: _parsed(Source, stated, f"{KEY}.observations.{name}")
            for name, stated in self.observations.items()
        }

    def outputs(self) -> dict[str, Command]:
        commands = _parsed(Command, self.commands, f"{KEY}.commands")
        topics = [command.target for command in commands.values()]
        if repeated := [topic for topic in topics if topics.count(topic) > 1]:
            raise InputError(f"{KEY}.commands has {repeated[0]} twice; join the two entries")
        if self.version == 1 and any(command.action for command in commands.values()):
            raise InputError(
                f"{KEY}.commands has an action, which needs ROS 2; in ROS 1, give the gripper a "
                "controller with a topic"
            )
        return commands


def parse(kind: type[_Part], stated: Any, key: str) -> _Part:
    keys = ", ".join(kind.model_fields)
    if not isinstance(stated, Mapping):
        raise InputError(f"{key} must be a section, with keys among {keys}")
    try:
        return kind.model_validate(stated)
    except ValidationError as failure:
        # A mistyped key often causes the other errors, so it is the one to name.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = ".".join([key, *map(str, error["loc"])])
    if error["type"] == "extra_forbidden":
        raise InputError(f"unknown key {place}; the keys there are {keys}")
    if error["type"] == "missing":
        raise InputError(f"{place} is missing; add it to the config")
    problem = re.sub(r"^\w+ should", "must", error["msg"].removeprefix("Value error, "))
    raise InputError(f"{place} {problem}")


def _parsed(kind: type[_Part], entries: list[Any], key: str) -> dict[str, _Part]:
    keys = [f"{key}[{i}]" for i in range(len(entries))] if len(entries) > 1 else [key]
    return {
        place: parse(kind, {"topic": entry} if isinstance(entry, str) else entry, place)
        for place, entry in zip(keys, entries, strict=True)
    }
