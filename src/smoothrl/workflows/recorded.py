"""The runs that `relearn` and `finetune` learn from, and the settings that they allow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from pathlib import Path

from smoothrl.config import settings
from smoothrl.config.schema import Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.launch.resolve import resolve
from smoothrl.perception.observation import flatten, shapes_of, views_of
from smoothrl.records import changes
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.options import RunOptions

# What a recording holds already, and so no setting can change.
_RECORDED = (
    *("timing.control_hz", "timing.budget", "timing.stride", "train.ignore", "model.seam_frames"),
    *("environment.tasks", "environment.action_", "environment.quaternions", "model.encoder"),
    *("environment.success_key", "environment.end_on_success"),
)
_OF_ANY_ALGORITHM = ("seed", "device", "reward", "residual_bound", "ignore", "token_size")


def recorded_runs(folders: Sequence[Path], accepts_changes: bool) -> list[RunFolder]:
    """Runs with training episodes, all of one robot, base and timing."""
    if not folders:
        raise InputError("name the folder of at least one training run")
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("a run is named twice, so its episodes would count twice; name it once")
    runs, specs = [RunFolder.open(folder) for folder in folders], list[HeadSpec]()
    for run in runs:
        if not ((spec := run.spec()) and any(s.is_trial for s in run.training.summaries())):
            raise InputError(f"{run.path} has no training episodes; give a run that has some")
        specs.append(spec)
        first = specs[0]
        own = {name: getattr(first, name) for name in ("algorithm", "residual", "token_size")}
        if len(first.residual_bound) == len(spec.residual_bound):
            own["residual_bound"] = first.residual_bound
        difference = replace(spec, **own).difference(first)
        difference = difference or changes.in_robot(spec.robot, first.robot)
        difference = difference or _in_recordings(spec, first)
        if difference := difference or changes.in_base(run.base_of(spec), runs[0].base_of(first)):
            difference = difference.replace("but here it is", f"and {runs[0].path} with")
            raise InputError(
                f"{run.path} was recorded with {difference}; give runs of one robot, base and "
                "timing"
            )
        if not accepts_changes:
            its, firsts = (resolve([side.read_settings()], runs=False) for side in (run, runs[0]))
            _check_same(run, its, firsts, "environment.name")
    _check_no_copies(runs)
    return runs


def config_for(
    run: RunFolder, options: RunOptions, names: tuple[str, ...], fixed: tuple[str, ...] = ()
) -> Config:
    """The run's settings with the user's over them.

    `fixed` keys may not change either, and `names` only if the user accepts changes.
    """
    stored = run.read_settings()
    before = resolve([stored], runs=False)
    in_file = settings.read_file(options.file) if options.file else {}
    stated: Settings = reduce(settings.merge, options.overrides, in_file)
    if flatten(stated).get("train.algorithm", before.train.algorithm) != before.train.algorithm:
        stored["train"] = {k: v for k, v in stored["train"].items() if k in _OF_ANY_ALGORITHM}
    config = options.config(stored, {"train": {"start_from": []}})
    old, new = (
        flatten(side.to_message()) | {"timing.stride": side.timing.frames.stride}
        for side in (before, config)
    )
    for key in (key for key in old | new if key.startswith((*_RECORDED, *fixed))):
        if old.get(key) != new.get(key):
            fix = "relearn with it first" if key.startswith(fixed) else "record a new run with it"
            raise InputError(
                f"{run.path} was recorded with {key} {old.get(key)}, and that cannot become "
                f"{new.get(key)}; leave the setting out, or {fix}"
            )
    if not options.accepts_changes:
        _check_same(run, before, config, *names)
    return config


def spec_of(run: RunFolder, config: Config) -> HeadSpec:
    """With what demonstrations are compared with, which only `residual` notes down."""
    spec = run.spec()
    assert spec
    spec = replace(spec, base=replace(spec.base, identity=run.base_of(spec)))
    if not config.train.demos or (spec.robot.observation_shapes and spec.robot.has_pictures):
        return spec
    first = next(summary for summary in run.training.summaries() if summary.is_trial)
    _, seen = run.training.read(first.index).observations()[0]
    flat = {key: value.ravel() for key, value in seen.items() if key in spec.reads.stacked}
    shapes = spec.robot.observation_shapes or shapes_of(seen | flat, spec.reads.ignores)
    has_pictures = spec.robot.has_pictures or bool(views_of(seen))
    robot = replace(spec.robot, observation_shapes=shapes, has_pictures=has_pictures)
    return replace(spec, robot=robot)


def _check_same(run: RunFolder, recorded: Config, here: Config, *names: str) -> None:
    """Another name may be the same robot or base after a move. An object's name says nothing."""
    for key in names:
        old, new = map(attrgetter(key), (recorded, here))
        if old != new and not any(name.startswith(LIVE_OBJECT) for name in (old, new)):
            raise InputError(
                f"{run.path} was recorded with {key} {old}, and not {new}; if those are the same, "
                "add --accept-changes"
            )


def _in_recordings(spec: HeadSpec, first: HeadSpec) -> str | None:
    """What a head may be moved across, but gives the recorded numbers another meaning."""
    sides = [
        (sorted(side.reads.ignore), [side.space.low.tolist(), side.space.high.tolist()])
        for side in (spec, first)
    ]
    for what, own, other in zip(("train.ignore", "the action bounds"), *sides, strict=True):
        if own != other:
            return f"{what} {own!s:.300}, but here it is {other!s:.300}"
    return None


def _check_no_copies(runs: list[RunFolder]) -> None:
    """A run that started from another holds copies of that one's episodes."""
    holders: dict[tuple[float, ...], tuple[RunFolder, bool]] = {}
    for run in runs:
        for ended in run.training.summaries():
            marks = ended.ticks, ended.env_return, ended.mean_square_jerk, ended.seconds
            other, is_copy = holders.setdefault(marks, (run, ended.inherited))
            if other is not run and (is_copy or ended.inherited):
                raise InputError(
                    f"{other.path} and {run.path} hold the same episodes, which would count twice; "
                    "name only the one that started from the other"
                )
