"""The two sizes of input, and where they are kept from one run of the experiment to the next."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.environments import ROOT

CACHE = ROOT / "runs" / "speed-commands"
ENCODER = CACHE / "encoder"
READY = CACHE / "ready"  # written last
ONE_EPISODE = "film"  # the set of a camera run that holds one episode of `Size.frames`


@dataclass(frozen=True)
class Size:
    """A usual run has 100 episodes, each of about 100 frames, and is evaluated on 50."""

    name: str
    episodes: int
    frames: int
    trials: int

    @property
    def camera_run(self) -> Path:
        return CACHE / self.name


SMALL = Size("small", episodes=10, frames=10, trials=5)
LARGE = Size("large", episodes=1000, frames=1000, trials=500)
