"""`smoothrl train`: a new run or a resumed one, from its folder to its summary."""

import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from smoothrl import demos
from smoothrl.config.schema import Config
from smoothrl.core import interrupts
from smoothrl.core.errors import InputError, Quit, SmoothRLError, outcome_of
from smoothrl.core.protocols import Message
from smoothrl.launch.launcher import launch
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.resolve import check_resumable, resolve
from smoothrl.monitoring.analysis.diagnosis import diagnose
from smoothrl.monitoring.analysis.run_stats import RunStats
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.monitoring.report.report import render_report
from smoothrl.records import events, signals
from smoothrl.run.job import Training
from smoothrl.storage.checkpoints import run_of
from smoothrl.storage.files import write_bytes, write_record
from smoothrl.storage.run_folder import RunFolder, unused_path
from smoothrl.storage.schemas import RUN_SUMMARY
from smoothrl.workflows.auto_resume import is_finished, with_live_changes
from smoothrl.workflows.options import RunOptions

_DIAGNOSED = 500  # the last so many episodes


def train_run(
    options: RunOptions, out: Path | None, resume: Path | None, *, auto_resume: bool = False
) -> tuple[RunFolder, Message]:
    checkpoint = overrides = None
    if auto_resume:
        if resume or not out:
            raise InputError("--auto-resume needs --out DIR, and takes the place of --resume")
        resume = out if RunFolder(out).is_begun else None
    if resume and resume.suffix == ".safetensors":
        if not resume.is_file():
            raise InputError(f"there is no checkpoint {resume}; give one, or the run's folder")
        checkpoint, resume = str(resume), run_of(resume)
    with ExitStack() as stack:
        if resume:
            if out and out.resolve() != resume.resolve():
                raise InputError("a resumed run continues in its own folder; leave out --out")
            run = RunFolder.open(resume)
            if run.fine_tuning():
                again = f"smoothrl train --config {run.quoted}/config.yaml"
                raise InputError(f"{resume} holds a fine-tuned base; train on it with '{again}'")
            if (registry := run.registry()).record(registry.latest).get("to") == "kept":
                raise InputError(f"{resume} holds only heads; resume the run that learned them")
            before = resolve([run.read_settings()], runs=False)
            config = options.config(run.read_settings())
            check_resumable(before, config)
            if auto_resume:
                config = with_live_changes(run, before, config)
                if is_finished(run, before, config):
                    print(f"{run.path} has finished already", file=sys.stderr)
                    return run, run.result()
            overrides = Overrides(run, config, "resume")
        else:
            config = options.config()
            path = out or new_path(config)
            run = stack.enter_context(RunFolder.create(path, config, auto_resume))
        demos.check_files(config.train.demos)
        afterwards = stack.enter_context(ExitStack())
        lock = stack.enter_context(run.lock())
        run.take_own_checkpoints(config.logging)
        job = options.job(Training, config, run, checkpoint=checkpoint, auto_resume=auto_resume)
        return run, _train(job, options, lock, overrides, afterwards)


def new_path(config: Config) -> Path:
    name = config.environment.name.split(":")[-1]
    return unused_path(Path("runs"), "".join(c for c in name if c.isalnum() or c == "-"))


class _Outcome(events.Logger):
    """Writes a training run's config once its input is accepted, and its summary at the end."""

    def __init__(self, config: Config, run: RunFolder) -> None:
        self._config, self._run, self._started = config, run, time.monotonic()
        self._earlier, self._stats, self.is_accepted = run.result(), RunStats(_DIAGNOSED), False
        with suppress(SmoothRLError):  # a damaged recording is for the robot's recovery to report
            for phase, recordings in (("base", run.evaluation(0)), ("train", run.training)):
                for summary in recordings.summaries():
                    if not summary.inherited:
                        self._stats.count(summary, phase)

    def log(self, event: events.Event) -> None:
        self._stats.log(event)
        if isinstance(event, signals.Accepted):  # a resume with bad input must change nothing
            self.is_accepted = True
            if self._earlier.get("status") == "done":  # which a kill must not leave standing
                unfinished = self._earlier | {"status": "interrupted"}
                del unfinished["format"]
                write_record(self._run.summary_file, RUN_SUMMARY, unfinished, indent=2)
            self._run.write_config(self._config)

    def write(self, status: str, reason: str | None = None) -> Message:
        run, config, earlier = self._run, self._config, self._earlier
        wall_sec = earlier.get("wall_s", 0) + time.monotonic() - self._started
        summary = summarise_run(run, wall_sec, status, reason, config.train.warmup_episodes)
        summary["diagnosis"] = diagnose(self._stats.figures(), config) or earlier.get("diagnosis")
        write_record(run.summary_file, RUN_SUMMARY, summary, indent=2)
        write_bytes(run.report_file, render_report(run, config, summary).encode())
        return {"format": RUN_SUMMARY.version, **summary}


def _train(
    job: Training,
    options: RunOptions,
    lock: int,
    overrides: Overrides | None,
    afterwards: ExitStack,
) -> Message:
    run, outcome = job.run, _Outcome(job.config, job.run)
    try:
        launch(job, lock, options.progress, afterwards, options.ray, [outcome], overrides)
    except Quit:
        return outcome.write("stopped", "the operator stopped it")
    except BaseException as error:
        if outcome.is_accepted:
            # On a full disk, say, the first error is the one to tell.
            with interrupts.held(), suppress(SmoothRLError):
                outcome.write(outcome_of(error), str(error) or None)
            if options.progress and isinstance(error, KeyboardInterrupt):
                again = f"smoothrl train --resume {run.quoted}"
                print(f"go on: {'the same command' if job.auto_resume else again}", file=sys.stderr)
        raise
    with interrupts.held():
        return outcome.write("done")
