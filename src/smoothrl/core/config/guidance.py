"""Who helps the robot, and who judges it."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from smoothrl.core.config.fields import PER_DIMENSION, Name, Number, Seconds, Section, Whole


class InterventionConfig(Section):
    mode: Literal["absolute", "residual"] = "absolute"
    source: Name | None = None
    kwargs: dict[str, Any] = {}
    speed: Annotated[list[Number], PER_DIMENSION] | None = None
    fade_frames: Annotated[Whole, Field(ge=1, le=1000)] = 10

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
    name: Name | None = None
    question: Annotated[Name, Field(max_length=4000)] | None = None
    camera: Name | None = None
    threshold: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    timeout_sec: Seconds = 60.0
