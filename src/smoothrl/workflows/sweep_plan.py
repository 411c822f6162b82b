"""From a sweep's file to its runs, every one of which is checked before any starts."""

import hashlib
import itertools
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.perception.observation import flatten
from smoothrl.workflows.options import RunOptions

MAX_RUNS = 10_000  # more is a slip in the grid

_KEYS = ("config", "settings", "grid", "list", "seeds")
_UNATTENDED: Settings = {"control": {"port": 0, "keys": False}}  # many runs share a machine


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    label: str  # shared by the seeds of one row
    seed: int
    config: Config

    @property
    def name(self) -> str:
        """Of its folder."""
        words = re.sub(r"[^\w.=-]+", "_", self.label).strip("_.")[:80]
        return f"{words}-{hashlib.sha256(self.label.encode()).hexdigest()[:4]}-seed{self.seed}"


def read_plan(file: Path, overrides: Settings) -> list[Cell]:
    plan = {key: value for key, value in settings.read_file(file).items() if value is not None}
    if unknown := set(plan) - set(_KEYS):
        raise InputError(f"{file}: unknown key {min(unknown)}; a sweep has {', '.join(_KEYS)}")
    stated_grid = flatten(_shaped(plan, "grid", dict, file))
    grid = {key: _as_list(values) for key, values in stated_grid.items()}
    listed = _shaped(plan, "list", list, file) or [{}]
    seeds = _as_list(plan.get("seeds"))
    _check_axes(file, grid, listed, seeds, overrides)
    shared = _nested(_shaped(plan, "settings", dict, file))

    cells = {}
    secret_numbers: dict[str, int] = {}
    for entry, values, seed in itertools.product(listed, itertools.product(*grid.values()), seeds):
        own = {**flatten(entry), **dict(zip(grid, values, strict=True))}
        label = _label(_without_secrets(own, secret_numbers))
        source = own.pop("config", plan.get("config"))
        layers = [shared, _nested(own), overrides, _UNATTENDED]
        if seed is not None:
            layers.append({"train": {"seed": seed}})
        try:
            config = _config(file.parent, source, layers)
        except InputError as error:
            raise InputError(f"{file}, {label}: {error}") from None
        cell = Cell(label, config.train.seed, config)
        cells[cell.name] = cell
    return list(cells.values())


def _check_axes(
    file: Path, grid: dict[str, list[Any]], listed: list[Any], seeds: list[Any], overrides: Settings
) -> None:
    """Each key is set in one place, and the runs are not too many."""
    if not all(isinstance(entry, dict) for entry in listed):
        raise InputError(f"{file}: each entry of list must hold settings, such as train.lr: 1e-4")
    in_list = {key for entry in listed for key in flatten(entry)}
    planned = {*grid, *in_list}
    if "train.seed" in planned:
        raise InputError(f"{file}: give train.seed as seeds, such as 'seeds: [0, 1, 2]'")
    if seeds != [None]:
        planned.add("train.seed")
    twice = (grid.keys() & in_list) | (flatten(overrides).keys() & planned)
    if twice:
        raise InputError(
            f"{file}: {min(twice)} is in two of grid, list, seeds and the arguments; keep one"
        )
    count = math.prod(len(values) for values in grid.values()) * len(listed) * len(seeds)
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"{file} has {count} runs; a sweep takes 1 to {MAX_RUNS}")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _label(own: Settings) -> str:
    return " ".join(f"{key}={_shown(value)}" for key, value in own.items()) or "default"


def _without_secrets(own: Settings, numbers: dict[str, int]) -> Settings:
    """A label names folders and rows. Each value with a secret gets a number, to tell it apart."""
    shown = {}
    for key, value in own.items():
        masked = secrets.hidden({key: value})[key]
        if masked != value:
            number = numbers.setdefault(_shown(value), len(numbers) + 1)
            masked = f"{_shown(masked)}#{number}"
        shown[key] = masked
    return shown


def _config(folder: Path, source: Any, layers: list[Settings]) -> Config:
    file = folder / str(source) if source is not None else None
    config = RunOptions(file, layers, progress=False, folders=[folder]).config()
    if config.environment.is_live:
        raise InputError(
            "the runs of a sweep would all command the same ROS topics; train each alone"
        )
    if not config.environment.sim or config.control.operator or not config.async_.rollout_workers:
        raise InputError("a sweep starts and restarts runs by itself, so it takes only simulations")
    return config


def _shaped(plan: Settings, key: str, kind: type, file: Path) -> Any:
    value = plan.get(key, kind())
    if not isinstance(value, kind):
        shape = "a list" if kind is list else "a map of settings"
        raise InputError(f"{file}: {key} must be {shape}")
    return value


def _nested(stated: Settings) -> Settings:
    """Keys may be dotted."""
    merged: Settings = {}
    for key, value in flatten(stated).items():
        *parents, last = key.split(".", settings.MAX_DEPTH)
        section = merged
        for name in parents:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise InputError(f"{key} is given twice; keep one")
        section[last] = value
    return merged


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
