"""Which roles need a GPU on a cluster, and what their devices are called there.

Ray chooses the cards, and a process sees only its own, numbered from 0.
"""

import math
import re
from functools import reduce
from operator import getitem
from typing import Literal

from smoothrl.config.schema import Config
from smoothrl.perception.observation import flatten

Use = Literal["needs", "may", "never"]

_OF_THE_BASE = ("model.device", "model.kwargs.device")
_DEVICE_KEYS = {
    "learner": ("train.device", "train.kwargs.device"),
    "inference": _OF_THE_BASE,
    "worker": ("environment.kwargs.device", "local.kwargs.device"),
    "reward": (),
}
ROLES = tuple(_DEVICE_KEYS)
_FINEST = 10_000  # the parts of a GPU that Ray can count


def cuda_devices(config: Config, *roles: str) -> dict[str, int]:
    """The keys by which these roles are told to use a GPU, each with the number that it names."""
    keys = [key for role in roles for key in _DEVICE_KEYS[role]]
    if "learner" in roles and _learner_loads_base(config):
        keys += _OF_THE_BASE
    if "learner" in roles and config.release.gate.episodes:
        keys += [*_DEVICE_KEYS["worker"], "release.gate.kwargs.device"]
    stated = flatten(config.to_message())
    found = {key: re.fullmatch(r"cuda(?::(\d+))?", str(stated.get(key))) for key in keys}
    return {key: int(match[1] or 0) for key, match in found.items() if match}


def use_of(config: Config, *roles: str) -> Use:
    """`may` is for a model that takes a GPU if it sees one."""
    if cuda_devices(config, *roles):
        return "needs"
    has_base = "inference" in roles or ("learner" in roles and _learner_loads_base(config))
    judge = config.reward_model.path or ""
    is_local_judge = judge and "://" not in judge and not judge.endswith(".safetensors")
    if (has_base and _base_may(config)) or ("reward" in roles and is_local_judge):
        return "may"
    return "never"


def share(gpus: float, processes: int) -> float:
    """A whole GPU for each, or else the largest equal part with which all fit. 0 without any."""
    if gpus < 1:
        return 0.0
    per_gpu = math.ceil(max(1, processes) / math.floor(gpus))
    return (_FINEST // per_gpu) / _FINEST


def beyond(config: Config, gpus: float, *roles: str) -> list[str]:
    """The keys that name a GPU which a process with so many reserved does not see."""
    devices = cuda_devices(config, *roles)
    return [key for key, number in devices.items() if 0 < math.ceil(gpus) <= number]


def on_first_gpu(config: Config, keys: list[str]) -> Config:
    if not keys:
        return config
    stated = config.to_message()
    for key in keys:
        *sections, name = key.split(".")
        reduce(getitem, sections, stated)[name] = "cuda"
    return Config.model_validate(stated)


def _learner_loads_base(config: Config) -> bool:
    return bool(config.release.gate.episodes or config.train.demos)


def _base_may(config: Config) -> bool:
    model = config.model
    if model.device != "auto":
        return False
    is_elsewhere = not model.path or "://" in model.path
    return not is_elsewhere or model.encoder not in ("none", "pixels")
