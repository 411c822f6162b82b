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


@pytest.mark.parametrize(("benchmark", "pages"), [("results", "learning"), ("learned", "learned")])
def test_the_pages_are_up_to_date(benchmark, pages):
    scripts, stored = ROOT / "benchmarks", ROOT / "docs" / pages
    arguments = [scripts / benchmark, scripts, stored / "raw.jsonl"]
    subprocess.run([sys.executable, "-c", WRITE, *arguments], check=True)
    assert (written := files_in(Path()))
    assert written == {name: (stored / name).read_bytes() for name in written}
