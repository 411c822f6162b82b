"""The virtual environments that experiments run in. The Makefile has their recipes."""

import enum
import functools
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Environment(enum.Enum):
    """Each value is the file that `make` touches once the environment is complete."""

    PROJECT = f"{os.environ.get('VENV', '.venv')}/.peers"  # with Stable-Baselines3 and rtgym
    SIMULATORS = ".venv-learned/.installed"  # Meta-World pins an older MuJoCo
    LEROBOT = f"{os.environ.get('LEROBOT_VENV', '.venv-lerobot')}/.learned"


@functools.cache
def make_python(environment: Environment) -> str:
    """The environment's interpreter. It is installed first, if it is missing or out of date."""
    subprocess.run(["make", "--silent", environment.value], cwd=ROOT, check=True)
    return str((ROOT / environment.value).parent / "bin" / "python")
