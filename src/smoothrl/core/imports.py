"""Building the user's objects from `module:callable`."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from smoothrl.core.errors import InputError, SmoothRLError, describe

# Stands in a config for the module of an object that came from Python and cannot be rebuilt.
LIVE_OBJECT = "<object>"


def build(target: str, kwargs: Mapping[str, Any], key: str) -> Any:
    """Import `target` and call it. `key` is the config key that named it."""
    return call(find(target, key), kwargs, key, target)


def find(target: str, key: str) -> Callable[..., Any]:
    module_name, _, attribute = target.partition(":")
    if module_name == LIVE_OBJECT:
        raise InputError(
            f"this run was given a {attribute} object from Python; pass it again, "
            f"or add {key}=module:callable"
        )
    names = [*module_name.split("."), *attribute.split(".")]
    if module_name.endswith(".py") or not all(name.isidentifier() for name in names):
        raise InputError(
            f"{key}: '{target}' is not module:callable; for make() in my_robot.py, "
            "write my_robot:make"
        )
    try:
        module = importlib.import_module(module_name)
    except SmoothRLError:
        raise
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(
                f"{key}: there is no module '{missing}'; install it, or put it in the current "
                "folder or beside the config"
            ) from None
        raise InputError(f"{key}: importing {module_name} failed: {describe(error)}") from error
    try:
        found: Callable[..., Any] = attrgetter(attribute)(module)
    except AttributeError:
        raise InputError(f"{key}: {module.__file__} defines no '{attribute}'") from None
    return found


def call(factory: Callable[..., Any], kwargs: Mapping[str, Any], key: str, name: str) -> Any:
    try:
        return factory(**kwargs)
    except SmoothRLError:
        raise
    except Exception as error:
        raise InputError(f"{key}: calling {name} failed: {describe(error)}") from error


def search_first(folders: Sequence[str]) -> None:
    """Each process calls this with `python_path` as soon as it has its config."""
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    importlib.invalidate_caches()


def optional(module: str, needed_by: str, requirement: str) -> Any:
    """Import a dependency that a plain install does not have."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{needed_by} needs {error.name}: pip install {requirement}") from None
