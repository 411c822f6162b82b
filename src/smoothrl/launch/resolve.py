"""Laying a user's settings over the defaults that their task or their hardware implies."""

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
_FIXED_ON_RESUME = {
    "timing": ("control_hz", "budget", "stride"),
    "train": (
        *("algorithm", "seed", "warmup_episodes", "reward", "residual", "residual_bound"),
        *("actor_hidden", "critic_hidden", "critics"),
    ),
}


def resolve(layers: Iterable[Settings], folders: Iterable[Path] = ()) -> Config:
    """Later layers win. Modules are looked for in the current folder and then in `folders`."""
    stated: Settings = reduce(settings.merge, layers, {})
    environment = stated.get("environment")
    environment = environment if isinstance(environment, dict) else {}
    defaults: Settings = {}
    for name, task in TASKS.items():
        if environment.get("name") in (name, task.gym_id):
            defaults = settings.read_file(task.config)
    if str(environment.get("sim")).lower() in ("false", "no", "off", "0"):
        defaults = settings.merge(defaults, HARDWARE_DEFAULTS)
    config = settings.validate(settings.merge(defaults, stated))

    # Absolute paths let `eval` and `run` find the same things from any other folder.
    resolved = config.to_message()
    if ":" in config.environment.name + config.model.path:
        search = (os.getcwd(), *map(str, folders), *config.python_path)
        resolved["python_path"] = list(dict.fromkeys(map(os.path.abspath, search)))
    for key in ("log_dir", "checkpoint_dir"):
        if folder := resolved["logging"][key]:
            resolved["logging"][key] = os.path.abspath(os.path.expanduser(folder))
    return settings.validate(resolved)


def check_resumable(before: Config, after: Config) -> None:
    def values(config: Config, section: str) -> Any:
        return config.timing.frames if section == "timing" else config.train

    for section, keys in _FIXED_ON_RESUME.items():
        for key in keys:
            old, new = (getattr(values(config, section), key) for config in (before, after))
            if old != new:
                raise InputError(
                    f"{section}.{key} cannot change from {old} to {new} in a resumed run; "
                    "keep it, or start a new run"
                )
