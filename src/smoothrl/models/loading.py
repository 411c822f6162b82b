"""From `model.path` to a base policy."""

from smoothrl.core import imports
from smoothrl.core.config import Config
from smoothrl.core.errors import InputError
from smoothrl.core.interfaces import BasePolicy
from smoothrl.tasks import TASKS


def load_base(config: Config) -> BasePolicy:
    path = config.model.path
    if path not in TASKS and (":" not in path or "://" in path):
        raise InputError(
            f"model.path: '{path}' must be module:callable, or a built-in base ({', '.join(TASKS)})"
        )
    target = TASKS[path].base if path in TASKS else path
    base: BasePolicy = imports.build(target, config.model.kwargs, "model.path", config.python_path)
    return base
