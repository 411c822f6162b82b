"""The robot and the base of a run: from its config, or as given from Python."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from smoothrl.core.config import Config
from smoothrl.core.imports import LIVE_OBJECT, call
from smoothrl.core.protocols import BasePolicy
from smoothrl.core.settings import Settings
from smoothrl.policies.loading import Say, backend_of, load_base, make_base
from smoothrl.policies.precision import at_precision
from smoothrl.robot.driver import Env, make_env


@dataclass(frozen=True)
class Parts:
    """Each is None (the config says), a name, a class or function that makes it, or the object."""

    env: Any = None
    base: Any = None

    def settings(self) -> Settings:
        stated: Settings = {}
        if self.env is not None:
            stated["environment"] = {"name": _name(self.env, "step")}
        if self.base is not None:
            stated["model"] = {"path": _name(self.base, "infer")}
        return stated

    def folders(self) -> list[Path]:
        """Where another process finds the factories that are not installed."""
        modules = [sys.modules.get(getattr(part, "__module__", "")) for part in vars(self).values()]
        files = [getattr(m, "__file__", None) for m in modules if m and "." not in m.__name__]
        return [Path(file).parent for file in files if file and not file.endswith("__init__.py")]

    @contextmanager
    def open_env(self, config: Config) -> Iterator[Env]:
        """An environment made here is closed here. One that was given is left open."""
        if _is_object(self.env, "step"):
            yield self.env
            return
        name, kwargs = config.environment.name, config.environment.kwargs
        env = call(self.env, kwargs, "env", name) if callable(self.env) else make_env(config)
        try:
            yield env
        finally:
            if hasattr(env, "close"):
                env.close()

    def open_base(self, config: Config, say: Say) -> tuple[BasePolicy, bool]:
        """The base, and whether it is foreign: a server or a LeRobot checkpoint."""
        if _is_object(self.base, "infer"):
            return at_precision(self.base, config.model.precision), False
        if callable(self.base):
            return make_base(self.base, config.model), False
        return load_base(config, say), backend_of(config.model) in ("openpi", "lerobot")


def _is_object(part: Any, method: str) -> bool:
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
    found = reduce(
        lambda owner, attribute: getattr(owner, attribute, None), name.split("."), module
    )
    if module and file and found is part and not _is_object(part, method):
        module_name = module.__spec__.name if module.__spec__ else Path(file).stem
        if module_name.replace(".", "_").isidentifier():
            return f"{module_name}:{name}"
    return f"{LIVE_OBJECT}:{name}"
