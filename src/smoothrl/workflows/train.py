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
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder, unused_path
from smoothrl.storage.schemas import RUN_SUMMARY
from smoothrl.storage.sitting import read_sitting
from smoothrl.workflows.auto_resume import is_finished, with_live_changes
from smoothrl.workflows.checking.origins import check_origins
from smoothrl.workflows.options import RunOptions

_DIAGNOSED_EPISODES = 500  # the last so many, since a diagnosis is of how the run ended up


def train_run(
    options: RunOptions, out: Path | None, resume: Path | None, *, auto_resume: bool = False
) -> tuple[RunFolder, Message]:
    """`resume` is a run's folder, or one of its checkpoints. Returns the run and its summary."""
    if auto_resume:
        if resume or not out:
            raise InputError("--auto-resume needs --out DIR, and takes the place of --resume")
        resume = out if RunFolder(out).is_begun else None
    if resume:
        return _resume(options, resume, out, auto_resume)
    config = options.config()
    with RunFolder.create(out or new_path(config), config, auto_resume) as run:
        job = options.job(Training, config, run, auto_resume=auto_resume)
        return run, _train(job, options)


def new_path(config: Config) -> Path:
    name = config.environment.name.split(":")[-1]
    return unused_path(Path("runs"), "".join(c for c in name if c.isalnum() or c == "-"))


def _resume(
    options: RunOptions, path: Path, out: Path | None, auto_resume: bool
) -> tuple[RunFolder, Message]:
    checkpoint = None
    if path.suffix == ".safetensors":
        if not path.is_file():
            raise InputError(f"there is no checkpoint {path}; give one, or the run's folder")
        checkpoint = str(path)
        path = run_of(path)
    if out and out.resolve() != path.resolve():
        raise InputError("a resumed run continues in its own folder; leave out --out")
    run = _open_training_run(path)
    before = resolve([run.read_settings()], runs=False)
    config = options.config(run.read_settings())
    check_resumable(before, config)
    if auto_resume:
        config = with_live_changes(run, before, config)
        if is_finished(run, before, config):
            print(f"{run.path} has finished already", file=sys.stderr)
            return run, run.result()
    elif run.result().get("status") == "done" and not config.environment.sim:
        config = _for_another_sitting(run, before, config)
    job = options.job(Training, config, run, checkpoint=checkpoint, auto_resume=auto_resume)
    return run, _train(job, options, Overrides(job, "resume"))


def _for_another_sitting(run: RunFolder, before: Config, config: Config) -> Config:
    """A finished run on hardware gets as many episodes as its last sitting had room for.

    A `train.episodes` that it has reached already can only mean so many more.
    """
    train = config.train
    wants_trials = config.eval != before.eval and train == before.train
    if train.total_timesteps or wants_trials:
        return config
    recorded = run.training.summaries()
    warmup = max(train.warmup_episodes, sum(row.inherited for row in recorded))
    done = max(0, sum(row.is_trial for row in recorded) - warmup)
    if train.episodes == before.train.episodes:
        more = train.episodes - max(0, read_sitting(run).episodes_before - warmup)
    elif train.episodes <= done:
        more = train.episodes
    else:
        return config
    return config.model_copy(update={"train": train.model_copy(update={"episodes": done + more})})


def _open_training_run(path: Path) -> RunFolder:
    run = RunFolder.open(path)
    if run.fine_tuning():
        again = f"smoothrl train --config {run.quoted}/config.yaml"
        raise InputError(f"{path} holds a fine-tuned base; train on it with '{again}'")
    registry = run.registry()
    if registry.record(registry.latest).get("to") == "kept":
        raise InputError(f"{path} holds only heads; resume the run that learned them")
    return run


def _train(job: Training, options: RunOptions, overrides: Overrides | None = None) -> Message:
    """However a run ends once its input has been accepted, it gets a summary."""
    demos.check_files(job.demos)
    check_origins(job.config)
    with ExitStack() as afterwards, job.run.lock() as lock:
        job.run.take_own_checkpoints(job.config.logging)
        outcome = _Outcome(job.config, job.run)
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
                    _tell_how_to_go_on(job)
            raise
        with interrupts.held():
            return outcome.write("done")


def _tell_how_to_go_on(job: Training) -> None:
    command = "the same command" if job.auto_resume else f"smoothrl train --resume {job.run.quoted}"
    print(f"go on: {command}", file=sys.stderr)


class _Outcome(events.Logger):
    """Writes a training run's config once its input is accepted, and its summary at the end."""

    def __init__(self, config: Config, run: RunFolder) -> None:
        self._config = config
        self._run = run
        self._started_at = time.monotonic()
        self._earlier = run.result()  # the summary from before it was resumed
        self._stats = RunStats(_DIAGNOSED_EPISODES)
        self.is_accepted = False
        with suppress(SmoothRLError):  # a damaged recording is for the robot's recovery to report
            self._recall("base", run.evaluation(0))
            self._recall("train", run.training)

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
        run = self._run
        config = self._config
        wall_sec = self._earlier.get("wall_s", 0) + time.monotonic() - self._started_at
        summary = summarise_run(run, wall_sec, status, reason, config.train.warmup_episodes)
        diagnosis = diagnose(self._stats.figures(), config)
        summary["diagnosis"] = diagnosis or self._earlier.get("diagnosis")
        write_record(run.summary_file, RUN_SUMMARY, summary, indent=2)
        write_bytes(run.report_file, render_report(run, config, summary).encode())
        return {"format": RUN_SUMMARY.version, **summary}

    def _recall(self, phase: str, recordings: Recordings) -> None:
        for summary in recordings.summaries():
            if not summary.inherited:
                self._stats.count(summary, phase)
