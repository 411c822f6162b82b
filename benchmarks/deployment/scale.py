"""Throughput with a model that takes 80 ms a batch, memory, and a learner behind its robots."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.processes import SMOOTHRL, family, memory_bytes, running
from benchmarks.harness.experiment import Figures
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

_SLOW_BASE = "model.path=benchmarks.common.timed_bases:SlowThrow"
_ENDLESS_WARMUP = (
    "train.algorithm=smoothrl",
    "train.warmup_episodes=1000000",
    "eval.episodes=0",
    "control.port=0",
)
# The workers, and the environments of each.
_LAYOUTS = {
    "virtual": [(1, 1), (1, 4), (1, 16), (1, 64), (2, 32)],
    "wall": [(1, 1), (1, 4), (1, 16), (2, 32)],  # one core cannot keep 64 in real time
}


def throughput() -> Figures:
    rows = []
    for clock, layouts in _LAYOUTS.items():
        for workers, envs in layouts:
            found = _collect(5 * workers * envs, workers, envs, _SLOW_BASE, f"timing.clock={clock}")
            rows.append({"clock": clock, **found})
    return {"rows": rows}


def memory() -> Figures:
    """After one episode for every four transitions that the replay buffer holds."""
    rows = []
    for workers, envs, replay in ((1, 4, 600), (1, 40, 6000), (2, 1, 600), (20, 1, 6000)):
        found = _collect(replay // 4, workers, envs, f"train.replay_size={replay}")
        rows.append({"replay": replay, **found})
    return {"rows": rows}


def busy_learner() -> Figures:
    """The default algorithm behind robots in real time, which bring more than it can take.

    Two cores cannot run 64 robots, so each of 16 asks for four times the usual 40 updates.
    """
    stated = (
        "environment.num_envs=16 timing.clock=wall control.port=0 "
        "train.episodes=600 train.updates_per_episode=160 eval.episodes=64"
    )
    with tempfile.TemporaryDirectory() as out:
        command = [*SMOOTHRL, "demo", "--out", out, *stated.split()]
        subprocess.run(command, check=True, capture_output=True)
        run = RunFolder(Path(out))
        registry = run.registry()
        summaries = run.training.summaries()
        ends = [run.training.ended_at(index) / 1e9 for index in range(len(summaries))]
        ages = []  # from the last episode that a head had learned from, to the end of its own
        for end, summary in zip(ends, summaries, strict=True):
            if learned := registry.record(summary.version).get("episodes", 0):
                ages.append(end - ends[learned - 1])
        trials = run.evaluation(registry.current).summaries()
        return {
            "episodes_a_second": len(ends) / (ends[-1] - ends[0]),
            "updates_an_episode": registry.record(registry.latest)["updates"] / len(ends),
            "median_age_sec": statistics.median(ages),
            "worst_age_sec": max(ages),
            "final": statistics.fmean(trial.success for trial in trials),
        }


def _collect(episodes: int, workers: int, envs: int, *settings: str) -> Figures:
    """A run in its warm-up, which does nothing but collect. Its first fifth is not timed."""
    layout = (f"async.rollout_workers={workers}", f"environment.num_envs={envs}")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        training = RunFolder(out).training
        command = [*SMOOTHRL, "demo", "--out", out, *_ENDLESS_WARMUP, *layout, *settings]
        with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _wait_for(episodes // 5, training, process)
            began = time.monotonic()
            cpu_before = _cpu_sec(process.pid)
            _wait_for(episodes, training, process)
            seconds = time.monotonic() - began
            cpu_sec = _cpu_sec(process.pid) - cpu_before
            memory_mb = memory_bytes(process.pid) / 2**20
            process.terminate()
            process.wait()
        summaries = training.summaries()[episodes // 5 : episodes]
    ticks = sum(summary.ticks for summary in summaries)
    lost = sum(summary.starved_ticks + summary.missed_ticks for summary in summaries)
    return {
        "workers": workers,
        "envs": workers * envs,
        "frames_a_second": ticks / seconds,
        "cores": cpu_sec / seconds,
        "lost": lost / ticks,
        "memory_mb": memory_mb,
    }


def _wait_for(episodes: int, training: Recordings, process: subprocess.Popen) -> None:
    while not (training.folder / f"{episodes - 1:06d}.mcap").exists():
        if process.poll() is not None:
            sys.exit("the run ended early")
        time.sleep(0.02)


def _cpu_sec(pid: int) -> float:
    spent = [member.cpu_times() for member in family(pid)]
    return sum(times.user + times.system for times in spent)
