"""How a head's picture encoder is fitted, as far as a learner may say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderRecipe:
    """When the encoder is fitted again, and how its pictures are disturbed meanwhile."""

    first_refit: int | None = 25  # episodes of each task. The gaps then double. None is never.
    shift: int = 1  # pixels, as a nudge moves a camera
    sensor_noise: float = 5.0  # grey levels, at most
    camera_dropout: float = 0.25  # the share of rows that lack one of several cameras
