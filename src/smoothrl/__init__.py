"""Improve a frozen, slow robot policy online, while the robot keeps moving.

The names in `__all__` are the public Python interface. The submodules are not.
"""

from importlib.metadata import version as _version

from smoothrl.api import check, deploy, evaluate, improve
from smoothrl.core import tasks as _tasks
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError

__all__ = ["InputError", "SafetyStop", "SmoothRLError", "check", "deploy", "evaluate", "improve"]
__version__ = _version("smoothrl")

_tasks.register()
