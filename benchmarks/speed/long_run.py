"""The memory of a run at real sizes that has a full replay buffer, and refits its encoder.

So many episodes would take over three hours, so all but the first and the last few are copies.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.common.processes import SMOOTHRL, running
from benchmarks.harness.experiment import Figures
from benchmarks.speed import real_sizes
from smoothrl.config import settings
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import CHECKPOINT

_FIRST = 2  # episodes, which really run
_REFIT_AT = 400  # the first refit after 300 episodes


def run() -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        demos = Path(scratch, "demos")
        folder = Path(scratch, "run")
        real_sizes.write_demos(demos)
        real_sizes.measure(folder, demos, _FIRST)
        _lengthen(RunFolder.open(folder), _REFIT_AT - 1)
        command = [*SMOOTHRL, "train", "--json", "--resume", folder, f"train.episodes={_REFIT_AT}"]
        with running(command, stdout=subprocess.PIPE) as process:
            peak = real_sizes.peak_memory_bytes(process)
            json.load(process.stdout)  # it prints a summary only if it has finished
        return {"episodes": len(RunFolder.open(folder).training), "memory_mb": peak / 1e6}


def _lengthen(run: RunFolder, episodes: int) -> None:
    """With copies of its last episode, which its checkpoint counts as learned from."""
    recordings = run.training
    last = len(recordings) - 1
    for index in range(last + 1, episodes):
        os.link(recordings.file(last), recordings.open_path(index))
        recordings.close(replace(recordings.summary(last), index=index))
    checkpoints = run.checkpoints(settings.validate(run.read_settings()).logging)
    arrays, about = read_tensors(checkpoints.all()[-1], CHECKPOINT)
    about["counters"] |= {"recordings": episodes, "episodes": episodes}
    write_tensors(checkpoints.path_for(episodes), CHECKPOINT, arrays, about)
