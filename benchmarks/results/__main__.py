"""Reproduce docs/learning: python benchmarks/results [--out DIR] [--only WORD ...]"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import page
import resumable
from plan import RUNS

parser = resumable.make_parser("runs/results")
parser.add_argument(
    "--metaworld", metavar="PYTHON", help="one that has Meta-World; without it, those are left out"
)
arguments = parser.parse_args()
resumable.main(
    arguments,
    RUNS,
    lambda name: arguments.metaworld if "metaworld" in name else sys.executable,
    page.write,
)
