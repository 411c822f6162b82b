"""Throughput with a model that takes 80 ms a batch, memory, and a learner behind its robots."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from smoothrl.storage.run_folder import RunFolder

HERE = Path(__file__).parent
RELEASE = "a05dfcf"
PENDULUM = ["environment.name=Pendulum-v1", "model.path=timed_bases:Swing", "train.reward=env"]
PENDULUM += ["train.residual_bound=0.1", "environment.sim=true"]


def tree(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        pid,
        *(p for file in lists for child in file.read_text().split() for p in tree(int(child))),
    ]


def cpu_sec(pid: int) -> float:
    stats = (Path(f"/proc/{p}/stat").read_text().rpartition(")")[2].split() for p in tree(pid))
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / 100


def memory_mb(pid: int) -> float:
    rollups = (Path(f"/proc/{p}/smaps_rollup").read_text() for p in tree(pid))
    return sum(int(text.split("Pss:")[1].split()[0]) for text in rollups) / 1024


def measure(until_episodes: int, *overrides: str, source: str = "") -> dict:
    """Of a run in its warm-up, so that collecting is all that it does."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "smoothrl", "demo", "--out", f"{folder}/run"]
        fixed = ["train.warmup_episodes=1000000", "eval.episodes=0", "control.port=0"]
        fixed.append("train.algorithm=smoothrl")
        process = subprocess.Popen(
            [*command, *fixed, *overrides],
            cwd=HERE,
            env=os.environ | ({"PYTHONPATH": source} if source else {}),
            stderr=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        training, marks = RunFolder(Path(folder, "run")).training, []
        try:
            for count in (until_episodes // 5, until_episodes):
                while not (training.folder / f"{count - 1:06d}.mcap").exists():
                    assert process.poll() is None
                    time.sleep(0.02)
                marks.append((time.monotonic(), cpu_sec(process.pid), count))
            memory = memory_mb(process.pid)
        finally:
            process.terminate()
            process.wait()
        summaries = training.summaries()[marks[0][2] : marks[1][2]]
    seconds, cpu, _ = np.subtract(marks[1], marks[0])
    ticks = sum(summary.ticks for summary in summaries)
    starved = sum(summary.starved_ticks + summary.missed_ticks for summary in summaries)
    return {
        "rate": ticks / seconds,
        "cores": cpu / seconds,
        "memory": memory,
        "bad": starved / ticks,
    }


def throughput() -> None:
    print(
        "| Clock | Workers | Environments | Frames a second | Of linear | Cores busy | Missed or "
        "starved |"
    )
    print("|---|---|---|---|---|---|---|")
    for clock, layouts in {
        "virtual": [(1, 1), (1, 4), (1, 16), (1, 64), (2, 32)],
        "wall": [(1, 1), (1, 4), (1, 16), (2, 32)],  # one core cannot keep 64 in real time
    }.items():
        one = None
        for workers, envs in layouts:
            layout = (f"async.rollout_workers={workers}", f"environment.num_envs={envs}")
            found = measure(
                5 * workers * envs,
                "model.path=timed_bases:SlowThrow",
                f"timing.clock={clock}",
                *layout,
            )
            one = one or found["rate"]
            print(
                f"| {clock} | {workers} | {workers * envs} | {found['rate']:.0f} | "
                f"{found['rate'] / one / workers / envs:.0%} | {found['cores']:.2f} | "
                f"{found['bad']:.1%} |",
                flush=True,
            )


def release() -> None:
    """One worker with 64 environments, in turns with the first release's."""
    print(f"\n| Robot | {RELEASE} | Now | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for robot, stated in {
            "`throw`": ["model.path=timed_bases:SlowThrow"],
            "Pendulum": PENDULUM,
        }.items():
            rates = {f"{folder}/src": [], "": []}
            for source in [*rates] * 3:
                found = measure(320, *stated, "environment.num_envs=64", source=source)
                rates[source].append(found["rate"])
            then, now = map(statistics.median, rates.values())
            print(f"| {robot} | {then:.0f} | {now:.0f} | {now / then:.1f} |", flush=True)


def learner() -> None:
    """The default algorithm behind robots in real time, which bring more than it can take.

    Two cores cannot run 64 robots, so each of 16 asks for four times the usual 40 updates.
    """
    stated = ["environment.num_envs=16", "timing.clock=wall", "train.episodes=600"]
    stated.append("train.updates_per_episode=160")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "smoothrl", "demo", "--out", folder, "control.port=0"]
        subprocess.run([*command, *stated, "eval.episodes=64"], check=True, capture_output=True)
        run = RunFolder(Path(folder))
        registry, summaries = run.registry(), run.training.summaries()
        known = [registry.record(s.version).get("episodes", 0) for s in summaries]
        # From the last episode that its head had learned from, to the end of an episode.
        ages = [
            (run.training.ended_at(i) - run.training.ended_at(count - 1)) / 1e9
            for i, count in enumerate(known)
            if count
        ]
        seconds = (run.training.ended_at(len(known) - 1) - run.training.ended_at(0)) / 1e9
        final = statistics.fmean(s.success for s in run.evaluation(registry.current).summaries())
        print(
            f"\n{len(known) / seconds:.1f} episodes a second, with "
            f"{registry.record(registry.latest)['updates'] / len(known):.0f} updates each. Heads "
            f"were {statistics.median(ages):.0f} s old, and at most {max(ages):.0f} s. "
            f"The last succeeded {final:.0%} of the time."
        )


def memory() -> None:
    print(
        "\n| Workers | Environments | Replay | Episodes | Memory of all processes "
        "|\n|---|---|---|---|---|"
    )
    for workers, envs, replay in ((1, 4, 600), (1, 40, 6000), (2, 1, 600), (20, 1, 6000)):
        layout = (f"async.rollout_workers={workers}", f"environment.num_envs={envs}")
        found = measure(replay // 4, f"train.replay_size={replay}", *layout)
        print(
            f"| {workers} | {workers * envs} | {replay} | {replay // 4} | {found['memory']:.0f} "
            "MB |",
            flush=True,
        )


if __name__ == "__main__":
    for part in (throughput, release, learner, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
