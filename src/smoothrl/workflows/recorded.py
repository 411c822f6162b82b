"""The runs that `relearn` and `finetune` learn from, and the settings that they allow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from pathlib import Path

from smoothrl.config import settings
from smoothrl.config.schema import ActionsConfig, Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.launch.resolve import resolve
from smoothrl.perception.encoded_images import decoded
from smoothrl.perception.observation import flatten, shapes_of, views_of
from smoothrl.records import changes
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.records.calibration import in_calibration
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.views import Views
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.warm_start import check_no_copies
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.strictest import strictest

# What a recording holds already, and so no setting can change.
_RECORDED = (
    "timing.control_hz",
    "timing.budget",
    "timing.stride",
    "train.ignore",
    "model.seam_frames",
    "model.encoder",
    "environment.tasks",
    "environment.action_",
    "environment.quaternions",
    "environment.success_key",
    "environment.end_on_success",
)
# The keys of `train` that keep their stored values when the algorithm changes.
_OF_ANY_ALGORITHM = ("seed", "device", "reward", "residual_bound", "ignore", "token_size")


def recorded_runs(folders: Sequence[Path], accepts_changes: bool) -> list[RunFolder]:
    """Runs with training episodes, all of one robot, base and timing."""
    if not folders:
        raise InputError("name the folder of at least one training run")
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("a run is named twice, so its episodes would count twice; name it once")
    runs = [RunFolder.open(folder) for folder in folders]
    first = runs[0]
    for run in runs:
        if difference := _difference(run, first):
            difference = difference.replace("but here it is", f"and {first.path} with")
            raise InputError(
                f"{run.path} was recorded with {difference}; give runs of one robot, base and "
                "timing"
            )
        if not accepts_changes:
            _check_same(run, _stored_config(run), _stored_config(first), "environment.name")
            _check_views(run, first)
    check_no_copies(runs)
    return runs


def _check_views(run: RunFolder, first: RunFolder) -> None:
    if run is first:
        return
    usual = Views(first.views_file, first.declared())
    if change := usual.change_in(Views(run.views_file, run.declared())):
        raise InputError(
            f"beside {run.path}, {first.path} was recorded with {change}; leave one of them out, "
            "or if the change is meant, add --accept-changes"
        )


def _stored_config(run: RunFolder) -> Config:
    return resolve([run.read_settings(for_its_head=False)], runs=False)


def _recorded_spec(run: RunFolder) -> HeadSpec:
    spec = run.spec()
    if not spec or not any(summary.is_trial for summary in run.training.summaries()):
        raise InputError(f"{run.path} has no training episodes; give a run that has some")
    return spec


def _difference(run: RunFolder, other: RunFolder) -> str | None:
    """The first thing that keeps their episodes from being learned from together."""
    spec = _recorded_spec(run)
    others = _recorded_spec(other)
    # Their heads may differ, since a new one is learned.
    with_that_head = replace(
        spec, algorithm=others.algorithm, residual=others.residual, token_size=others.token_size
    )
    if len(spec.residual_bound) == len(others.residual_bound):
        with_that_head = replace(with_that_head, residual_bound=others.residual_bound)
    return (
        with_that_head.difference(others)
        or changes.in_robot(spec.robot, others.robot)
        or in_calibration(spec.robot.declared, others.robot.declared)
        or _in_recordings(spec, others)
        or changes.in_base(run.base_of(spec), other.base_of(others))
    )


def config_for(
    runs: Sequence[RunFolder],
    options: RunOptions,
    names: tuple[str, ...],
    fixed: tuple[str, ...] = (),
) -> Config:
    """The first run's settings, the strictest safety settings of any, and the user's over them.

    `fixed` keys may not change either, and `names` only if the user accepts changes.
    """
    run = runs[0]
    stored = run.read_settings(for_its_head=False)
    before = resolve([stored], runs=False)
    in_file = settings.read_file(options.file) if options.file else {}
    stated: Settings = reduce(settings.merge, options.overrides, in_file)
    if flatten(stated).get("train.algorithm", before.train.algorithm) != before.train.algorithm:
        stored["train"] = {k: v for k, v in stored["train"].items() if k in _OF_ANY_ALGORITHM}
    stored = settings.merge(stored, strictest(_settings_of_each(runs), flatten(stated)))
    config = options.config(stored, {"train": {"start_from": []}})
    old = _comparable(before)
    new = _comparable(config)
    for key in old | new:
        if key.startswith(_RECORDED + fixed) and old.get(key) != new.get(key):
            fix = "relearn with it first" if key.startswith(fixed) else "record a new run with it"
            raise InputError(
                f"{run.path} was recorded with {key} {old.get(key)}, and that cannot become "
                f"{new.get(key)}; leave the setting out, or {fix}"
            )
    if not options.accepts_changes:
        _check_same(run, before, config, *names)
    return config


def _settings_of_each(runs: Sequence[RunFolder]) -> dict[str, Settings]:
    """Beside a stated bound, an `auto` one stands as it was measured, which may be the stricter."""
    each = {str(run.path): _stored_config(run).to_message() for run in runs}
    trains = [own["train"] for own in each.values()]
    if any(train["residual_bound"] != "auto" for train in trains):
        for run, train in zip(runs, trains, strict=True):
            spec = _recorded_spec(run)
            if train["residual_bound"] == "auto" and spec.corrects:
                train["residual_bound"] = list(spec.residual_bound)
    return each


def _comparable(config: Config) -> Settings:
    """By dotted key. A stride that was left to us is the same as one that is stated."""
    return flatten(config.to_message()) | {"timing.stride": config.timing.frames.stride}


def spec_of(run: RunFolder, config: Config) -> HeadSpec:
    """With what demonstrations are compared with, which only `residual` notes down."""
    spec = run.spec()
    assert spec
    spec = replace(spec, base=replace(spec.base, identity=run.base_of(spec)))
    if spec.base.mapping:
        restated = replace(spec.base.mapping, demo_units=config.model.demo_units)
        spec = replace(spec, base=replace(spec.base, mapping=restated))
    is_mapped = config.model.inputs or config.model.actions != ActionsConfig()
    lacks_mapping = is_mapped and not spec.base.mapping
    is_noted = spec.robot.observation_shapes and spec.robot.has_pictures and not lacks_mapping
    if not config.train.demos or is_noted:
        return spec
    first = next(summary for summary in run.training.summaries() if summary.is_trial)
    _, stored = run.training.read(first.index, decode=False).observations()[0]
    seen = decoded(stored)
    flat = {key: value.ravel() for key, value in seen.items() if key in spec.reads.stacked}
    shapes = spec.robot.observation_shapes or shapes_of(seen | flat, spec.reads.ignores)
    has_pictures = spec.robot.has_pictures or bool(views_of(seen))
    robot = replace(spec.robot, observation_shapes=shapes, has_pictures=has_pictures)
    mapping = spec.base.mapping or BaseMapping.of(config.model, seen, {}, spec.base.identity)
    return replace(spec, robot=robot, base=replace(spec.base, mapping=mapping))


def _check_same(run: RunFolder, recorded: Config, here: Config, *names: str) -> None:
    """Another name may be the same robot or base after a move. An object's name says nothing."""
    for key in names:
        old = attrgetter(key)(recorded)
        new = attrgetter(key)(here)
        if old != new and not any(name.startswith(LIVE_OBJECT) for name in (old, new)):
            raise InputError(
                f"{run.path} was recorded with {key} {old}, and not {new}; if those are the same, "
                "add --accept-changes"
            )


def _in_recordings(spec: HeadSpec, first: HeadSpec) -> str | None:
    """What a head may be moved across, but gives the recorded numbers another meaning."""
    compared = {
        "train.ignore": (sorted(spec.reads.ignore), sorted(first.reads.ignore)),
        "the action bounds": (_bounds(spec), _bounds(first)),
    }
    for what, (own, other) in compared.items():
        if own != other:
            return f"{what} {own!s:.300}, but here it is {other!s:.300}"
    return None


def _bounds(spec: HeadSpec) -> list[list[float]]:
    return [spec.space.low.tolist(), spec.space.high.tolist()]
