"""SIGKILL at random moments, and during saves, with a resume whenever the run has ended.

The robot keeps a journal of its own, against which the recordings are checked. The learner saves
a checkpoint and a head after every episode. Every third kill is aimed: it waits until a file is
half written.
"""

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

from benchmarks.common.processes import SMOOTHRL, roles
from benchmarks.harness.experiment import Figures
from benchmarks.safety.faulty import Journalled, read_journal, settings
from smoothrl.monitoring import client
from smoothrl.storage.run_folder import RunFolder

_KILLS = 104
_WARMUP = 3  # episodes
_FRAMES = 30  # of a whole episode
_RESTARTED = ("inference", "learner")  # by the launcher, so the run goes on
_PATIENCE_SEC = 300  # for a run to learn again
_AIM_SEC = 10  # for a file to be half written


class Victim:
    """A run that is killed again and again, and resumed whenever it has ended."""

    def __init__(self, folder: Path) -> None:
        self.run = RunFolder(folder / "run")
        self.journal = folder / "journal"
        self.counts: Counter[str] = Counter()
        self._log = folder / "log"
        self._rng = random.Random(0)
        stated = settings(
            Journalled,
            100,
            f"environment.kwargs.journal={self.journal}",
            f"train.warmup_episodes={_WARMUP}",
            "logging.save_interval_sec=0.01",
            "async.max_restarts=1000",
            "train.updates_per_episode=2",
            "train.critic_warmup_updates=2",
        )
        self.process = self._start("train", "--out", self.run.path, *stated)

    def kill(self, is_aimed: bool) -> None:
        self._wait_until_learning()
        pids = roles(self.process.pid)
        role = self._rng.choice([*pids, "all"])
        time.sleep(self._rng.uniform(0, 0.5))
        if is_aimed and self._wait_for_a_save(role):
            self.counts["during_a_save"] += 1
        killed = list(pids.values()) if role == "all" else [pids[role]]
        for pid in killed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.counts[role] += 1
        if role not in _RESTARTED:
            self.process.wait()
            self.counts["resumes"] += 1
            self.process = self._start("train", "--resume", self.run.path)

    def finish(self) -> None:
        """Stops the run between two episodes, and lets the learner catch up."""
        self._wait_until_learning()
        client.call(str(self.run.path), "/pause", {})
        while client.call(str(self.run.path), "/status")["state"] != "paused":
            time.sleep(0.1)
        episodes = self._recorded() - _WARMUP
        self._complete("stop", self.run.path)
        self.process.wait()
        self._complete("train", "--resume", self.run.path, f"train.episodes={episodes}")

    def _start(self, *arguments: object) -> subprocess.Popen:
        with self._log.open("ab") as log:
            return subprocess.Popen([*SMOOTHRL, *arguments], stdout=log, stderr=log)

    def _complete(self, *arguments: object) -> None:
        if self._start(*arguments).wait():
            self._give_up()

    def _give_up(self) -> None:
        sys.exit(f"the run did not go on:\n{self._log.read_text()[-3000:]}")

    def _recorded(self) -> int:
        return sum(summary.is_trial for summary in self.run.training.summaries())

    def _wait_until_learning(self) -> None:
        """Until a new episode has been recorded, and a head learned from it."""
        recorded = self._recorded() + 1
        until = time.monotonic() + _PATIENCE_SEC
        registry = self.run.registry()
        while registry.record(registry.latest).get("episodes", 0) <= recorded:
            if self.process.poll() is not None or time.monotonic() > until:
                self._give_up()
            time.sleep(0.05)
            registry.refresh()

    def _wait_for_a_save(self, role: str) -> bool:
        names = ["recordings/train"] if role == "robot" else ["checkpoints", "heads"]
        folder = self.run.path / self._rng.choice(names)
        until = time.monotonic() + _AIM_SEC
        while time.monotonic() < until:
            if any(name.endswith(".partial") for name in os.listdir(folder)):
                return True
        return False


def check(run: RunFolder, journal: Path) -> int:
    """Each finished episode must be recorded once and learned from once. Returns how many."""
    finished = Counter(entry.seed for entry in read_journal(journal) if entry.call == "finish")
    recorded: Counter[int] = Counter()
    for index in range(len(run.training)):
        episode = run.training.read(index)
        if episode.ending == "terminated" and len(episode.frames) == _FRAMES:
            recorded[episode.seed] += 1
    registry = run.registry()
    for event in registry.events():
        registry.load(event["version"])  # which raises if its file is damaged
    learned = registry.load(registry.latest).episodes
    if recorded != finished or learned != finished.total():
        sys.exit(
            f"of {finished.total()} episodes, {(finished - recorded).total()} were lost, "
            f"{(recorded - finished).total()} counted twice, and {learned} learned from"
        )
    return learned


def run(kills: int = _KILLS) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        victim = Victim(Path(folder))
        try:
            for number in range(kills):
                victim.kill(is_aimed=number % 3 == 0)
            victim.finish()
        finally:
            victim.process.kill()
        return {"kills": kills, **victim.counts, "episodes": check(victim.run, victim.journal)}
