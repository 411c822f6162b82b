"""The pages of results are what their benchmarks write from the stored figures."""

import json
import re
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


@pytest.mark.parametrize(
    ("benchmark", "pages"),
    [("results", "learning"), ("learned", "learned"), ("from_cameras", "from-cameras")],
)
def test_the_pages_are_up_to_date(benchmark, pages):
    scripts, stored = ROOT / "benchmarks", ROOT / "docs" / pages
    arguments = [scripts / benchmark, scripts, stored / "raw.jsonl"]
    subprocess.run([sys.executable, "-c", WRITE, *arguments], check=True)
    assert (written := files_in(Path()))
    assert written == {name: (stored / name).read_bytes() for name in written}


def test_the_page_from_cameras_shows_how_training_went_beside_the_base():
    learned = {"final": {"success": 0.96}, "rollbacks": 1}
    records = [
        {"run": "base push 201", "base": {"success": 0.4}},
        {"run": "default push 201", "outcomes": "0" * 20 + "1" * 30, **learned},
        {"run": "default push 203", "outcomes": "1" * 20 + "0" * 30, **learned},
    ]
    Path("raw.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    scripts = ROOT / "benchmarks"
    arguments = [scripts / "from_cameras", scripts, "raw.jsonl"]
    subprocess.run([sys.executable, "-c", WRITE, *arguments], check=True)
    page = Path("tables.md").read_text()
    missing = re.search(r"\*\*(\d+) of the (\d+) runs have not been run", page)
    assert int(missing[1]) == int(missing[2]) - len(records)
    assert "| push | **40%** (40, -, -) | **96%** (96, -, 96) | not run |" in page
    assert "| push | 43, -, >50 | not run |" in page
    assert "| push | mean | **40** | **50** | **50** | **+10** |" in page
    assert "|  | 201 | 40 | 20 | 100 | -20 |" in page


def test_the_ablations_that_reach_into_the_source_still_run():
    arguments = [ROOT / "benchmarks" / "results"]
    ran = subprocess.run(
        [sys.executable, "-c", ABLATE, *arguments], check=True, stdout=subprocess.PIPE, text=True
    )
    assert ran.stdout.split() == ["4"] * 5


def test_each_part_that_the_camera_benchmark_takes_out_is_still_there():
    script = (
        "import sys; sys.path[:0] = sys.argv[1:]; import ablations, plan\n"
        "for part in plan.ABLATIONS:\n"
        "    with ablations.without(part): print(part)"
    )
    scripts = ROOT / "benchmarks"
    command = [sys.executable, "-c", script, scripts / "from_cameras", scripts]
    assert "no-clone" in subprocess.check_output(command, text=True).split()
