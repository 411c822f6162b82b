"""Laying a user's settings over the defaults that their task or their hardware implies."""

import copy
import os
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from smoothrl.core import settings
from smoothrl.core.config import HARDWARE_DEFAULTS, Config
from smoothrl.core.errors import InputError
from smoothrl.core.settings import Settings
from smoothrl.tasks import TASKS

# What the recordings and the checkpoint of a run depend on.
_FIXED_ON_RESUME = (
    *("environment.action_mode", "timing.control_hz", "timing.budget", "timing.stride"),
    *("train.algorithm", "train.seed", "train.warmup_episodes", "train.reward", "train.residual"),
    *("train.residual_bound", "train.actor_hidden", "train.critic_hidden", "train.critics"),
    "train.token_size",
)
_ASSUMED_IN_SIMULATION = (
    ("environment", "action_mode"),
    ("train", "residual_bound"),
    ("timing", "latency_ms"),
    *((section, key) for section, keys in HARDWARE_DEFAULTS.items() for key in keys),
)


def resolve(layers: Iterable[Settings], folders: Iterable[Path] = ()) -> Config:
    """Later layers win. Modules are looked for in `python_path`, the current folder, `folders`."""
    stated: Settings = reduce(settings.merge, layers, {})
    environment = stated.get("environment")
    environment = environment if isinstance(environment, dict) else {}
    defaults: Settings = {}
    for name, task in TASKS.items():
        if environment.get("name") in (name, task.gym_id):
            defaults = settings.read_file(task.config)
    if _says_hardware(environment):
        defaults = settings.merge(defaults, HARDWARE_DEFAULTS)
    config = settings.validate(settings.merge(defaults, stated))

    # Absolute paths let `eval` and `run` find the same things from any other folder.
    resolved = config.to_message()
    here = [os.getcwd(), *map(os.path.abspath, folders)]
    stated_path = [os.path.abspath(_found(folder, here)) for folder in config.python_path]
    search = list(dict.fromkeys([*stated_path, *here]))
    hooks = (config.safety.constraint, config.safety.estop_input, config.release.gate.environment)
    names = (config.environment.name, config.model.path, config.reward_model.path or "")
    if (
        ":" in "".join(names)
        or config.intervention.source
        or config.environment.name == "lerobot"
        or any(hooks)
        or config.local.policy
    ):
        resolved["python_path"] = search
    for key in ("path", "encoder", "ca_file"):
        if (name := resolved["model"][key]) and name not in (*TASKS, "auto", "none"):
            resolved["model"][key] = _found(name, search)
    if judge := config.reward_model.path:
        resolved["reward_model"]["path"] = _found(judge, search)
    resolved["train"]["start_from"] = [_found(name, search) for name in config.train.start_from]
    for key in ("tls_cert", "tls_key"):
        if name := resolved["control"][key]:
            resolved["control"][key] = _found(name, search)
    if trusted := config.fleet.ca_file:
        resolved["fleet"]["ca_file"] = _found(trusted, search)
    for key in ("log_dir", "checkpoint_dir"):
        if folder := resolved["logging"][key]:
            resolved["logging"][key] = os.path.abspath(os.path.expanduser(folder))
    return settings.validate(resolved)


def still_valid(stored: Settings, above: Iterable[Settings]) -> Settings:
    """A run's stored settings, less what they must not say for another robot, or for hardware."""
    merged: Settings = reduce(settings.merge, above, {})
    environment = merged.get("environment")
    stated, stored = environment if isinstance(environment, dict) else {}, copy.deepcopy(stored)
    old = stored.get("environment", {})
    if _says_hardware(stated) and not _says_hardware(old):
        for section, key in _ASSUMED_IN_SIMULATION:
            stored.get(section, {}).pop(key, None)
    if stated.get("name", old.get("name")) != old.get("name"):
        old.pop("sim", None)
    # A base that has moved to a server is loaded there.
    model, old = merged.get("model"), stored.get("model", {})
    if (
        isinstance(model, dict)
        and "://" in str(model.get("path"))
        and "://" not in old.get("path", "")
    ):
        for key in ("kwargs", "precision", "inference_backend"):
            old.pop(key, None)
    return stored


def check_resumable(before: Config, after: Config) -> list[str]:
    """Refuse what the run cannot go on with. Returns the changes that deserve a warning."""

    def value(config: Config, key: str) -> Any:
        section, name = key.split(".")
        return getattr(
            config.timing.frames if section == "timing" else getattr(config, section), name
        )

    for key in _FIXED_ON_RESUME:
        if (old := value(before, key)) != (new := value(after, key)):
            raise InputError(
                f"{key} cannot change from {old} to {new} in a resumed run; "
                "keep it, or start a new run"
            )
    sources = ("environment.name", "environment.kwargs", "model.path", "model.kwargs")
    if bool(before.reward_model.path) != bool(after.reward_model.path):
        raise InputError(
            "a resumed run cannot gain or lose its reward model; start a new one, with "
            "train.start_from naming this one"
        )
    return [
        key for key in (*sources, "reward_model.path") if value(before, key) != value(after, key)
    ]


def _found(name: str, folders: list[str]) -> str:
    """The absolute path of a file or folder in the first place that has it, or else the name."""
    places = (os.path.join(folder, os.path.expanduser(name)) for folder in folders)
    return next(map(os.path.normpath, filter(os.path.exists, places)), name)


def _says_hardware(environment: Settings) -> bool:
    return str(environment.get("sim")).lower() in ("false", "no", "off", "0", "f", "n")
