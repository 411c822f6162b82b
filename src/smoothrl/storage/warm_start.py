"""Starting a run from the training episodes of earlier ones."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, NewerFormat
from smoothrl.records import changes, events
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.robot_notes import base_folder, tuned_on
from smoothrl.storage.run_folder import RunFolder


def spec_started_from(sources: Sequence[str]) -> HeadSpec | None:
    """The first one's. `inherit` says what is wrong with a source that has none."""
    with contextlib.suppress(InputError):
        return RunFolder.open(Path(sources[0])).spec() if sources else None
    return None


def predecessors(config: Config) -> list[RunFolder]:
    """The runs that a new one takes episodes, a head or a fine-tuned base from.

    A simulation is left out for hardware, and the other way round, since its robot is another.
    """
    paths = [Path(path) for path in (*config.train.start_from, config.train.init_from) if path]
    if tuned_on(config.model):
        paths.append(base_folder(config.model).parent)
    runs = []
    for path in paths:
        with contextlib.suppress(InputError):  # whoever needs it says what is wrong
            run = RunFolder.open(path)
            if run.read_settings()["environment"].get("sim", True) == config.environment.sim:
                runs.append(run)
    return runs


def inherit(
    run: RunFolder,
    sources: Sequence[str],
    spec: HeadSpec,
    is_scored: bool,
    any_head: bool,
    emit: events.Emit,
) -> None:
    """Copy them in as the run's first, so that it stands without their folders.

    A copy that a kill cut off is continued. A head, or an episode of its own, ends that.
    An old reward model's word is kept only where there is neither a new model nor another verdict.
    With `any_head`, the learner needs only the commands, whatever head and bound made them.
    """
    present = run.training.summaries()
    if not sources or run.registry().latest or not all(summary.inherited for summary in present):
        return
    runs = [_open_source(source, spec, any_head) for source in sources]
    check_no_copies(runs)
    wanted = []
    for earlier in runs:
        trials = [summary for summary in earlier.training.summaries() if summary.is_trial]
        wanted += [(earlier.training, summary) for summary in trials]
    numbers = itertools.count()
    for recordings, summary in wanted:
        try:
            episode = recordings.read(summary.index, decode=False)
        except NewerFormat:
            raise
        except InputError as error:
            emit(events.Warning(f"{error}; it is left out"))
            continue
        index = next(numbers)
        if index < len(present):
            continue
        episode = replace(episode, index=index, version=0)
        score = recordings.score(summary.index)
        if score and (score.is_verdict or not (is_scored or summary.is_judged)):
            run.training.add_score(index, score)
        run.training.add(episode, replace(summary, index=index, version=0, inherited=True))


def check_no_copies(runs: Sequence[RunFolder]) -> None:
    """A copy of a run's folder holds its episodes, and so does a run that started from it."""
    holders: dict[tuple[float, ...], tuple[RunFolder, int]] = {}
    for run in runs:
        for ended in run.training.summaries():
            marks = ended.ticks, ended.env_return, ended.mean_square_jerk, ended.seconds
            other, index = holders.setdefault(marks, (run, ended.index))
            if other is not run and _began_together(other, index, run, ended.index):
                raise InputError(
                    f"{other.path} and {run.path} hold the same episodes, which would count twice; "
                    "name only the one that has more"
                )


def _began_together(run: RunFolder, index: int, other: RunFolder, other_index: int) -> bool:
    """Two episodes of a simulation can have the same summary, but not the same time."""
    try:
        first = run.training.read(index, observations=False)
        second = other.training.read(other_index, observations=False)
    except InputError:  # it will be left out, and so count only once
        return False
    return first.started_unix_ns == second.started_unix_ns


def _open_source(source: str, spec: HeadSpec, any_head: bool) -> RunFolder:
    """It is refused unless a head of this spec can learn from its episodes."""
    try:
        earlier = RunFolder.open(Path(source))
    except InputError as error:
        raise InputError(f"train.start_from: {error}") from None
    stored = earlier.spec()
    has_trials = any(summary.is_trial for summary in earlier.training.summaries())
    if not (stored and has_trials):
        raise InputError(f"train.start_from: {source} has no training episodes")
    # A token is fitted afresh, from the recorded embeddings.
    stored = replace(stored, token_size=spec.token_size)
    if any_head and stored.corrects:
        stored = replace(stored, algorithm=spec.algorithm, residual=spec.residual)
        if len(stored.residual_bound) == len(spec.residual_bound):
            stored = replace(stored, residual_bound=spec.residual_bound)
    if difference := stored.difference(spec) or changes.in_robot(stored.robot, spec.robot):
        raise InputError(
            f"train.start_from: {source} was recorded with {difference}; keep its robot, "
            "base and timing"
        )
    return earlier
