"""The robot and the base of a run: from its config, or as given from Python.

What is given is None (the config says), a name, a class or function that makes it, or the object.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import gymnasium

from smoothrl.config.schema import Config, EnvironmentConfig
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.imports import LIVE_OBJECT, call
from smoothrl.launch.vector_env import as_one_robot, check_count
from smoothrl.policies.loading import backend_of, load_base, make_base
from smoothrl.policies.precision import at_precision
from smoothrl.records import events
from smoothrl.robot.driver.driver import Env
from smoothrl.robot.driver.environments import make_env
from smoothrl.robot.driver.multitask import with_tasks
from smoothrl.serving.inference import InferenceRole


def as_settings(env: Any, base: Any) -> Settings:
    stated: Settings = {}
    if env is not None:
        stated["environment"] = {"name": _name(env, "step")}
    if base is not None:
        stated["model"] = {"path": _name(base, "infer")}
    return stated


def folders_of(*given: Any) -> list[Path]:
    """Where another process finds the factories that are not installed."""
    folders = []
    for part in given:
        module = sys.modules.get(getattr(part, "__module__", ""))
        file = getattr(module, "__file__", None)
        if module and file and "." not in module.__name__ and not file.endswith("__init__.py"):
            folders.append(Path(file).parent)
    return folders


@contextmanager
def open_env(config: EnvironmentConfig, given: Any = None, learns: bool = False) -> Iterator[Env]:
    """One robot. A run that `learns` must not leave most of a vector environment idle."""
    with open_env_or_vector(config, given) as env:
        if learns and isinstance(env, gymnasium.vector.VectorEnv):
            check_count(env, config)
        yield as_one_robot(env, config)


@contextmanager
def open_env_or_vector(config: EnvironmentConfig, given: Any) -> Iterator[Any]:
    """An environment made here is closed here. One that was given is left open."""
    if is_object(given, "step"):
        if config.has_a_simulation_per_task:
            raise InputError("each task needs an environment of its own; pass its class as env")
        yield given
        return

    def make(own: EnvironmentConfig) -> Env:
        is_given = callable(given) and own.name == config.name
        return call(given, own.kwargs, "env", own.name) if is_given else make_env(own)

    env = with_tasks(config, make)
    try:
        yield env
    finally:
        if hasattr(env, "close"):
            env.close()


def make_inference(config: Config, given: Any, emit: events.Emit, robots: int = 1) -> InferenceRole:
    """`robots` is how many may ask it."""
    is_named = given is None or isinstance(given, str)
    is_foreign = is_named and backend_of(config.model) in ("openpi", "groot", "lerobot")
    base = open_base(config, given, emit)
    return InferenceRole(base, config.model, config.timing, is_foreign, robots)


def open_base(config: Config, given: Any, emit: events.Emit) -> Any:
    model = config.model
    if is_object(given, "infer"):
        if model.weights:
            raise InputError("model.weights would change your base object; pass its class instead")
        return at_precision(given, model.precision)
    if callable(given):
        return make_base(given, model)
    return load_base(model, config.async_, lambda text: emit(events.Warning(text)))


def is_object(part: Any, method: str) -> bool:
    if part is None or isinstance(part, str | type):
        return False
    return hasattr(part, method) or not callable(part)


def _name(part: Any, method: str) -> str:
    """`module:callable` if another process could import that and build the same."""
    if isinstance(part, str):
        return part
    name = getattr(part, "__qualname__", type(part).__name__)
    module = sys.modules.get(getattr(part, "__module__", ""))
    file = getattr(module, "__file__", None)
    found = reduce(lambda owner, key: getattr(owner, key, None), name.split("."), module)
    if module and file and found is part and not is_object(part, method):
        module_name = module.__spec__.name if module.__spec__ else Path(file).stem
        if module_name.replace(".", "_").isidentifier():
            return f"{module_name}:{name}"
    return f"{LIVE_OBJECT}:{name}"
