"""Runs experiments, each in a process of its own, and records each as it ends."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

from benchmarks.harness import child
from benchmarks.harness.environments import ROOT, Environment, make_python
from benchmarks.harness.experiment import Call, Experiment, Figures, Preparation
from benchmarks.harness.records import Records

_POLL_SEC = 0.1  # short beside any experiment, and no load on a timed one
_RENDERING = {
    "MUJOCO_GL": "osmesa",  # which needs no display and no GPU
    "LP_NUM_THREADS": "0",  # the pictures are too small to share among threads
}


class Process:
    """A call under way, with a temporary folder and a process group of its own."""

    def __init__(self, call: Call, python: str, on_one_thread: bool) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._result = Path(self._scratch.name, "result.json")
        # The processes that a run starts must find the robots and bases under `benchmarks`.
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        variables["TMPDIR"] = self._scratch.name
        if call.environment is not Environment.PROJECT:  # our own tasks choose their renderer
            variables = _RENDERING | variables
        if on_one_thread:
            variables["OMP_NUM_THREADS"] = "1"
        command = child.command(call.function, *call.arguments, python=python, result=self._result)
        self.started = time.monotonic()
        self.popen = subprocess.Popen(
            command, cwd=ROOT, env=variables, stdin=subprocess.DEVNULL, start_new_session=True
        )

    def figures(self) -> Figures:
        return json.loads(self._result.read_text())

    def close(self) -> None:
        """Ends whatever it left running, which would load the next experiment."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self._scratch.cleanup()


class Runner:
    """Runs up to `jobs` experiments at once, and timed ones alone.

    If `python` is given, it takes the place of every environment's interpreter.
    """

    def __init__(self, records: Records, jobs: int, python: str | None = None) -> None:
        self._records = records
        self._jobs = jobs
        self._python = python

    def run(self, experiments: list[Experiment]) -> list[Experiment]:
        """Returns those that failed."""
        needed = dict.fromkeys(each.preparation for each in experiments if each.preparation)
        unprepared = [preparation for preparation in needed if not self._prepare(preparation)]
        failed = [each for each in experiments if each.preparation in unprepared]
        ready = [each for each in experiments if each.preparation not in unprepared]
        failed += self._run_all([each for each in ready if not each.is_timed], self._jobs)
        failed += self._run_all([each for each in ready if each.is_timed], jobs=1)
        return failed

    def _python_for(self, call: Call) -> str:
        return self._python or make_python(call.environment)

    def _prepare(self, preparation: Preparation) -> bool:
        if all(file.exists() for file in preparation.files):
            return True
        python = self._python_for(preparation.call)
        with contextlib.closing(Process(preparation.call, python, on_one_thread=False)) as process:
            return process.popen.wait() == 0

    def _run_all(self, experiments: list[Experiment], jobs: int) -> list[Experiment]:
        waiting = deque(experiments)
        running: dict[Process, Experiment] = {}
        failed = []
        try:
            while waiting or running:
                while waiting and len(running) < jobs:
                    experiment = waiting.popleft()
                    running[self._start(experiment)] = experiment
                time.sleep(_POLL_SEC)
                for process in [each for each in running if each.popen.poll() is not None]:
                    if not self._record(running[process], process):
                        failed.append(running[process])
                    process.close()
                    del running[process]
        finally:
            for process in running:
                process.close()
        return failed

    def _start(self, experiment: Experiment) -> Process:
        python = self._python_for(experiment.call)
        return Process(experiment.call, python, on_one_thread=not experiment.is_timed)

    def _record(self, experiment: Experiment, process: Process) -> bool:
        if process.popen.returncode:
            print(f"{experiment.title}: failed", flush=True)
            return False
        figures = process.figures()
        self._records.add(experiment, figures, time.monotonic() - process.started)
        print(f"{experiment.title}: {json.dumps(figures)}", flush=True)
        return True
