"""Improve a frozen, slow robot policy online, while the robot keeps moving.

The names in `__all__` are the public Python interface. The submodules are not.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from smoothrl.api import check, compare, deploy, evaluate, finetune, improve, relearn
from smoothrl.config import tasks as _tasks
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError

if _typing.TYPE_CHECKING:
    from smoothrl.algorithms.algorithm import Algorithm
    from smoothrl.algorithms.learner import Learner
    from smoothrl.control.head import Head
    from smoothrl.records import events
    from smoothrl.records.events import Logger

__all__ = [
    "Algorithm",
    "Head",
    "InputError",
    "Learner",
    "Logger",
    "SafetyStop",
    "SmoothRLError",
    "check",
    "compare",
    "deploy",
    "evaluate",
    "events",
    "finetune",
    "improve",
    "relearn",
]

# These are imported when first used, so that `smoothrl estop` starts quickly and needs no torch.
_MODULES = {
    "Algorithm": "algorithms.algorithm",
    "Head": "control.head",
    "Learner": "algorithms.learner",
    "Logger": "records.events",
    "events": "records.events",
}


def __getattr__(name: str) -> _typing.Any:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("smoothrl")
    if name not in _MODULES:
        raise AttributeError(f"module 'smoothrl' has no attribute '{name}'")
    module = _importlib.import_module(f"smoothrl.{_MODULES[name]}")
    return module if name == "events" else getattr(module, name)


# Importing Gymnasium takes longer than all of `smoothrl estop` may.
if "gymnasium" in _sys.modules:
    _tasks.register()
