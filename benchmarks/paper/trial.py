"""What the experiments share: training a run in a temporary folder, and measuring it."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import smoothrl
from benchmarks.common.figures import outcomes
from benchmarks.harness.experiment import Figures
from smoothrl.config.settings import merge, read_arguments

TRIALS = 200
HELPED = ("intervention.source=scripted", "intervention.mode=residual")

_BATCH = 20  # trials, after which a head that cannot reach its goal is given up


@dataclass
class Run:
    """A finished run. `parts` are the robot and the base, as `improve` took them."""

    folder: Path
    summary: Figures
    parts: dict[str, Any]
    warmup: int

    def measure(self, *settings: str, version: int | str | None = None, **options: Any) -> Figures:
        config = read_arguments(settings)
        options.setdefault("episodes", TRIALS)
        return smoothrl.evaluate(
            self.folder, **self.parts, config=config, version=version, progress=False, **options
        )

    def figures(self, with_base: bool = False) -> Figures:
        figures = {}
        if with_base:
            figures["base"] = self.measure(version="base")
        return figures | {"final": self.measure(), "outcomes": outcomes(self.folder)}

    def train_on(self, episodes: int) -> None:
        config = {"train": {"episodes": episodes}}
        self.summary = smoothrl.improve(config=config, resume=self.folder, progress=False)

    def reaches(self, rate: float, episodes: int, seed: int) -> bool:
        """Whether the head after so many episodes does in TRIALS trials, which end early if not."""
        version = episodes - self.warmup
        failures = 0.0
        for batch in range(TRIALS // _BATCH):
            result = self.measure(version=version, episodes=_BATCH, seed=1000 * seed + batch)
            failures += _BATCH * (1 - result["success"])
            if round(failures) > round(TRIALS * (1 - rate)):
                return False
        return True


@contextlib.contextmanager
def trained(seed: int, *settings: str, below: Figures | None = None, **parts: Any) -> Iterator[Run]:
    fixed = (f"train.seed={seed}", "eval.episodes=0")
    config = merge(below or {}, {"train": {"algorithm": "smoothrl"}})
    config = merge(config, read_arguments([*settings, *fixed]))
    with tempfile.TemporaryDirectory() as out:
        summary = smoothrl.improve(**parts, config=config, out=out, progress=False)
        yield Run(Path(out), summary, parts, config["train"].get("warmup_episodes", 50))
