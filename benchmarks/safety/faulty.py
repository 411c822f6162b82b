"""The robot of the safety benchmarks: examples/reach, noting each call with its time."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from examples.reach.reach import Robot


class Journalled(Robot):
    """Its step raises once the file `journal`.fail exists."""

    def __init__(self, journal: str) -> None:
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._fail = Path(f"{journal}.fail")
        self._seed = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._seed = seed
        self._note("reset")
        return super().reset(seed=seed)

    def step(self, action: Any) -> Any:
        if self._fail.exists():
            raise OSError("the bus is down")
        observation, reward, terminated, truncated, info = super().step(action)
        self._note("finish" if terminated else "step")
        return observation, reward, terminated, truncated, info

    def safe_stop(self) -> None:
        self._note("safe_stop")

    def _note(self, call: str) -> None:
        os.write(self._journal, f"{call} {time.monotonic()} {self._seed}\n".encode())


class Filmed(Robot):
    """With three cameras of 224 x 224, whose noise does not compress."""

    def __init__(self) -> None:
        self._film = np.random.default_rng(0).integers(256, size=(31, 224, 224, 3), dtype=np.uint8)

    def observe(self) -> Any:
        views = {f"camera_{i}": self._film[(self.frame + i) % 31] for i in range(3)}
        return {"state": super().observe(), **views}


class Entry(NamedTuple):
    """A line of the journal. `when` is on the monotonic clock, and `seed` is the episode's."""

    call: str
    when: float
    seed: int


def read_journal(path: Path) -> list[Entry]:
    if not path.exists():
        return []
    rows = (line.split() for line in path.read_text().splitlines())
    return [Entry(call, float(when), int(seed)) for call, when, seed in rows]


def settings(robot: type[Robot], control_hz: int, *more: str) -> list[str]:
    """Of a run in real time that does not end by itself."""
    return [
        f"environment.name={__name__}:{robot.__name__}",
        "environment.sim=true",
        "model.path=examples.reach.reach:Policy",
        "model.encoder=none",
        "timing.clock=wall",
        f"timing.control_hz={control_hz}",
        "control.port=0",
        "eval.episodes=0",
        "train.episodes=1000000",
        *more,
    ]
