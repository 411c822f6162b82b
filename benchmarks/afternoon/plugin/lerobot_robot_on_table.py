"""LeRobot imports this as a plugin, in any process that has this folder on its path."""

import os
from pathlib import Path

from benchmarks.afternoon import stand_ins
from benchmarks.afternoon.table import Table

stand_ins.plug_in(Table(Path(os.environ["SO101_TABLE"])))
