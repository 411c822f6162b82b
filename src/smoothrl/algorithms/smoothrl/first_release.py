"""This method was the first release's default. Its configs and its agents still get it."""

from typing import Any

from smoothrl.algorithms.smoothrl import ALGORITHM, OWN_KEYS
from smoothrl.core.config import Config, TrainConfig
from smoothrl.core.observation import flatten
from smoothrl.core.settings import Settings
from smoothrl.core.spec import HeadSpec

NAME = "smoothrl"


def selecting_key(train: Settings) -> str | None:
    """A key that only this method reads selects it, unless the section names an algorithm."""
    own = set(OWN_KEYS) & flatten(train).keys()
    return f"train.{min(own)}" if own and "algorithm" not in train else None


def config_for_agent(config: Config, spec: HeadSpec) -> Config | None:
    """If a robot with this spec cannot run the default: the config, with this method's defaults."""

    def replace(stated: dict[str, Any], plain: dict[str, Any], own: dict[str, Any]) -> None:
        for key, value in own.items():
            if isinstance(value, dict):
                replace(stated[key], plain[key], value)
            elif stated[key] == plain[key]:
                stated[key] = value

    plain, stated = TrainConfig(), config.to_message()
    if (config.train.algorithm, spec.algorithm) != (plain.algorithm, NAME) or config.train.demos:
        return None
    own = {**ALGORITHM.defaults, "residual_bound": list(spec.residual_bound), "algorithm": NAME}
    replace(stated["train"], plain.model_dump(), own)
    return Config.model_validate(stated)
