"""A long run on the source of an earlier commit, which git must have."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.from_cameras import suite
from benchmarks.from_cameras.plan import LONG, RELEASE
from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import Figures

# The base is newer than the release, and this commit has it with the release's import paths.
_BASE_COMMIT = "88ff66b"
_BASE = "src/smoothrl/tasks/camera_flow.py"


def run(task: str, seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        _extract(RELEASE, "src", folder)
        _extract(_BASE_COMMIT, _BASE, folder)
        source = str(Path(folder, "src"))
        sys.path.insert(0, source)
        os.environ["PYTHONPATH"] = source  # for any process that the run starts
        return _train(task, seed, Path(folder, "run"))


def _extract(commit: str, path: str, folder: str) -> None:
    archive = subprocess.run(["git", "archive", commit, path], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git cannot read the commit {commit}; use a clone with the whole history")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)


def _train(task: str, seed: int, out: Path) -> Figures:
    """Its imports wait until the release is first on the path, and follow the release's layout."""
    import smoothrl
    from benchmarks.common.figures import learned
    from smoothrl.launch.resolve import resolve

    train = {"seed": seed, "demos": [str(suite.demos(task))]}
    config = suite.settings(task) | {"train": train, "eval": {"episodes": 0}}
    train["episodes"] = LONG - resolve([config]).train.warmup_episodes
    return learned(out, smoothrl.improve(config=config, out=out, progress=False))
