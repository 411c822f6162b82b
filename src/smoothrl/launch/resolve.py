"""Laying a user's settings over the defaults that their task or their hardware implies."""

import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from smoothrl.algorithms.table import check_config, find_algorithm, unread_keys
from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config, TrainConfig
from smoothrl.config.schema.defaults import (
    ANDROID_DEFAULTS,
    FROM_SCRATCH_IN_SIMULATION,
    HARDWARE_DEFAULTS,
)
from smoothrl.config.schema.learning import batch_factor
from smoothrl.config.settings import Settings
from smoothrl.config.tasks import TASKS
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder

# What the recordings and the checkpoint of a run depend on.
_FIXED_ON_RESUME = (
    *("timing.control_hz", "timing.budget", "timing.stride"),
    *("train.algorithm", "train.seed", "train.warmup_episodes", "train.reward", "train.residual"),
    *("train.residual_bound", "train.actor_hidden", "train.critic_hidden", "train.critics"),
    *("train.token_size", "train.renormalise"),
)
_ASSUMED_IN_SIMULATION = (
    *(("environment", key) for key in ("action_mode", "action_low", "action_high")),
    ("train", "residual_bound"),
    ("timing", "latency_ms"),
    *((section, key) for section, keys in HARDWARE_DEFAULTS.items() for key in keys),
)


def resolve(layers: Iterable[Settings], folders: Iterable[Path] = (), runs: bool = True) -> Config:
    """Later layers win. Modules are looked for in `python_path`, the current folder, `folders`.

    A config that nothing `runs` with can do without its environment variables.
    """
    stated: Settings = secrets.expand(
        reduce(settings.merge, map(_by_episodes, layers), Settings()), runs
    )
    only_path = {"environment": {"name": "none"}, "python_path": stated.get("python_path", [])}
    here = [os.getcwd(), *map(os.path.abspath, folders)]
    first = [os.path.abspath(_found(f, here)) for f in settings.validate(only_path).python_path]
    search = list(dict.fromkeys([*first, *here]))
    if ":" in str(_section(stated, "train").get("algorithm")):  # its defaults are needed first
        imports.search_first(search)
    defaults = _defaults_for(stated)
    if isinstance(earlier := _section(stated, "train").get("init_from"), str):
        defaults = settings.merge(defaults, _ended_with(Path(_found(earlier, search))))
    config = settings.validate(settings.merge(defaults, stated))
    check_config(config)

    # Absolute paths let `eval` and `run` find the same things from any other folder.
    resolved = config.to_message()
    hooks = (config.safety.constraint, config.safety.estop_input, config.release.gate.environment)
    names = [config.environment.name, config.model.path, config.reward_model.path or ""]
    names += [task.name or "" for task in config.environment.tasks.values()]
    if (
        ":" in "".join((*names, config.train.algorithm, *config.logging.backends))
        or config.environment.name in ("lerobot", "android", "ros")
        or any((*hooks, config.intervention.source, config.local.policy))
    ):
        resolved["python_path"] = search
    imports.search_first(resolved["python_path"])
    for key in ("path", "weights", "encoder", "ca_file"):
        if (name := resolved["model"][key]) and name not in (*TASKS, "auto", "none", "pixels"):
            resolved["model"][key] = _found(name, search)
    if judge := config.reward_model.path:
        resolved["reward_model"]["path"] = _found(judge, search)
    for key in ("start_from", "demos"):
        resolved["train"][key] = [_found(name, search) for name in resolved["train"][key]]
    if earlier := config.train.init_from:
        resolved["train"]["init_from"] = _found(earlier, search)
    for key in ("tls_cert", "tls_key"):
        if name := resolved["control"][key]:
            resolved["control"][key] = _found(name, search)
    if trusted := config.fleet.ca_file:
        resolved["fleet"]["ca_file"] = _found(trusted, search)
    for key in ("log_dir", "checkpoint_dir"):
        if folder := resolved["logging"][key]:
            resolved["logging"][key] = os.path.abspath(os.path.expanduser(folder))
    return settings.validate(resolved)


def _by_episodes(layer: Settings) -> Settings:
    """A length in episodes replaces one in frames from a layer below, which would outvote it."""
    stated = flatten(plain := {"train": layer.get("train")})
    if "train.episodes" in stated:
        plain = settings.merge({"train": {"total_timesteps": None}}, plain)
    if "train.noise.episodes" in stated:
        plain = settings.merge({"train": {"noise": {"timesteps": None}}}, plain)
    return layer | plain if plain["train"] else layer


def without_effect(config: Config, is_fleet: bool, has_ray: bool) -> list[str]:
    """A warning for each group of settings that differ from their defaults, and go unread."""
    stated, algorithm = config.to_message(), config.train.algorithm
    plain = Config.model_construct(environment=config.environment).to_message()
    defaults = flatten(settings.merge(plain, _defaults_for(stated)))
    changed = [key for key, value in flatten(stated).items() if value != defaults.get(key)]
    unread = {
        f"with train.algorithm {algorithm}": unread_keys(find_algorithm(algorithm)),
        "without --ray": ("fleet.resources",) * (not has_ray),
        "on the virtual clock": ("realtime.priority", "realtime.cpus", "realtime.threads")
        * (config.timing.clock == "virtual" and not is_fleet),
    }
    return [
        f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect {when}"
        for when, names in unread.items()
        if (keys := [key for key in changed if any(f"{key}.".startswith(f"{n}.") for n in names)])
    ]


def _defaults_for(stated: Settings) -> Settings:
    """The hardware's settings win over a task's own, and those over the algorithm's."""
    environment = _section(stated, "environment")
    layers: list[Settings] = [
        settings.read_file(task.config)
        for name, task in TASKS.items()
        if environment.get("name") in (name, task.gym_id)
    ]
    if is_hardware := _says_hardware(environment):
        layers += [HARDWARE_DEFAULTS, *[ANDROID_DEFAULTS] * (environment.get("name") == "android")]
    own = reduce(settings.merge, layers, Settings())
    train = _section(own, "train") | _section(stated, "train")
    name = str(train.get("algorithm", TrainConfig().algorithm))
    algorithm = find_algorithm(name)
    defaults = {"algorithm": name, **algorithm.defaults}
    if algorithm.corrects and is_hardware:
        defaults.pop("residual_bound", None)
    if _section(stated, "reward_model").get("path"):
        defaults["reward"] = "success"
    if algorithm.uses_demos and train.get("reward", "success") == "success":
        defaults |= _built_in_demos(environment)
    if train.get("init_from"):
        defaults = settings.merge(defaults, dict(algorithm.pretrained_defaults))
    scratch = {} if algorithm.corrects or is_hardware else FROM_SCRATCH_IN_SIMULATION
    merged: Settings = reduce(settings.merge, (scratch, own), {"train": defaults})
    tasks = environment.get("tasks")
    return _for_tasks(merged, len(tasks)) if isinstance(tasks, dict | list) and tasks else merged


def _built_in_demos(environment: Settings) -> Settings:
    """They name no task, so a run of several tasks could not tell whose they are."""
    if not environment.get("tasks"):
        for name, task in TASKS.items():
            if task.demos and environment.get("name") in (name, task.gym_id):
                return {"demos": [str(task.demos)]}
    return {}


def _ended_with(folder: Path) -> Settings:
    """What a run's weights were fitted under. The learner says why if they cannot be taken."""
    try:
        run = RunFolder.open(folder)
        train, spec = settings.validate(run.read_settings()).train, run.spec()
        frames = (registry := run.registry()).record(registry.latest).get("frames", 0)
    except InputError:
        return {}
    own = train.model_dump(include={"actor_hidden", "critic_hidden"})
    own["gamma"] = train.discount(frames)
    own["rollout_steps"] = train.rollout_at(frames // (spec.stride if spec else 1))
    return {"train": own}


def _for_tasks(defaults: Settings, count: int) -> Settings:
    """Each task gets as many episodes as it would in a run of its own."""
    plain = Config.model_construct(environment=None).model_dump(include={"train", "eval"})
    train, trials = (settings.merge(plain, defaults)[name] for name in ("train", "eval"))
    keys = ("warmup_episodes", "episodes", "total_timesteps", "replay_size")
    more = {key: train[key] and train[key] * count for key in keys}
    more["noise"] = {k: (n := train["noise"][k]) and n * count for k in ("episodes", "timesteps")}
    if train["updates_per_episode"] == "auto":
        more["batch_size"] = train["batch_size"] * batch_factor(count)
    return settings.merge(
        defaults, {"train": more, "eval": {"episodes": trials["episodes"] * count}}
    )


def _section(layer: Settings, name: str) -> Settings:
    return found if isinstance(found := layer.get(name), dict) else {}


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
    is_served = isinstance(model, dict) and "://" in str(model.get("path"))
    if is_served and "://" not in old.get("path", ""):
        for key in ("kwargs", "weights", "precision", "inference_backend"):
            old.pop(key, None)
    return stored


def check_resumable(before: Config, after: Config) -> None:
    """Refuse what the run cannot go on with."""

    def value(config: Config, key: str) -> Any:
        section, name = key.split(".")
        values = config.timing.frames if section == "timing" else getattr(config, section)
        return getattr(values, name)

    for key in _FIXED_ON_RESUME:
        # What an `auto` came to is in the run's spec, which the robot is held to.
        if (old := value(before, key)) not in (new := value(after, key), "auto"):
            raise InputError(
                f"{key} cannot change from {old} to {new} in a resumed run; "
                "keep it, or start a new run"
            )
    if bool(before.reward_model.path) != bool(after.reward_model.path):
        raise InputError(
            "a resumed run cannot gain or lose its reward model; start a new one, with "
            "train.start_from naming this one"
        )


def _found(name: str, folders: list[str]) -> str:
    """The absolute path of a file or folder in the first place that has it, or else the name."""
    places = (os.path.join(folder, os.path.expanduser(name)) for folder in folders)
    return next(map(os.path.normpath, filter(os.path.exists, places)), name)


def _says_hardware(environment: Settings) -> bool:
    is_sim = environment.get("sim", environment.get("name") != "android")
    with suppress(ValidationError):  # just as the config will read it
        return not TypeAdapter(bool).validate_python(is_sim)
    return False
