"""A head that sees at a real robot's sizes, in real time: ticks, the learner's lag, and memory.

A run is measured at its start, and again around its first refit after 300 episodes, with a full
replay buffer. Getting there would take over three hours, so the episodes between are copies.
The baseline has `model.encoder=none`.
"""

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common.processes import SMOOTHRL, memory_bytes, running
from benchmarks.common.timing import tick_figures
from benchmarks.harness.experiment import Figures
from benchmarks.speed import real_robot
from smoothrl.config import settings
from smoothrl.core.histogram import quantiles_ms
from smoothrl.records.episode_summary import COUNTS, EpisodeSummary
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import CHECKPOINT

_EARLY = range(5)
_BLIND = range(3)
_LATE = range(398, 414)  # the refit follows the 400th
_POLL_SEC = 0.5  # between two readings of the memory, which take some of the two cores


def run() -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        demos, sees, blind = (Path(scratch, name) for name in ("demos", "sees", "blind"))
        real_robot.write_demos(demos)
        early = _measure(sees, _EARLY, "--out", sees, *_settings(demos))
        _lengthen(RunFolder.open(sees), _LATE.start)
        late = _measure(sees, _LATE, "--resume", sees)
        baseline = _measure(blind, _BLIND, "--out", blind, *_settings(demos), "model.encoder=none")
    return {
        "rows": [
            {"head": "sees", **early},
            {"head": "sees, resumed", **late},
            {"head": "`model.encoder=none`", **baseline},
        ]
    }


def _settings(demos: Path) -> list[str]:
    module = real_robot.__name__
    return (
        f"environment.name={module}:Robot environment.sim=true model.path={module}:Base "
        f"timing.clock=wall timing.control_hz={real_robot.HZ} timing.budget=6 "
        f"train.demos={demos} train.warmup_episodes=1 eval.episodes=0 control.port=0"
    ).split()


def _measure(folder: Path, episodes: range, *arguments: str | Path) -> Figures:
    """Of a command that runs these episodes."""
    command = [*SMOOTHRL, "train", *arguments, f"train.episodes={episodes.stop - 1}"]
    started_ns = time.time_ns()
    with running(command, stdout=subprocess.DEVNULL) as process:
        peak = _peak_memory_bytes(process)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    run = RunFolder.open(folder)
    recorded = [run.training.read(index, observations=False) for index in episodes]
    behind = [
        episode.index - run.registry().record(episode.version).get("episodes", 0)
        for episode in recorded[2:]  # the first update follows the second episode
    ]
    ages = [frame.picture_age or 0 for episode in recorded for frame in episode.frames]
    size = sum(run.training.file(index).stat().st_size for index in episodes)
    return {
        "episodes": f"{episodes.start + 1}-{episodes.stop}",
        "start_sec": (recorded[0].started_unix_ns - started_ns) / 1e9,
        **_ticks([run.training.summary(index) for index in episodes]),
        "picture_age": float(np.quantile(ages, 0.99)),
        "behind": max(behind),
        "behind_at_end": behind[-1],
        "memory_mb": peak / 1e6,
        "episode_mb": size / len(episodes) / 1e6,
    }


def _ticks(episodes: list[EpisodeSummary]) -> Figures:
    """The run's own summary would count the copies too."""
    counts = {name: sum(getattr(episode, name) for episode in episodes) for name in COUNTS}
    lateness = quantiles_ms(episode.lateness_us for episode in episodes)
    return tick_figures(counts | {"tick_lateness_ms": lateness})


def _peak_memory_bytes(process: subprocess.Popen) -> int:
    """Waits for the process to end."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # one of its children has just ended
            peak = max(peak, memory_bytes(process.pid))
        time.sleep(_POLL_SEC)
    return peak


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
