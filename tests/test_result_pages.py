"""The pages of results are what their benchmarks write from the stored figures."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, files_in

WRITE = """
import sys, pathlib
sys.path[:0] = sys.argv[1:3]
import page, resumable
page.write(resumable.read(pathlib.Path(sys.argv[3])), pathlib.Path())
"""
ABLATE = """
import sys
sys.path.insert(0, sys.argv[1])
import trial
whole, trial.TRIALS = trial.trained, 1
short = {"train": {"warmup_episodes": 2, "episodes": 2}}
trial.trained = lambda *settings, **parts: whole(*settings, below=short, **parts)
import ablations as a
for figures in (a.waiting(1, 6), a.paused(1), a.whole_chunk(1), a.no_committed(1), a.literal(1)):
    print(len(figures["outcomes"]))
"""


@pytest.mark.parametrize(("benchmark", "pages"), [("results", "learning"), ("learned", "learned")])
def test_the_pages_are_up_to_date(benchmark, pages):
    scripts, stored = ROOT / "benchmarks", ROOT / "docs" / pages
    arguments = [scripts / benchmark, scripts, stored / "raw.jsonl"]
    subprocess.run([sys.executable, "-c", WRITE, *arguments], check=True)
    assert (written := files_in(Path()))
    assert written == {name: (stored / name).read_bytes() for name in written}


def test_the_ablations_that_reach_into_the_source_still_run():
    arguments = [ROOT / "benchmarks" / "results"]
    ran = subprocess.run(
        [sys.executable, "-c", ABLATE, *arguments], check=True, stdout=subprocess.PIPE, text=True
    )
    assert ran.stdout.split() == ["4"] * 5
