"""SIGKILL at random moments, and during saves, with a resume whenever the run has ended.

The robot keeps a journal of its own, against which the recordings are checked. The learner saves
a checkpoint and a head after every episode. Every third kill is aimed: it waits until a file is
half written.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from faulty import descendants, read_journal, settings

from smoothrl.monitoring import client
from smoothrl.storage.run_folder import RunFolder

TRAIN = [sys.executable, "-m", "smoothrl", "train"]
SAVES = {"learner": ("checkpoints", "heads"), "robot": ("recordings/train",)}


def wait_until_learning(process: subprocess.Popen[bytes], run: RunFolder) -> None:
    """Until a new episode has been recorded, and a head learned from it."""
    recorded, until = sum(d.is_trial for d in run.training.summaries()) + 1, time.monotonic() + 300
    registry = run.registry()
    while registry.record(registry.latest).get("episodes", 0) <= recorded:
        if process.poll() is not None or time.monotonic() > until:
            sys.exit(f"the run did not go on:\n{(run.path.parent / 'log').read_text()[-3000:]}")
        time.sleep(0.05)
        registry.refresh()


def wait_for_a_save(run: RunFolder, role: str, rng: random.Random) -> bool:
    folder, until = run.path / rng.choice(SAVES.get(role, SAVES["learner"])), time.monotonic() + 10
    while time.monotonic() < until:
        if any(name.endswith(".partial") for name in os.listdir(folder)):
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=104)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, kills, resumes = random.Random(arguments.seed), Counter(), 0
    with tempfile.TemporaryDirectory() as name, open(Path(name, "log"), "wb") as log:
        run, journal = RunFolder(Path(name, "run")), Path(name, "journal")
        stated = settings(
            "Journalled",
            100,
            *(f"environment.kwargs.journal={journal}", "train.warmup_episodes=3"),
            *("logging.save_interval_sec=0.01", "async.max_restarts=1000"),
            *("train.updates_per_episode=2", "train.critic_warmup_updates=2"),
        )
        process = subprocess.Popen([*TRAIN, "--out", run.path, *stated], stderr=log)
        try:
            for number in range(arguments.kills):
                wait_until_learning(process, run)
                victims = {"launcher": process.pid, **descendants(process.pid)}
                role = rng.choice([*victims, "all"])
                time.sleep(rng.uniform(0, 0.5))
                in_a_save = number % 3 == 0 and wait_for_a_save(run, role, rng)
                for pid in victims.values() if role == "all" else [victims[role]]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                kills[role] += 1
                kills["during a save"] += in_a_save
                if role not in ("inference", "learner"):  # those two are restarted
                    process.wait()
                    resumes += 1
                    process = subprocess.Popen([*TRAIN, "--resume", run.path], stderr=log)
            wait_until_learning(process, run)
            client.call(str(run.path), "/pause", {})
            while client.call(str(run.path), "/status")["state"] != "paused":
                time.sleep(0.1)
            trials = sum(summary.is_trial for summary in run.training.summaries())
            subprocess.run(
                [sys.executable, "-m", "smoothrl", "stop", run.path], stdout=log, check=True
            )
            process.wait()
        finally:
            process.kill()
        done = [*TRAIN, "--resume", run.path, f"train.episodes={trials - 3}"]
        subprocess.run(done, stdout=log, stderr=log, check=True)

        finished = Counter(seed for call, _, seed in read_journal(journal) if call == "finish")
        episodes = [run.training.read(index) for index in range(len(run.training))]
        recorded = Counter(
            e.seed for e in episodes if e.ending == "terminated" and len(e.frames) == 30
        )
        registry = run.registry()
        learned = registry.load(registry.latest).episodes
        for event in registry.events():
            registry.load(event["version"])
    lost, doubled = (finished - recorded).total(), (recorded - finished).total()
    print(f"{arguments.kills} kills: {dict(kills)}; {resumes} resumes")
    print(
        f"{finished.total()} episodes finished, {recorded.total()} recorded, {learned} learned from"
    )
    print(f"{lost} lost, {doubled} counted twice")
    if lost or doubled or learned != finished.total():
        sys.exit(1)


if __name__ == "__main__":
    main()
