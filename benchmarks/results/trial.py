"""What the experiments share: training a run in a temporary folder, and measuring it."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import smoothrl
from smoothrl.config.settings import merge, read_arguments
from smoothrl.storage.run_folder import RunFolder

TRIALS = 200

Figures = dict[str, Any]

_BATCH = 20


@dataclass
class Run:
    folder: Path
    summary: Figures
    parts: dict[str, Any]
    warmup: int

    def measure(self, *settings: str, version: int | str | None = None, **options: Any) -> Figures:
        config, options = read_arguments(settings), {"episodes": TRIALS, **options}
        return smoothrl.evaluate(
            self.folder, **self.parts, config=config, version=version, progress=False, **options
        )

    def outcomes(self) -> str:
        """A 0 or a 1 for each training episode."""
        return "".join(str(int(d.success)) for d in RunFolder(self.folder).training.summaries())

    def figures(self, with_base: bool = False) -> Figures:
        base = {"base": self.measure(version="base")} if with_base else {}
        return {**base, "final": self.measure(), "outcomes": self.outcomes()}

    def train_on(self, episodes: int) -> None:
        config = {"train": {"episodes": episodes}}
        self.summary = smoothrl.improve(config=config, resume=self.folder, progress=False)

    def reaches(self, rate: float, episodes: int, seed: int) -> bool:
        """Whether the head after so many episodes does in TRIALS trials, which end early if not."""
        version, failures = episodes - self.warmup, 0.0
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
