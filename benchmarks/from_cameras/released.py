"""A run of experiments.py on the source of an earlier commit, which git must have."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from plan import RELEASE
from suite import HERE

_ROOT = HERE.parents[1]
_BASE = Path("src/smoothrl/tasks/camera_flow.py")


def run(variant: str, task: str, seed: int) -> dict[str, Any]:
    if "smoothrl" in sys.modules:
        sys.exit(f"today's smoothrl is already imported, so that of {RELEASE} cannot be")
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=_ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git cannot read the commit {RELEASE}; use a clone with the whole history")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        shutil.copy(_ROOT / _BASE, folder / _BASE)  # the base is newer than that commit
        source = os.path.join(folder, "src")
        sys.path.insert(0, source)
        os.environ["PYTHONPATH"] = source  # for any process that the run starts
        return importlib.import_module("experiments").run(variant, task, seed)
