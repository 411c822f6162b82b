"""Running a sweep: each run is `smoothrl train` in a process of its own, here or on Ray."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from smoothrl.config import secrets
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, SafetyStop, describe
from smoothrl.core.protocols import Message
from smoothrl.launch.processes.realtime import cores
from smoothrl.launch.ray import gpus
from smoothrl.launch.ray.cluster import NO_GPU, SPARES_CHILDREN, connect
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.comparison import compare, table
from smoothrl.perception.observation import flatten
from smoothrl.storage.files import open_to_lock, read_record, try_lock, write_bytes, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import COMPARISON, SWEEP
from smoothrl.workflows.sweep_plan import Cell

_FINAL = (0, InputError.exit_status, SafetyStop.exit_status)  # another try would end the same way
# It ends with whoever started it, however that ends, since its input is then closed.
_TRAIN = """
import os, signal, sys, threading
def watch():
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=watch, daemon=True).start()
from smoothrl.cli.main import main
main(["train", *sys.argv[1:]])
"""


def run_sweep(
    cells: list[Cell], out: Path, jobs: int | None, retries: int, ray: str | None
) -> Message:
    """Runs that are done are left alone, and those that were cut off are resumed."""
    out = out.resolve()
    with contextlib.ExitStack() as stack:
        _claim(out, stack)
        missing = [cell for cell in cells if not _is_done(cell, out / cell.name)]
        place: _Here | _OnRay = _OnRay(ray, missing, jobs) if ray and missing else _Here()
        stack.callback(place.close)
        print(f"{len(cells)} runs in {out}; {len(missing)} to do", file=sys.stderr)
        errors = _Runner(place, out, retries).run_all(missing, jobs or place.slots)

        runs = [(c.label, c.seed, out / c.name, errors.get(c.name) or None) for c in cells]
        comparison = {"folder": str(out), "rows": compare(runs)}
        write_record(out / "comparison.json", COMPARISON, comparison, indent=2)
        write_bytes(out / "comparison.md", table(comparison).encode())
        return {"format": COMPARISON.version, **comparison}


class _Runner:
    """It keeps several runs going, and starts one again if it crashes."""

    def __init__(self, place: "_Here | _OnRay", out: Path, retries: int) -> None:
        self._place = place
        self._out = out
        self._retries = retries
        self._is_stopped = threading.Event()

    def run_all(self, cells: list[Cell], at_once: int) -> dict[str, str]:
        """Returns each one's error by its name, which is empty if it is done."""
        with ThreadPoolExecutor(at_once) as pool:
            try:
                errors = pool.map(self._run, cells)
                return {cell.name: error for cell, error in zip(cells, errors, strict=True)}
            finally:
                self._is_stopped.set()
                self._place.stop()

    def _run(self, cell: Cell) -> str:
        config = json.dumps(secrets.as_stored(cell.config.to_message()), indent=1)
        write_bytes(self._out / f"{cell.name}.yaml", config.encode())
        error = ""
        for attempt in range(1 + self._retries):
            if self._is_stopped.is_set():
                break
            status, error = self._place.train(self._out / cell.name, cell.config)
            if status in _FINAL or attempt == self._retries:
                self._tell(cell, error if status else "done")
                break
            self._tell(cell, f"{error}; trying again")
        return error

    def _tell(self, cell: Cell, outcome: str) -> None:
        if not self._is_stopped.is_set():
            print(f"{cell.label}, seed {cell.seed}: {outcome}", file=sys.stderr, flush=True)


def train(
    folder: Path,
    started: Callable[[subprocess.Popen[bytes]], None] = lambda _: None,
    overrides: Sequence[str] = (),
    variables: dict[str, str] | None = None,
) -> tuple[int, str]:
    """Its exit status, and any error. Its config and its output are beside its folder."""
    config = folder.with_name(f"{folder.name}.yaml")
    log = folder.with_name(f"{folder.name}.log")
    if not config.exists():
        fix = "put --out on a shared file system"
        return 2, f"a node of the cluster does not see {folder.parent}; {fix}"
    is_begun = RunFolder(folder).config_file.exists()
    arguments = ["--resume", folder] if is_begun else ["--config", config, "--out", folder]
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", _TRAIN, *map(str, arguments), *overrides],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={"OMP_NUM_THREADS": "1", **os.environ, **(variables or {})},
            start_new_session=True,
        )
    started(process)
    status = process.wait()
    assert process.stdin is not None
    process.stdin.close()
    if status == 0:
        return 0, ""
    if status < 0:
        return status, f"killed by signal {-status}"
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    return status, lines[-1].removeprefix("error: ")


class _Here:
    """Runs on this machine."""

    def __init__(self) -> None:
        self.slots = cores()
        self._processes: list[subprocess.Popen[bytes]] = []

    def train(self, folder: Path, config: Config) -> tuple[int, str]:
        _, variables = secrets.separated(config.to_message())
        return train(folder, self._processes.append, variables=variables)

    def stop(self) -> None:
        for process in self._processes:
            process.send_signal(signal.SIGTERM)

    def close(self) -> None:
        pass


class _OnRay:
    """Runs as Ray tasks. Those that use a GPU share the cluster's."""

    def __init__(self, address: str, cells: list[Cell], jobs: int | None) -> None:
        self._ray = connect(address)
        options = {"num_cpus": 1, "max_retries": 0, "max_calls": 1, "runtime_env": SPARES_CHILDREN}
        self._train = self._ray.remote(**options)(train)
        room = self._ray.cluster_resources()
        self.slots = max(1, int(room.get("CPU", 1)))
        self._tasks: list[Any] = []
        uses = [gpus.use_of(cell.config, *gpus.ROLES) for cell in cells]
        at_once = min(jobs or self.slots, len(uses) - uses.count("never"))
        self._share = gpus.share(room.get("GPU", 0), at_once)
        if "needs" in uses and not self._share:
            self.close()
            key = min(gpus.cuda_devices(cells[uses.index("needs")].config, *gpus.ROLES))
            raise InputError(f"{key} names a GPU, and the cluster has none; set it to cpu")

    def train(self, folder: Path, config: Config) -> tuple[int, str]:
        share = 0 if gpus.use_of(config, *gpus.ROLES) == "never" else self._share
        overrides = [f"{key}=cuda" for key in gpus.beyond(config, share, *gpus.ROLES)]
        placed = self._train.options(num_gpus=share)
        _, variables = secrets.separated(config.to_message())
        if not share:
            variables |= NO_GPU
        task = placed.remote(folder, overrides=overrides, variables=variables)
        self._tasks.append(task)
        try:
            status, error = self._ray.get(task)
        except self._ray.exceptions.RayError as lost:
            return 1, describe(lost)[:300]
        return status, error

    def stop(self) -> None:
        for task in self._tasks:
            self._ray.cancel(task, force=True)

    def close(self) -> None:
        self._ray.shutdown()


def _claim(out: Path, stack: contextlib.ExitStack) -> None:
    marker = out / "sweep.json"
    try:
        if not marker.exists():
            if out.exists() and any(out.iterdir()):
                raise InputError(f"{out} holds something else than a sweep; choose another --out")
            write_record(marker, SWEEP, {})
        file = stack.enter_context(open_to_lock(marker))
        read_record(marker, SWEEP)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use {out}: {error}; choose another --out") from None
    if not try_lock(file.fileno()):
        raise InputError(f"another sweep is using {out}; stop it first")


def _compared(config: Config) -> Message:
    config = gpus.on_first_gpu(config, [*gpus.cuda_devices(config, *gpus.ROLES)])  # as on Ray
    timing = vars(config.timing) | vars(config.timing.frames)
    stored = secrets.as_stored(config.to_message())
    return flatten({**stored, "python_path": None, "timing": timing})


def _is_done(cell: Cell, folder: Path) -> bool:
    run = RunFolder(folder)
    if not run.config_file.exists():
        return False
    before = _compared(resolve([run.read_settings()], runs=False))
    now = _compared(cell.config)
    if changed := [key for key in now | before if now.get(key) != before.get(key)]:
        raise InputError(f"{folder} was run with another {changed[0]}; choose another --out")
    return run.result().get("status") == "done"
