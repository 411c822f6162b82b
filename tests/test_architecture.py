"""docs/architecture.md says how the code goes, and these hold it to that."""

import re
import sys
from pathlib import Path

import smoothrl
from helpers import ROOT, fake_settings
from smoothrl.algorithms.table import ALGORITHMS

PACKAGE = Path(smoothrl.__file__).parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


def walks():
    """For each of the page's two tables, the file and the function of each step."""
    sections = re.split(r"(?m)^## ", (ROOT / "docs" / "architecture.md").read_text())
    rows = r"(?m)^\| \d+ \| `([\w/]+\.py)` \| `(?:\w+\.)?(\w+)` \|"
    return [steps for section in sections if (steps := re.findall(rows, section))]


def test_a_run_calls_the_functions_of_each_walk_in_that_order():
    assert len(walks()) == 2
    assert len({file for walk in walks() for file, _ in walk}) <= 15
    steps, calls = {step for walk in walks() for step in walk}, []

    def watch(frame, event, _):
        step = frame.f_code.co_filename.removeprefix(f"{PACKAGE}/"), frame.f_code.co_name
        calls.extend([step] * (event == "call" and step in steps))

    smoothrl.improve(config=fake_settings(), out="imports", progress=False)
    sys.setprofile(watch)
    try:
        smoothrl.improve(config=fake_settings(), out="run", progress=False)
    finally:
        sys.setprofile(None)
    for walk in walks():
        # Between two calls of its first step, so that a wrong order cannot borrow from the next.
        starts = [i for i, call in enumerate(calls) if call == walk[0]]
        spans = (iter(calls[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True))
        assert any(all(step in span for step in walk) for span in spans), walk


def test_nothing_outside_the_algorithms_compares_an_algorithms_name():
    test = re.compile(rf"""(?<!mode )(==|!=| in) \(?["']({"|".join(ALGORITHMS)})["']""")
    outside = {name: text for name, text in SOURCES.items() if not name.startswith("algorithms/")}
    assert [name for name, text in outside.items() if test.search(text)] == []


def test_the_parts_get_sections_and_never_the_whole_config():
    parts = ("control", "policies", "serving", "rewards", "transport", "adapters", "demos")
    parts += ("robot/loop", "robot/driver", "robot/head_selector", "robot/limits")
    whole = {name for name, text in SOURCES.items() if re.search(r"(?<!\.)\bConfig\b", text)}
    assert whole and not [name for name in whole if name.startswith(parts)]
