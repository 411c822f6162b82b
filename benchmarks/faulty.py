"""The robot of the safety benchmarks: examples/reach, noting each call with its time."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "examples" / "reach"))
from reach import Robot


class Journalled(Robot):
    """Its step raises once the file `journal`.fail exists."""

    def __init__(self, journal: str) -> None:
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._fail = Path(f"{journal}.fail")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._seed = seed
        self._note("reset")
        return super().reset(seed=seed)

    def step(self, action: Any) -> Any:
        if self._fail.exists():
            raise OSError("the bus is down")
        result = super().step(action)
        self._note("finish" if result[2] else "step")
        return result

    def safe_stop(self) -> None:
        self._note("safe_stop")

    def _note(self, call: str) -> None:
        os.write(self._journal, f"{call} {time.monotonic()} {getattr(self, '_seed', 0)}\n".encode())


class Filmed(Robot):
    """With three cameras of 224 x 224, whose noise does not compress."""

    def __init__(self) -> None:
        self._film = np.random.default_rng(0).integers(256, size=(31, 224, 224, 3), dtype=np.uint8)

    def observe(self) -> Any:
        views = {f"camera_{i}": self._film[(self.frame + i) % 31] for i in range(3)}
        return {"state": super().observe(), **views}


def read_journal(path: Path) -> list[tuple[str, float, int]]:
    rows = (line.split() for line in path.read_text().splitlines()) if path.exists() else ()
    return [(call, float(when), int(seed)) for call, when, seed in rows]


def settings(robot: str, control_hz: int, *more: str) -> list[str]:
    here = Path(__file__).absolute().parent
    return [
        *(f"environment.name=faulty:{robot}", "environment.sim=true"),
        *("model.path=reach:Policy", "model.encoder=none"),
        f"python_path=[{here}, {here.parent / 'examples' / 'reach'}]",
        *("timing.clock=wall", f"timing.control_hz={control_hz}", "control.port=0"),
        *("eval.episodes=0", "train.episodes=1000000", *more),
    ]


def descendants(pid: int) -> dict[str, int]:
    """{role: pid} of a run's processes."""
    roles = {}
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        try:
            roles[Path(f"/proc/{child}/cmdline").read_text().split("\0")[3]] = int(child)
        except (OSError, IndexError):  # it is starting, or has died
            continue
    return roles


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
