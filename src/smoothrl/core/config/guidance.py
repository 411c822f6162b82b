"""Who helps the robot, and who judges it."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from smoothrl.core.config.fields import PER_DIMENSION, Name, Number, Seconds, Section, Whole


class InterventionConfig(Section):
    mode: Literal["absolute", "residual"] = "absolute"
    """Or `residual`."""
    source: Name | None = None
    """`keyboard`, `gamepad`, `lerobot`, `scripted` or `module:callable`."""
    kwargs: dict[str, Any] = {}
    """Passed to the source."""
    speed: Annotated[list[Number], PER_DIMENSION] | None = None
    """A frame's motion for a key or a full stick, per dimension. Without it, that follows from the
    bound."""
    fade_frames: Annotated[Whole, Field(ge=1, le=1000)] = 10
    """The frames in which a gap that a person leaves falls to about a third."""

    @property
    def is_device(self) -> bool:
        return self.source in ("keyboard", "gamepad", "lerobot")

    @model_validator(mode="after")
    def _known_source(self) -> "InterventionConfig":
        if self.source and not (self.is_device or self.source == "scripted" or ":" in self.source):
            raise ValueError(
                "intervention.source must be keyboard, gamepad, lerobot, scripted or "
                f"module:callable, not '{self.source}'"
            )
        return self


class RewardModelConfig(Section):
    path: Name | None = None
    """A classifier's file, a vision-language model's name or folder, an endpoint's address, or
    `module:function`."""
    name: Name | None = None
    """The model at that endpoint. Without it: its only one."""
    question: Annotated[Name, Field(max_length=4000)] | None = None
    """What a vision-language model is asked. Without it, a question is made of
    `environment.prompt`."""
    camera: Name | None = None
    """The one picture that the model is shown. Without it: all."""
    threshold: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """The probability from which an episode is a success."""
    timeout_sec: Seconds = 60.0
    """For one episode."""
