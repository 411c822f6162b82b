"""`smoothrl compare`: paired trials of the current head and the base, added to a run's own."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from smoothrl.core import interrupts
from smoothrl.core.errors import InputError, Quit
from smoothrl.core.protocols import Message
from smoothrl.launch.launcher import launch
from smoothrl.launch.overrides import Overrides
from smoothrl.monitoring.report.restating import restate
from smoothrl.run.job import Comparison
from smoothrl.run.pairs import Pairing, evidence_for, reader
from smoothrl.run.verdict import finding_on, is_comparison_over, settle, verdict_of
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.trials import check_count, checked_version, usual_trials


def compare(options: RunOptions, folder: Path, pairs: int | None) -> Message:
    """It stops after so many more pairs, or once an open question has a clear answer."""
    check_count("pairs", pairs)
    run = RunFolder.open(folder)
    version = _version_to_compare(run)
    config = options.config(run.settings_of(version))
    checked_version(run, config, version)
    with run.lock() as lock:
        pairing = Pairing(run, version, config.environment.sim)
        added = pairs or usual_trials(config)
        job = options.job(
            Comparison,
            config,
            run,
            set_name=pairing.recordings.folder.name,
            version=version,
            episodes=2 * added,
            seed=config.train.seed,
            first_pair=pairing.first,
            until_pairs=pairing.done() + added,
            stops_when_clear=_is_open(run, version, config.environment.sim),
        )
        before = pairing.done()
        try:
            with suppress(Quit):
                if run.fine_tuning():
                    _run_each_base_in_turn(job, pairing, options, lock)
                else:
                    _launch(job, options, lock)
        finally:
            if pairing.done() > before:
                with interrupts.held():
                    _conclude(run, version)
    verdict = verdict_of(run)
    return verdict.to_message() | {"deployed": verdict.deployed}


def _version_to_compare(run: RunFolder) -> int:
    if run.fine_tuning():
        return 1
    if current := run.registry().current:
        return current
    raise InputError(
        f"the base is current in {run.path}, so there is no head to compare with it; choose one "
        f"with 'smoothrl promote {run.quoted} N'"
    )


def _is_open(run: RunFolder, version: int, is_sim: bool) -> bool:
    """Whether the answer is still unknown. A simulation's says nothing of the real robot."""
    is_blind = evidence_for(run, reader(run), version).is_blind
    if is_blind and is_sim:
        raise InputError(
            f"version {version} has pairs on hardware, which simulated ones cannot add to; "
            "compare it on the robot"
        )
    if not (is_blind or is_sim):
        return True
    return finding_on(run, version).verdict == "undecided"


def _launch(job: Comparison, options: RunOptions, lock: int) -> None:
    with ExitStack() as afterwards:
        overrides = Overrides(job, "eval")
        launch(job, lock, options.progress, afterwards, overrides=overrides)


def _run_each_base_in_turn(
    job: Comparison, pairing: Pairing, options: RunOptions, lock: int
) -> None:
    """A base is loaded only at the start, and two may not fit in memory, so each trial starts."""
    while not is_comparison_over(job.run, pairing, job.until_pairs, job.stops_when_clear):
        trial = pairing.next_trial()
        config = options.config(job.run.settings_of(trial.version))
        _launch(replace(job, config=config, episodes=1), options, lock)
        if pairing.next_trial() == trial:  # the operator stopped it
            return


def _conclude(run: RunFolder, version: int) -> None:
    registry = run.registry()
    if registry.current == version or run.fine_tuning():  # or else another was named meanwhile
        registry.measure(version)
    settle(registry, run)
    restate(run)
