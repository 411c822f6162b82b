"""The Python interface: the main commands, with the user's own objects.

`env` and `base` may each be an object, a class or function that makes one, or a name as in the
config. Left out, they come from the config. `config` is a YAML file, or its content as a dict.
`accept_changes` lets a head run on a robot or a base that it was not trained with.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from smoothrl.workflows.options import RunOptions

_Path = str | os.PathLike[str]
_Config = _Path | Mapping[str, Any]

# The defaults of fine-tuning, which the command shares.
STEPS = 5000
BATCH_SIZE = 128

# Each function imports the launcher as it is called, which keeps `import smoothrl` light.


def improve(
    env: Any = None,
    base: Any = None,
    config: _Config | None = None,
    *,
    out: _Path | None = None,
    resume: _Path | None = None,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Train a head on top of `base`. Returns summary.json's content, and the run's `folder`."""
    from smoothrl.workflows.train import train_run

    options = _options(env, base, config, progress, accept_changes)
    run, summary = train_run(options, _optional_path(out), _optional_path(resume))
    return {**summary, "folder": str(run.path)}


def evaluate(
    folder: _Path,
    env: Any = None,
    base: Any = None,
    config: _Config | None = None,
    *,
    version: int | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Measure a head version, by default the last, or "base". Returns a dict like `final`."""
    from smoothrl.workflows import trials

    options = _options(env, base, config, progress, accept_changes)
    return trials.evaluate(options, Path(folder), version, episodes, seed)


def compare(
    folder: _Path,
    env: Any = None,
    base: Any = None,
    config: _Config | None = None,
    *,
    pairs: int | None = None,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Add paired trials of the current head and the base. Returns the verdict, with `deployed`."""
    from smoothrl.workflows.compare import compare

    return compare(_options(env, base, config, progress, accept_changes), Path(folder), pairs)


def deploy(
    folder: _Path,
    env: Any = None,
    base: Any = None,
    config: _Config | None = None,
    *,
    version: int | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    shadow: bool = False,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Run the deployed version on the wall clock without learning, for `episodes` or until Ctrl-C.

    With `shadow`, nothing is sent, and what would have been is recorded.
    """
    from smoothrl.workflows import trials

    options = _options(env, base, config, progress, accept_changes)
    return trials.deploy(options, Path(folder), version, episodes, seed, shadow)


def check(
    env: Any = None, base: Any = None, config: _Config | None = None, *, test_alert: bool = False
) -> dict[str, Any]:
    """Compare robot and base, moving nothing. Returns `go`, `findings`, `budget`, etc.

    With `test_alert`, one alert is sent to `monitors.webhook`.
    """
    return dict(_options(env, base, config, False).check(test_alert))


def relearn(
    folders: _Path | Sequence[_Path],
    base: Any = None,
    config: _Config | None = None,
    *,
    out: _Path,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Learn a new head from these runs' recordings, with no robot. Returns what `improve` does."""
    from smoothrl.workflows.relearn import relearn

    options = _options(None, base, config, progress, accept_changes)
    run, summary = relearn(options, _paths(folders), Path(out))
    return {**summary, "folder": str(run.path)}


def finetune(
    folders: _Path | Sequence[_Path],
    env: Any = None,
    base: Any = None,
    config: _Config | None = None,
    *,
    out: _Path,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    micro_batches: int | None = None,
    lr: float | None = None,
    lora: int = 0,
    progress: bool = True,
    accept_changes: bool = False,
) -> dict[str, Any] | None:
    """Train a copy of the base on these runs' recordings. Only the first process gets a result."""
    from smoothrl.workflows.finetune import AskedRecipe, finetune

    asked = AskedRecipe(steps, batch_size, micro_batches, lr, lora)
    options = _options(env, base, config, progress, accept_changes)
    return finetune(options, _paths(folders), Path(out), asked)


def _optional_path(given: _Path | None) -> Path | None:
    return Path(given) if given else None


def _paths(given: _Path | Sequence[_Path]) -> list[Path]:
    if isinstance(given, str | os.PathLike):
        return [Path(given)]
    return [Path(each) for each in given]


def _options(
    env: Any, base: Any, config: _Config | None, progress: bool, accept_changes: bool = False
) -> "RunOptions":
    from smoothrl.config.settings import plain
    from smoothrl.workflows.options import RunOptions

    file = None
    overrides = []
    if isinstance(config, Mapping):
        overrides.append(plain(config, "config"))
    else:
        file = _optional_path(config)
    return RunOptions(file, overrides, env, base, progress, accepts_changes=accept_changes)
