"""Training, evaluation and deployment from start to end, for the API and the CLI alike."""

import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from smoothrl import demos
from smoothrl.core import events, interrupts, signals
from smoothrl.core.config import Config
from smoothrl.core.errors import InputError, Quit, SmoothRLError, outcome_of
from smoothrl.core.protocols import Message
from smoothrl.launch.auto_resume import is_finished, with_live_changes
from smoothrl.launch.launcher import launch
from smoothrl.launch.options import RunOptions
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.resolve import check_resumable, resolve
from smoothrl.monitoring.diagnosis import diagnose
from smoothrl.monitoring.report import render_report
from smoothrl.monitoring.run_stats import RunStats
from smoothrl.monitoring.summary import summarise_run, summarise_trials
from smoothrl.robot.job import Job, Trials
from smoothrl.storage.checkpoints import run_of
from smoothrl.storage.files import write_bytes, write_record
from smoothrl.storage.registry import version_number
from smoothrl.storage.run_folder import RunFolder, unused_path
from smoothrl.storage.schemas import RUN_SUMMARY

_DIAGNOSED = 500  # the last so many episodes


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the result of the trials until then."""

    def __init__(self, result: Message) -> None:
        super().__init__()
        self.result = result


def train(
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
        checkpoint, resume = resume, run_of(resume)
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
            path = out or _new_path(config)
            run = stack.enter_context(RunFolder.create(path, config, auto_resume))
        demos.check_files(config.train.demos)
        afterwards = stack.enter_context(ExitStack())
        lock = stack.enter_context(run.lock())
        run.take_own_checkpoints(config.logging)
        job = options.job(config, run, checkpoint=checkpoint, auto_resume=auto_resume)
        return run, _train(job, options, lock, overrides, afterwards)


def _new_path(config: Config) -> Path:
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
        if isinstance(event, signals.ConfigChanged):  # by a fleet's first robot
            self._config = Config.model_validate(event.config)
        elif isinstance(event, signals.Accepted):  # a resume with bad input must change nothing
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
    job: Job, options: RunOptions, lock: int, overrides: Overrides | None, afterwards: ExitStack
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


def evaluate(
    options: RunOptions,
    folder: Path,
    version: int | str | None,
    episodes: int | None,
    seed: int | None,
) -> Message:
    run = RunFolder.open(folder)
    config = options.config(_settings_of(run, version))
    if episodes is None:
        episodes = config.eval.episodes or (200 if config.environment.sim else 20)
    return _try(run, config, options, "eval", version, episodes, seed)


def deploy(
    options: RunOptions,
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
        stored = _settings_of(run, version)
        config = options.config(stored, in_real_time, {"timing": {"latency_ms": None}})
        return _try(run, config, options, prefix, version, episodes, seed)
    config = replace(options, overrides=[in_real_time, *options.overrides]).config()
    with RunFolder.create(_new_path(config), config) as run:
        return _try(run, config, options, prefix, version, episodes, seed)


def _settings_of(run: RunFolder, version: int | str | None) -> Message:
    return run.settings_of(None if version is None else version_number(version))


def _try(
    run: RunFolder,
    config: Config,
    options: RunOptions,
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
    registry = run.registry()
    number = registry.current if version is None else version_number(version)
    registry.load(number)
    is_local = "://" not in config.model.path
    if number and is_local and run.fine_tuning():
        own = run.read_settings()["model"]
        if (own["path"], own["weights"]) != (config.model.path, config.model.weights):
            raise InputError(
                "version 1 is the fine-tuned base itself; leave out model.path and model.weights"
            )
    follows = version is None and prefix == "run"
    with ExitStack() as stack:
        # Trials in a simulation of their own, on the virtual clock, can run beside anything.
        is_aside = prefix == "eval" and config.timing.clock == "virtual"
        afterwards = stack.enter_context(ExitStack())
        lock = None if is_aside else stack.enter_context(run.lock())
        recordings, shadow = stack.enter_context(run.new_recordings(prefix)), prefix == "shadow"
        is_tied = follows and bool(run.fine_tuning())
        stated, name = None if follows and not is_tied else number, recordings.folder.name
        trials = Trials(name, stated, episodes, int(seed), shadow, prefix == "run", is_tied)

        def result() -> Message:
            summaries = recordings.summaries()
            extra: Message = (
                {"shadow": True, "recordings": str(recordings.folder)} if shadow else {}
            )
            if len(versions := sorted({summary.version for summary in summaries})) > 1:
                extra["versions"] = versions
            last = summaries[-1].version if summaries else number
            return summarise_trials(summaries, last) | extra

        try:
            job = options.job(config, run, trials=trials)
            launch(
                job, lock, options.progress, afterwards, overrides=Overrides(run, config, prefix)
            )
        except KeyboardInterrupt:
            raise Interrupted(result()) from None
        except Quit:
            pass
        return result()


def _is_whole(value: Any, lowest: int) -> bool:
    return hasattr(value, "__index__") and lowest <= value < 2**32
