"""Laying a user's settings over the defaults that their task or their hardware implies."""

import copy
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from smoothrl.algorithms.table import check_config, find_algorithm, unread_keys
from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config, TrainConfig
from smoothrl.config.schema.defaults import (
    AFTERNOON_MINUTES,
    ANDROID_DEFAULTS,
    FROM_SCRATCH_IN_SIMULATION,
    HARDWARE_DEFAULTS,
)
from smoothrl.config.schema.learning import batch_factor
from smoothrl.config.settings import Settings
from smoothrl.config.tasks import TASKS, Task
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder

# What the recordings and the checkpoint of a run depend on.
_FIXED_ON_RESUME = (
    "timing.control_hz",
    "timing.budget",
    "timing.stride",
    "train.algorithm",
    "train.seed",
    "train.warmup_episodes",
    "train.reward",
    "train.residual",
    "train.residual_bound",
    "train.actor_hidden",
    "train.critic_hidden",
    "train.critics",
    "train.token_size",
    "train.renormalise",
)
# Keys that may name a file or a folder, or a list of them.
_MODEL_FILES = ("path", "weights", "encoder", "ca_file")
_OTHER_FILES = (
    ("reward_model", "path"),
    ("train", "start_from"),
    ("train", "demos"),
    ("train", "init_from"),
    ("control", "tls_cert"),
    ("control", "tls_key"),
    ("fleet", "ca_file"),
)
_LENGTHS = {"episodes", "total_timesteps"}
_MOST_EPISODES_A_MINUTE = 3  # that an operator can judge and reset
_NO_FILE = (*TASKS, "auto", "none", "pixels")  # even where a file has that name
_ASSUMED_IN_SIMULATION = (
    ("environment", "action_mode"),
    ("environment", "action_low"),
    ("environment", "action_high"),
    ("train", "residual_bound"),
    ("timing", "latency_ms"),
    *((section, key) for section, keys in HARDWARE_DEFAULTS.items() for key in keys),
)


def resolve(layers: Iterable[Settings], folders: Iterable[Path] = (), runs: bool = True) -> Config:
    """Later layers win. Modules are looked for in `python_path`, the current folder, `folders`.

    A config that nothing `runs` with can do without its environment variables.
    """
    stated = secrets.expand(_merged(map(_by_episodes, layers)), runs)
    search = _search_path(stated, folders)
    train = _section(stated, "train")
    if ":" in str(train.get("algorithm")):  # its defaults are needed first
        imports.search_first(search)
    defaults = _defaults_for(stated)
    earlier = train.get("init_from")
    if isinstance(earlier, str):
        defaults = settings.merge(defaults, _ended_with(Path(_found(earlier, search))))
    config = settings.validate(settings.merge(defaults, stated))
    check_config(config)

    resolved = _with_absolute_paths(config, search)
    if _names_code(config):
        resolved["python_path"] = search
    imports.search_first(resolved["python_path"])
    return settings.validate(resolved)


def _merged(layers: Iterable[Settings]) -> Settings:
    return reduce(settings.merge, layers, Settings())


def _search_path(stated: Settings, folders: Iterable[Path]) -> list[str]:
    only_path = {"environment": {"name": "none"}, "python_path": stated.get("python_path", [])}
    python_path = settings.validate(only_path).python_path
    here = [os.getcwd(), *map(os.path.abspath, folders)]
    first = [os.path.abspath(_found(folder, here)) for folder in python_path]
    return list(dict.fromkeys([*first, *here]))


def _names_code(config: Config) -> bool:
    """Whether running it may import a module of the user's."""
    hooks = [
        config.safety.constraint,
        config.safety.estop_input,
        config.release.gate.environment,
        config.intervention.source,
        config.local.policy,
    ]
    if any(hooks) or config.environment.name in ("lerobot", "android", "ros"):
        return True
    names = [
        config.environment.name,
        config.model.path,
        config.reward_model.path,
        config.train.algorithm,
        *config.logging.backends,
        *(task.name for task in config.environment.tasks.values()),
    ]
    return any(":" in name for name in names if name)


def _with_absolute_paths(config: Config, search: list[str]) -> Settings:
    """They let `eval` and `run` find the same things from any other folder."""
    resolved = config.to_message()
    for key in _MODEL_FILES:
        name = resolved["model"][key]
        if name and name not in _NO_FILE:
            resolved["model"][key] = _found(name, search)
    for section, key in _OTHER_FILES:
        value = resolved[section][key]
        if isinstance(value, list):
            resolved[section][key] = [_found(name, search) for name in value]
        elif value:
            resolved[section][key] = _found(value, search)
    for key in ("log_dir", "checkpoint_dir"):
        if folder := resolved["logging"][key]:
            resolved["logging"][key] = os.path.abspath(os.path.expanduser(folder))
    return resolved


def _by_episodes(layer: Settings) -> Settings:
    """A length in episodes replaces one in frames from a layer below, which would outvote it."""
    train = _section(layer, "train")
    if not train:
        return layer
    if "episodes" in train:
        train = settings.merge({"total_timesteps": None}, train)
    if "episodes" in _section(train, "noise"):
        train = settings.merge({"noise": {"timesteps": None}}, train)
    return layer | {"train": train}


def without_effect(config: Config, is_fleet: bool, has_ray: bool) -> list[str]:
    """A warning for each group of settings that differ from their defaults, and go unread."""
    stated = config.to_message()
    general = Config.model_construct(environment=config.environment).to_message()
    defaults = flatten(settings.merge(general, _defaults_for(stated)))
    changed = [key for key, value in flatten(stated).items() if value != defaults.get(key)]

    algorithm = config.train.algorithm
    unread = {f"with train.algorithm {algorithm}": unread_keys(find_algorithm(algorithm))}
    if not has_ray:
        unread["without --ray"] = ("fleet.resources",)
    if config.timing.clock == "virtual" and not is_fleet:
        unread["on the virtual clock"] = ("realtime.priority", "realtime.cpus", "realtime.threads")

    warnings = []
    for when, names in unread.items():
        keys = [key for key in changed if any(f"{key}.".startswith(f"{n}.") for n in names)]
        if keys:
            verb = "has" if len(keys) == 1 else "have"
            warnings.append(f"{', '.join(keys)} {verb} no effect {when}")
    return warnings


def _defaults_for(stated: Settings) -> Settings:
    """The hardware's settings win over a task's own, and those over the algorithm's."""
    environment = _section(stated, "environment")
    is_hardware = _says_hardware(environment)
    of_robot = _robot_defaults(environment)
    train = _section(of_robot, "train") | _section(stated, "train")
    name = str(train.get("algorithm", TrainConfig().algorithm))
    algorithm = find_algorithm(name)

    of_algorithm = {"algorithm": name, **algorithm.defaults}
    if algorithm.corrects and is_hardware:
        of_algorithm.pop("residual_bound", None)
    if _section(stated, "reward_model").get("path"):
        of_algorithm["reward"] = "success"
    if algorithm.uses_demos and train.get("reward", "success") == "success":
        of_algorithm |= _built_in_demos(environment)
    if train.get("init_from"):
        of_algorithm = settings.merge(of_algorithm, dict(algorithm.pretrained_defaults))

    layers: list[Settings] = [{"train": of_algorithm}]
    if not algorithm.corrects and not is_hardware:
        layers.append(FROM_SCRATCH_IN_SIMULATION)
    defaults = _merged([*layers, of_robot])
    if is_hardware:
        defaults = settings.merge(defaults, _hardware_length(stated, algorithm.defaults))
    tasks = environment.get("tasks")
    if tasks and isinstance(tasks, dict | list):
        return _for_tasks(defaults, len(tasks))
    return defaults


def _hardware_length(stated: Settings, of_algorithm: Mapping[str, Any]) -> Settings:
    """A length that is stated in one unit is not cut short by the default in another."""
    train = _section(stated, "train")
    if _LENGTHS.intersection([*train, *of_algorithm]):
        return {"train": {"minutes": None}}
    minutes = settings.validate(_only_train(minutes=train.get("minutes"))).train.minutes
    if minutes is None or minutes <= AFTERNOON_MINUTES:
        return {}
    more = round((minutes - AFTERNOON_MINUTES) * _MOST_EPISODES_A_MINUTE)
    return {"train": {"episodes": TrainConfig().episodes + more}}


def _only_train(**train: Any) -> Settings:
    return {"environment": {"name": "none"}, "train": train}


def _robot_defaults(environment: Settings) -> Settings:
    layers = []
    if task := _built_in_task(environment):
        layers.append(settings.read_file(task.config))
    if _says_hardware(environment):
        layers.append(HARDWARE_DEFAULTS)
        if environment.get("name") == "android":
            layers.append(ANDROID_DEFAULTS)
    return _merged(layers)


def _built_in_task(environment: Settings) -> Task | None:
    for name, task in TASKS.items():
        if environment.get("name") in (name, task.gym_id):
            return task
    return None


def _built_in_demos(environment: Settings) -> Settings:
    """They name no task, so a run of several tasks could not tell whose they are."""
    task = _built_in_task(environment)
    if task and task.demos and not environment.get("tasks"):
        return {"demos": [str(task.demos)]}
    return {}


def _ended_with(folder: Path) -> Settings:
    """What a run's weights were fitted under. The learner says why if they cannot be taken."""
    try:
        run = RunFolder.open(folder)
        train = settings.validate(run.read_settings()).train
        spec = run.spec()
        registry = run.registry()
        frames = registry.record(registry.latest).get("frames", 0)
    except InputError:
        return {}
    own = train.model_dump(include={"actor_hidden", "critic_hidden"})
    own["gamma"] = train.discount(frames)
    own["rollout_steps"] = train.rollout_at(frames // (spec.stride if spec else 1))
    return {"train": own}


def _for_tasks(defaults: Settings, count: int) -> Settings:
    """Each task gets as many episodes as it would in a run of its own."""
    general = Config.model_construct(environment=None).model_dump(include={"train", "eval"})
    for_one = settings.merge(general, defaults)
    train = for_one["train"]

    def multiplied(section: Settings, *keys: str) -> Settings:
        return {key: None if section[key] is None else section[key] * count for key in keys}

    more = multiplied(train, "warmup_episodes", "episodes", "total_timesteps", "replay_size")
    more["noise"] = multiplied(train["noise"], "episodes", "timesteps")
    if train["updates_per_episode"] == "auto":
        more["batch_size"] = train["batch_size"] * batch_factor(count)
    return settings.merge(
        defaults, {"train": more, "eval": multiplied(for_one["eval"], "episodes")}
    )


def _section(layer: Settings, name: str) -> Settings:
    found = layer.get(name)
    return found if isinstance(found, dict) else {}


def still_valid(stored: Settings, above: Iterable[Settings]) -> Settings:
    """A run's stored settings, less what they must not say for another robot, or for hardware."""
    stored = copy.deepcopy(stored)
    stated = _merged(above)
    environment = _section(stated, "environment")
    old_environment = stored.get("environment", {})
    if _says_hardware(environment) and not _says_hardware(old_environment):
        for section, key in _ASSUMED_IN_SIMULATION:
            stored.get(section, {}).pop(key, None)
    if "name" in environment and environment["name"] != old_environment.get("name"):
        old_environment.pop("sim", None)

    # A base that has moved to a server is loaded there.
    old_model = stored.get("model", {})
    is_served = "://" in str(_section(stated, "model").get("path"))
    if is_served and "://" not in old_model.get("path", ""):
        for key in ("kwargs", "weights", "precision", "inference_backend"):
            old_model.pop(key, None)
    return stored


def check_resumable(before: Config, after: Config) -> None:
    """Refuse what the run cannot go on with."""

    def value(config: Config, key: str) -> Any:
        section, name = key.split(".")
        values = config.timing.frames if section == "timing" else getattr(config, section)
        return getattr(values, name)

    for key in _FIXED_ON_RESUME:
        old = value(before, key)
        new = value(after, key)
        # What an `auto` came to is in the run's spec, which the robot is held to.
        if old not in (new, "auto"):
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
    for folder in folders:
        path = os.path.join(folder, os.path.expanduser(name))
        if os.path.exists(path):
            return os.path.normpath(path)
    return name


def _says_hardware(environment: Settings) -> bool:
    is_sim = environment.get("sim", environment.get("name") != "android")
    with suppress(ValidationError):  # just as the config will read it
        return not TypeAdapter(bool).validate_python(is_sim)
    return False
