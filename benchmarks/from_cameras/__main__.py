"""Reproduce docs/from-cameras: python benchmarks/from_cameras [--out DIR] [--only WORD ...]"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import page
import resumable
import suite
from plan import RUNS, needs_lerobot

parser = resumable.make_parser("runs/from-cameras/results")
parser.add_argument(
    "--lerobot", metavar="PYTHON", help="one that has LeRobot; without it, its runs are left out"
)
arguments = parser.parse_args()


def python_for(name: str) -> str | None:
    if " push-t " in name and not suite.demos("push-t").exists():
        return None  # prepare.py has said so
    return arguments.lerobot if needs_lerobot(name) else sys.executable


resumable.main(arguments, RUNS, python_for, page.write)
