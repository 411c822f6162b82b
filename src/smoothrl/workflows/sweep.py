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
from smoothrl.core.errors import InputError, describe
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

_FINAL = (0, 2, 3)  # another try would end the same way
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
    out, errors, is_stopped = out.resolve(), dict[str, str](), threading.Event()
    with contextlib.ExitStack() as stack:
        _claim(out, stack)
        missing = [cell for cell in cells if not _is_done(cell, out / cell.name)]
        place: _Here | _OnRay = _OnRay(ray, missing, jobs) if ray and missing else _Here()
        stack.callback(place.close)

        def work(cell: Cell) -> None:
            config = json.dumps(secrets.as_stored(cell.config.to_message()), indent=1)
            write_bytes(out / f"{cell.name}.yaml", config.encode())
            for attempt in range(1 + retries):
                if is_stopped.is_set():
                    return
                status, errors[cell.name] = place.train(out / cell.name, cell.config)
                is_last = status in _FINAL or attempt == retries
                if not is_stopped.is_set():
                    failure = errors[cell.name] + "; trying again" * (not is_last)
                    outcome = failure if status else "done"
                    print(f"{cell.label}, seed {cell.seed}: {outcome}", file=sys.stderr, flush=True)
                if is_last:
                    return

        print(f"{len(cells)} runs in {out}; {len(missing)} to do", file=sys.stderr)
        with ThreadPoolExecutor(jobs or place.slots) as pool:
            try:
                list(pool.map(work, missing))
            finally:
                is_stopped.set()
                place.stop()
        runs = [(c.label, c.seed, out / c.name, errors.get(c.name) or None) for c in cells]
        comparison = {"folder": str(out), "rows": compare(runs)}
        write_record(out / "comparison.json", COMPARISON, comparison, indent=2)
        write_bytes(out / "comparison.md", table(comparison).encode())
        return {"format": COMPARISON.version, **comparison}


def train(
    folder: Path,
    started: Callable[[subprocess.Popen[bytes]], None] = lambda _: None,
    overrides: Sequence[str] = (),
    variables: dict[str, str] | None = None,
) -> tuple[int, str]:
    """Its exit status, and any error. Its config and its output are beside its folder."""
    config, log = (folder.with_name(folder.name + suffix) for suffix in (".yaml", ".log"))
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
    last = (log.read_text(errors="replace").strip().splitlines() or [""])[-1]
    if status == 0:
        return 0, ""
    return status, last.removeprefix("error: ") if status > 0 else f"killed by signal {-status}"


class _Here:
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
        own = {"overrides": [f"{key}=cuda" for key in gpus.beyond(config, share, *gpus.ROLES)]}
        placed = self._train.options(num_gpus=share)
        _, variables = secrets.separated(config.to_message())
        if not share:
            variables |= NO_GPU
        task = placed.remote(folder, **own, variables=variables)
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
