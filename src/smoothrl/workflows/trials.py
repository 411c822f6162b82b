"""`smoothrl eval` and `smoothrl run`: episodes of a head that is no longer learning."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, Quit
from smoothrl.core.protocols import Message
from smoothrl.launch.launcher import launch
from smoothrl.launch.overrides import Overrides
from smoothrl.monitoring.analysis.summary import summarise_trials
from smoothrl.run.job import Deployment, Shadow, Trials
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import version_number
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.deployed import deployed_version
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.train import new_path

_COMMANDS = {Trials: "eval", Deployment: "run", Shadow: "shadow"}  # which name the recordings
_IN_REAL_TIME = {"timing": {"clock": "wall"}}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the result of the trials until then."""

    def __init__(self, result: Message) -> None:
        super().__init__()
        self.result = result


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
        episodes = usual_trials(config)
    return _run(Trials, run, config, options, version, episodes, seed)


def usual_trials(config: Config) -> int:
    """Even for a run that had no evaluation."""
    return config.eval.episodes or (200 if config.environment.sim else 20)


def deploy(
    options: RunOptions,
    folder: Path | None,
    version: int | str | None,
    episodes: int | None,
    seed: int | None,
    shadow: bool = False,
) -> Message:
    """Without a folder, the config's base runs alone and is recorded in a new one."""
    kind = Shadow if shadow else Deployment
    if folder:
        run = RunFolder.open(folder)
        stored = _settings_of(run, version)
        config = options.config(stored, _IN_REAL_TIME, {"timing": {"latency_ms": None}})
        return _run(kind, run, config, options, version, episodes, seed)
    config = replace(options, overrides=[_IN_REAL_TIME, *options.overrides]).config()
    with RunFolder.create(new_path(config), config) as run:
        return _run(kind, run, config, options, version, episodes, seed)


def _settings_of(run: RunFolder, version: int | str | None) -> Message:
    return run.settings_of(None if version is None else version_number(version))


def _run(
    kind: type[Trials],
    run: RunFolder,
    config: Config,
    options: RunOptions,
    version: int | str | None,
    episodes: int | None,
    seed: int | None,
) -> Message:
    if seed is None:
        seed = config.train.seed
    _check_numbers(episodes, seed)
    if kind is Deployment and version is None:
        number = checked_version(run, config, deployed_version(run))
    else:
        number = checked_version(run, config, version)
    details: dict[str, Any] = {"version": number, "episodes": episodes, "seed": int(seed)}
    if kind is Deployment and version is None:  # it follows the registry, as far as it can
        if run.fine_tuning():
            details["while_current"] = True
        else:
            details["version"] = None
    # Trials in a simulation of their own, on the virtual clock, can run beside anything.
    is_aside = kind is Trials and config.timing.clock == "virtual"
    with ExitStack() as stack:
        afterwards = stack.enter_context(ExitStack())
        lock = None if is_aside else stack.enter_context(run.lock())
        recordings = stack.enter_context(run.new_recordings(_COMMANDS[kind]))
        job = options.job(kind, config, run, set_name=recordings.folder.name, **details)
        try:
            overrides = Overrides(job, _COMMANDS[kind])
            launch(job, lock, options.progress, afterwards, overrides=overrides)
        except KeyboardInterrupt:
            raise Interrupted(_result(job, recordings, number)) from None
        except Quit:
            pass
        return _result(job, recordings, number)


def check_count(name: str, count: int | None) -> None:
    if count is not None and not _is_whole(count, 1):
        raise InputError(f"{name} must be a whole number, 1 or more, not {count!r}")


def _check_numbers(episodes: int | None, seed: int) -> None:
    check_count("episodes", episodes)
    if not _is_whole(seed, 0):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")


def _is_whole(value: Any, lowest: int) -> bool:
    return hasattr(value, "__index__") and lowest <= value < 2**32


def checked_version(run: RunFolder, config: Config, version: int | str | None) -> int:
    """The number of a version that can run. None is the current one."""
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
    return number


def _result(job: Trials, recordings: Recordings, first_version: int) -> Message:
    summaries = recordings.summaries()
    result = summarise_trials(summaries, summaries[-1].version if summaries else first_version)
    if isinstance(job, Shadow):
        result |= {"shadow": True, "recordings": str(recordings.folder)}
    versions = sorted({summary.version for summary in summaries})
    if len(versions) > 1:
        result["versions"] = versions
    return result
