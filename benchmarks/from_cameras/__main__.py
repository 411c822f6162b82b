"""Reproduce docs/from-cameras: python benchmarks/from_cameras [--out DIR] [--only WORD ...]"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import page
import resumable
from plan import RUNS

arguments = resumable.make_parser("runs/from-cameras/results").parse_args()
resumable.main(arguments, RUNS, lambda _: sys.executable, page.write)
