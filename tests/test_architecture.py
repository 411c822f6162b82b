"""The shape of the code: how short the way through it is, and what each part may know."""

import ast
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

import smoothrl
from helpers import ROOT, SUPPORT, cli, fake_settings
from smoothrl.algorithms.table import ALGORITHMS

PACKAGE = Path(smoothrl.__file__).parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_a_wall_clock_train_reaches_the_control_loop_through_at_most_eight_files():
    config = fake_settings(
        environment={"name": "call_stacks:Robot"},
        timing={"clock": "wall", "control_hz": 50},
        train={"warmup_episodes": 1, "episodes": 1},
        eval={"episodes": 0},
    )
    Path("config.yaml").write_text(json.dumps(config))
    variables = os.environ | {"PYTHONPATH": f"{PACKAGE.parent}{os.pathsep}{SUPPORT}"}
    result = cli("train", "--config=config.yaml", module="call_stacks", env=variables)
    assert result.returncode == 0, result.stderr

    launcher = json.loads(Path("launcher.json").read_text())
    robot = json.loads(Path("robot.json").read_text())
    before_the_loop = launcher + robot[: robot.index("robot/loop.py")]
    files = list(dict.fromkeys(before_the_loop))
    assert files[0] == "cli/main.py"
    assert len(files) <= 8, " -> ".join(files)


def walks():
    """For each of docs/architecture.md's two tables, the file and the function of each step."""
    sections = re.split(r"(?m)^## ", (ROOT / "docs" / "architecture.md").read_text())
    row = r"(?m)^\| \d+ \| `([\w/]+\.py)` \| `(?:\w+\.)?(\w+)` \|"
    tables = [re.findall(row, section) for section in sections]
    return [steps for steps in tables if steps]


def calls_in_a_run(steps):
    """Each call that a short training makes to one of these functions, in order."""
    calls = []

    def watch(frame, event, _):
        step = frame.f_code.co_filename.removeprefix(f"{PACKAGE}/"), frame.f_code.co_name
        if event == "call" and step in steps:
            calls.append(step)

    # Imports are very slow under a profiler, so a first run gets them done.
    smoothrl.improve(config=fake_settings(), out="imports", progress=False)
    sys.setprofile(watch)
    try:
        smoothrl.improve(config=fake_settings(), out="run", progress=False)
    finally:
        sys.setprofile(None)
    return calls


def is_walked(walk, calls):
    """Between two calls of its first step, so that a wrong order cannot borrow from the next."""
    done = 0
    for call in calls:
        if call == walk[0]:
            done = 1
        elif call == walk[done]:
            done += 1
        if done == len(walk):
            return True
    return False


def test_a_run_calls_the_functions_of_each_documented_walk_in_that_order():
    assert len(walks()) == 2
    steps = {step for walk in walks() for step in walk}
    calls = calls_in_a_run(steps)
    assert steps - set(calls) == set()
    for walk in walks():
        assert is_walked(walk, calls), walk


# Each is a pattern for a line that may name an algorithm, by its file.
RIGHTFUL_NAMES = {
    "config/schema/learning.py": r"algorithm: .* = ",  # the default has to be stated somewhere
    "records/spec_record.py": r"_FORMAT_1_ALGORITHM = ",  # that format stored no algorithm's name
}

# Two of the names are other things' names too. Each is a pattern for the line that says which.
NAMESAKES = {
    "residual": [
        r"\bmode\b",  # intervention.mode, in which a person adds to the command
        r'\["residual"\] = |"algorithm", "residual"',  # the key train.residual
    ],
    "smoothrl": [
        r"version\(|__module__",  # the installed package
        r"prog_name=|app_id=|User-Agent|project=|library=|memfd_create|^_NAME = ",  # the program
        r'\{"smoothrl": |\["smoothrl"\]|^ENVELOPE = ',  # our key in another project's format
    ],
}


def lines_that_name_an_algorithm(source):
    lines = source.splitlines()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in ALGORITHMS:
            line = lines[node.lineno - 1].strip()
            if not any(re.search(pattern, line) for pattern in NAMESAKES.get(node.value, [])):
                yield line


def test_the_search_finds_a_name_however_it_is_used():
    uses = [
        'is_old = name == "smoothrl"',
        'name = record.get("algorithm", "smoothrl")',
        'record = {"algorithm": "residual"}',
        'is_direct = name in ("other", "ppo")',
        'heads = {"dqn": None}',
    ]
    assert sorted(lines_that_name_an_algorithm("\n".join(uses))) == sorted(uses)


def test_nothing_outside_the_algorithms_names_one():
    rightful, others = [], []
    for file, source in SOURCES.items():
        if file.startswith("algorithms/"):
            continue
        for line in lines_that_name_an_algorithm(source):
            if file in RIGHTFUL_NAMES and re.match(RIGHTFUL_NAMES[file], line):
                rightful.append(file)
            else:
                others.append(f"{file}: {line}")
    assert others == []
    assert sorted(rightful) == sorted(RIGHTFUL_NAMES)


def test_the_parts_get_sections_and_never_the_whole_config():
    parts = (
        "adapters/",
        "control/",
        "demos/",
        "policies/",
        "rewards/",
        "robot/driver/",
        "robot/loop.py",
        "run/head_selector.py",
        "serving/",
        "transport/",
    )
    assert all((PACKAGE / part).exists() for part in parts)
    whole = {name for name, text in SOURCES.items() if re.search(r"(?<!\.)\bConfig\b", text)}
    assert whole
    assert [name for name in whole if name.startswith(parts)] == []


def test_no_folder_has_more_than_twenty_python_files():
    files = [path for top in ("src", "tests", "benchmarks") for path in (ROOT / top).rglob("*.py")]
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in files)
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_the_readme_and_the_manual_have_at_most_35000_words():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 35_000


def test_every_public_class_has_a_docstring():
    undocumented = []
    for file, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            is_public_class = isinstance(node, ast.ClassDef) and not node.name.startswith("_")
            if is_public_class and not ast.get_docstring(node):
                undocumented.append(f"{file}: {node.name}")
    assert not undocumented, "\n".join(undocumented)
