"""Training, evaluation and deployment from start to end, for the API and the CLI alike."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from smoothrl.core.config import Config
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.core.interfaces import Message
from smoothrl.launch import processes, virtual
from smoothrl.launch.resolve import check_resumable, resolve
from smoothrl.launch.wishes import Wishes
from smoothrl.monitor.log import RunLog
from smoothrl.monitor.progress import Plan, Progress
from smoothrl.monitor.report import render_report
from smoothrl.monitor.summary import summarise_run, summarise_trials
from smoothrl.robot.session import Job, Trials
from smoothrl.store.files import write_bytes
from smoothrl.store.run_folder import RunFolder, unused_path

_LAUNCHERS = {"virtual": virtual.launch, "wall": processes.launch}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the result of the trials until then."""

    def __init__(self, result: Message) -> None:
        super().__init__()
        self.result = result


def train(wishes: Wishes, out: Path | None, resume: Path | None) -> tuple[RunFolder, Message]:
    with ExitStack() as stack:
        if resume:
            if out and out.resolve() != resume.resolve():
                raise InputError("a resumed run continues in its own folder; leave out --out")
            run = RunFolder.open(resume)
            config = wishes.config(run.read_settings())
            for key in check_resumable(resolve([run.read_settings()]), config):
                print(
                    f"warning: {key} changed; the episodes and trials so far had the old value",
                    file=sys.stderr,
                )
        else:
            config = wishes.config()
            run = stack.enter_context(RunFolder.create(out or _new_path(config), config))
        stack.enter_context(run.lock())
        return run, _train(Job(config, run), wishes)


def _new_path(config: Config) -> Path:
    name = config.environment.name.split(":")[-1]
    return unused_path(Path("runs"), "".join(c for c in name if c.isalnum() or c == "-"))


def _train(job: Job, wishes: Wishes) -> Message:
    run, started, accepted = job.run, time.monotonic(), False
    earlier_sec = 0.0
    with suppress(OSError, ValueError, KeyError):
        earlier_sec = json.loads(run.summary_file.read_bytes())["wall_s"]

    def on_event(event: Message) -> None:
        nonlocal accepted
        if "accepted" in event:  # not before: a resume with bad input must change nothing
            accepted = True
            run.write_config(job.config)

    def conclude(status: str, reason: str | None = None) -> Message:
        summary = summarise_run(run, earlier_sec + time.monotonic() - started, status, reason)
        write_bytes(run.summary_file, json.dumps(summary, indent=2).encode() + b"\n")
        write_bytes(run.report_file, render_report(run, job.config, summary).encode())
        return summary

    try:
        _launch(job, wishes, on_event)
    except BaseException as error:
        if accepted:
            statuses = {KeyboardInterrupt: "interrupted", SafetyStop: "stopped"}
            conclude(statuses.get(type(error), "failed"), str(error) or None)
        raise
    return conclude("done")


def evaluate(
    wishes: Wishes, folder: Path, version: int | str | None, episodes: int | None, seed: int | None
) -> Message:
    run = RunFolder.open(folder)
    config = wishes.config(run.read_settings())
    if episodes is None:
        episodes = config.eval.episodes or (200 if config.environment.sim else 20)
    return _try(run, config, wishes, "eval", version, episodes, seed)


def deploy(
    wishes: Wishes,
    folder: Path | None,
    version: int | str | None,
    episodes: int | None,
    seed: int | None,
    shadow: bool = False,
) -> Message:
    """Without a folder, the config's base runs alone and is recorded in a new one."""
    prefix, in_real_time = "shadow" if shadow else "run", {"timing": {"clock": "wall"}}
    if folder:
        run = RunFolder.open(folder)
        config = wishes.config(run.read_settings(), in_real_time, {"timing": {"latency_ms": None}})
        return _try(run, config, wishes, prefix, version, episodes, seed)
    config = replace(wishes, overrides=[in_real_time, *wishes.overrides]).config()
    with RunFolder.create(_new_path(config), config) as run:
        return _try(run, config, wishes, prefix, version, episodes, seed)


def _try(
    run: RunFolder,
    config: Config,
    wishes: Wishes,
    prefix: str,
    version: int | str | None,
    episodes: int | None,
    seed: int | None,
) -> Message:
    seed = config.train.seed if seed is None else seed
    if episodes is not None and not _is_whole(episodes, 1):
        raise InputError(f"episodes must be a whole number, 1 or more, not {episodes!r}")
    if not _is_whole(seed, 0):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    number = {None: run.heads.latest(), "base": 0}.get(version, version)  # type: ignore[arg-type]
    if not str(number).isdecimal():
        raise InputError(f"version must be a number or 'base', not {version!r}")
    number = int(str(number))
    run.heads.load(number)
    with run.new_recordings(prefix) as recordings:
        shadow = prefix == "shadow"
        trials = Trials(recordings.folder.name, number, episodes, int(seed), shadow)

        def result() -> Message:
            extra = {"shadow": True, "recordings": str(recordings.folder)} if shadow else {}
            return summarise_trials(recordings.digests(), number) | extra

        try:
            _launch(Job(config, run, trials), wishes)
        except KeyboardInterrupt:
            raise Interrupted(result()) from None
        return result()


def _is_whole(value: Any, lowest: int) -> bool:
    return hasattr(value, "__index__") and lowest <= value < 2**32


def _launch(job: Job, wishes: Wishes, *observers: Callable[[Message], None]) -> None:
    config = job.config
    plan = (
        Plan(job.trials.episodes, phases=(job.trials.phase,))
        if job.trials
        else Plan.of_training(config, job.run)
    )
    with RunLog(job.run.log_file(config)) as log, Progress(plan, wishes.progress) as progress:

        def emit(event: Message) -> None:
            for observer in (*observers, log.note, progress.note):
                observer(event)

        _LAUNCHERS[config.timing.clock](job, wishes.parts, emit)
