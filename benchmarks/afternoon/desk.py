"""The user's computer, with the table's arm plugged in, and the commands that they type there."""

import os
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.afternoon import stand_ins
from benchmarks.afternoon.person import Operator
from benchmarks.afternoon.plan import CHECKPOINT, DATASET
from benchmarks.afternoon.table import Table
from benchmarks.afternoon.terminal import Terminal
from benchmarks.harness.environments import ROOT
from smoothrl.config.settings import read_file

CONFIG = "cube/config.yaml"

_ANY_PORT = "control.port=0"  # so that several desks can share a machine
_PLUGIN = Path(__file__).with_name("plugin")


class Desk:
    """`program` is the module that stands for the `smoothrl` command."""

    def __init__(self, folder: Path, program: str = "smoothrl") -> None:
        self.folder = folder
        self.table = Table(folder / "table")
        self._program = program
        calibrations = folder / "calibration"
        stand_ins.write_calibration(calibrations / "robots" / "so_follower" / "my_arm.json")
        paths = filter(None, [str(ROOT), str(_PLUGIN), os.environ.get("PYTHONPATH")])
        self._variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "HF_LEROBOT_CALIBRATION": str(calibrations),
            "SO101_TABLE": str(folder / "table"),
        }

    def init(self, *settings: str) -> list[str]:
        """Returns what it printed."""
        given = [
            "--dataset",
            str(DATASET),
            "--checkpoint",
            str(CHECKPOINT),
            "--port",
            "/dev/ttyACM0",
        ]
        with closing(self._type("init", "cube", *given, *settings)) as terminal:
            return list(terminal.lines())

    def attend(self, *arguments: str, seed: int, slips: float = 0.0) -> Operator:
        """Run a command that moves the arm, with an operator at the table."""
        frames = read_file(self.folder / CONFIG)["environment"]["max_frames"]
        operator = Operator(self.table, frames, seed, slips)
        with closing(self._type(*arguments, _ANY_PORT)) as terminal:
            operator.attend(terminal)
        return operator

    def _type(self, *arguments: str) -> Terminal:
        command = [sys.executable, "-m", self._program, *arguments]
        return Terminal(command, self.folder, self._variables)
