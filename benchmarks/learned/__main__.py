"""Reproduce docs/learned: python benchmarks/learned [--out DIR] [--only WORD ...]"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import page
import resumable
from plan import RUNS
from suite import PIXELS

parser = resumable.make_parser("runs/learned/results")
parser.add_argument(
    "--lerobot", metavar="PYTHON", help="one that has LeRobot; without it, that task is left out"
)
arguments = parser.parse_args()
resumable.main(
    arguments,
    RUNS,
    lambda name: arguments.lerobot if PIXELS in name else sys.executable,
    page.write,
)
