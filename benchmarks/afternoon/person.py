"""A scripted person, who reads the terminal, presses keys, and moves nothing but the cube."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from benchmarks.afternoon.table import Table
from benchmarks.afternoon.terminal import Terminal

_ENTER = "\r"
_KEYS = {True: "s", False: "f"}
_NOTICED = 0.5  # the share of wrong verdicts that they correct, their own or the detector's
_VERDICT = re.compile(r"(episode|trial) \d+: (success|failure), by the (operator|detector)")
_CORRECTED = re.compile(r"(episode|trial) \d+: \w+, in place of")


@dataclass
class Witnessed:
    """One episode, as it really was and as it was judged."""

    kind: Literal["episode", "trial"]
    is_success: bool  # by the simulator
    verdict: bool  # in the end
    is_asked: bool  # the operator gave the first verdict, and not the detector
    is_corrected: bool = False


class Operator:
    """`slips` is the share of verdicts at which they press the wrong key."""

    def __init__(self, table: Table, frames: int, seed: int, slips: float) -> None:
        self._table = table
        self._frames = frames  # of an episode
        self._seed = seed
        self._slips = slips
        self._mind = np.random.default_rng(seed)
        self._scene = 0
        self._repeats_scene = False
        self._has_set_scene = False
        self._is_correcting = False
        self.episodes: list[Witnessed] = []
        self.halts: list[str] = []  # the alerts after which they had to resume

    def attend(self, terminal: Terminal) -> None:
        """Until the command ends."""
        alert = ""
        for line in terminal.lines():
            if line.startswith("alert:"):
                alert = line
            elif "second trial" in line:
                self._repeats_scene = True
            elif line.startswith("reset the scene"):
                self._between_episodes(terminal)
            elif line.startswith("how did that episode end?"):
                is_slip = self._mind.random() < self._slips
                terminal.press(_KEYS[self._sees_success() != is_slip])
            elif shown := _VERDICT.match(line):
                self._read_verdict(*shown.groups())
            elif _CORRECTED.match(line):
                self._take_correction()
                self._start(terminal)
            elif line.startswith("the robot is at rest; to go on"):
                self.halts.append(alert)
                terminal.press("r")

    def _sees_success(self) -> bool:
        return self._table.is_success(self._frames)

    def _read_verdict(self, kind: str, verdict: str, judge: str) -> None:
        seen = Witnessed(kind, self._sees_success(), verdict == "success", judge == "operator")
        self.episodes.append(seen)
        self._has_set_scene = False
        self._is_correcting = seen.verdict != seen.is_success and self._mind.random() < _NOTICED

    def _between_episodes(self, terminal: Terminal) -> None:
        if self._is_correcting:
            terminal.press(_KEYS[self.episodes[-1].is_success])
        else:
            self._start(terminal)

    def _take_correction(self) -> None:
        last = self.episodes[-1]
        last.verdict = last.is_success
        last.is_corrected = True
        self._is_correcting = False

    def _start(self, terminal: Terminal) -> None:
        """A scene that no episode has finished with is set up again."""
        if not (self._has_set_scene or self._repeats_scene):
            self._scene += 1
        self._table.set_scene(np.random.default_rng([self._seed, self._scene]))
        self._has_set_scene = True
        self._repeats_scene = False
        terminal.press(_ENTER)
