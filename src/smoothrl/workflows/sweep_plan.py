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

MAX_RUNS = 10_000

_KEYS = ("config", "settings", "grid", "list", "seeds")


@dataclass(frozen=True)
class Cell:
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
    grid = flatten(_shaped(plan, "grid", dict, file))
    grid = {key: values if isinstance(values, list) else [values] for key, values in grid.items()}
    listed, seeds = _shaped(plan, "list", list, file) or [{}], plan.get("seeds", [None])
    seeds = seeds if isinstance(seeds, list) else [seeds]
    if not all(isinstance(entry, dict) for entry in listed):
        raise InputError(f"{file}: each entry of list must hold settings, such as train.lr: 1e-4")
    if "train.seed" in grid or any("train.seed" in flatten(entry) for entry in listed):
        raise InputError(f"{file}: give train.seed as seeds, such as 'seeds: [0, 1, 2]'")
    varied = {key for entry in listed for key in flatten(entry)}
    given = set(flatten(overrides))
    planned = {*grid, *varied, *["train.seed"] * (seeds != [None])}
    if twice := (grid.keys() & varied) | (given & planned):
        raise InputError(
            f"{file}: {min(twice)} is in two of grid, list, seeds and the arguments; keep one"
        )
    count = math.prod(map(len, (*grid.values(), listed, seeds)))
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"{file} has {count} runs; a sweep takes 1 to {MAX_RUNS}")
    shared, cells = _nested(_shaped(plan, "settings", dict, file)), {}
    numbers: dict[str, int] = {}
    for entry, values, seed in itertools.product(listed, itertools.product(*grid.values()), seeds):
        own = {**flatten(entry), **dict(zip(grid, values, strict=True))}
        label = (
            " ".join(
                f"{key}={_shown(value)}" for key, value in _without_secrets(own, numbers).items()
            )
            or "default"
        )
        source = own.pop("config", plan.get("config"))
        seeded = {} if seed is None else {"train": {"seed": seed}}
        fixed = {"control": {"port": 0, "keys": False}}
        layers = [shared, _nested(own), overrides, seeded, fixed]
        try:
            config = _config(file.parent, source, layers)
        except InputError as error:
            raise InputError(f"{file}, {label}: {error}") from None
        cell = Cell(label, config.train.seed, config)
        cells[cell.name] = cell
    return list(cells.values())


def _without_secrets(own: Settings, numbers: dict[str, int]) -> Settings:
    """A label names folders and rows. Each value with a secret gets a number, to tell it apart."""
    shown = {}
    for key, value in own.items():
        if (masked := secrets.hidden({key: value})[key]) != value:
            masked = f"{_shown(masked)}#{numbers.setdefault(_shown(value), len(numbers) + 1)}"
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
    if not isinstance(value := plan.get(key, kind()), kind):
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
            if not isinstance(section := section.setdefault(name, {}), dict):
                raise InputError(f"{key} is given twice; keep one")
        section[last] = value
    return merged


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
