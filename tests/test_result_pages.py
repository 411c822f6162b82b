"""The benchmarks' harness, and the page that it writes from the records."""

import ast
import importlib
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from benchmarks.from_cameras import ablations, plan
from benchmarks.harness import catalogue
from benchmarks.harness.experiment import Call, Experiment, Preparation
from benchmarks.harness.records import COMMITTED, LEARNER_REVISION, Records, Status
from benchmarks.harness.runner import Runner
from benchmarks.page import render
from benchmarks.paper import ablations as paper_ablations
from benchmarks.paper import trial
from helpers import ROOT
from smoothrl.algorithms.table import find_algorithm

EXPERIMENTS = {experiment.title: experiment for experiment in catalogue.matching()}
# A child makes any call under `benchmarks`, and this one needs nothing but the harness.
ECHO = "harness.child:json.loads"


def echo(name, **options):
    return Experiment(name, Call(ECHO, ('{"answer": 42}',)), **options)


def run(experiments, jobs=2):
    return Runner(Records(Path("records")), jobs, sys.executable).run(experiments)


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def page_with(camera_records):
    """With these as the only records from cameras."""
    for path in COMMITTED.iterdir():
        Path(path.name).write_bytes(path.read_bytes())
    Path("from_cameras.jsonl").write_text("".join(json.dumps(r) + "\n" for r in camera_records))
    return render.render(Records(Path()))


def test_the_page_is_up_to_date():
    assert render.PAGE.read_text(encoding="utf-8") == render.render(Records(COMMITTED))


def test_each_record_is_of_an_experiment_and_has_a_revision_only_if_that_has_one():
    lines = [(p.stem, line) for p in COMMITTED.iterdir() for line in p.read_text().splitlines()]
    assert lines
    for suite, line in lines:
        record = json.loads(line)
        experiment = EXPERIMENTS[f"{suite} {record['run']}"]
        assert ("revision" in record) == experiment.has_revision, experiment.title


def test_each_experiment_has_a_title_of_its_own_and_a_function_that_exists():
    assert len(EXPERIMENTS) == len(catalogue.matching())
    calls = [experiment.call for experiment in EXPERIMENTS.values()]
    calls += [each.preparation.call for each in EXPERIMENTS.values() if each.preparation]
    for function in {call.function for call in calls}:
        module, name = function.split(":")
        source = (ROOT / "benchmarks" / f"{module.replace('.', '/')}.py").read_text()
        assert name in [getattr(node, "name", "") for node in ast.parse(source).body], function


def test_every_module_finds_what_it_imports_from_the_source():
    """Without running it, since many need a simulator that this environment lacks."""
    imports = []
    for path in (ROOT / "benchmarks").rglob("*.py"):
        if path.name != "released.py":  # which imports from an earlier commit
            imports += [n for n in ast.walk(ast.parse(path.read_text())) if is_from_the_source(n)]
    assert imports
    for node in imports:
        names = [alias.name for alias in node.names]
        module = importlib.__import__(node.module, fromlist=names)
        assert [name for name in names if not hasattr(module, name)] == [], node.module


def is_from_the_source(node):
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.module.startswith("smoothrl") and "lerobot" not in node.module


def test_the_ablations_of_the_papers_method_run(monkeypatch):
    short = {"train": {"warmup_episodes": 2, "episodes": 2}}
    monkeypatch.setattr(trial, "TRIALS", 1)
    monkeypatch.setattr(paper_ablations, "trained", partial(trial.trained, below=short))
    ran = [paper_ablations.waiting(1, 6), paper_ablations.paused(1), paper_ablations.whole_chunk(1)]
    assert [len(figures["outcomes"]) for figures in ran] == [4, 4, 4]


def test_each_part_that_the_camera_benchmark_takes_out_is_still_there():
    whole = find_algorithm("residual")
    for part in plan.ABLATIONS.keys() - {"whole", "one-candidate"}:
        algorithm = find_algorithm(ablations.settings_without(part)["train"]["algorithm"])
        (changed,) = [
            kind
            for kind in (algorithm.head, algorithm.learner)
            if kind not in (whole.head, whole.learner)
        ]
        own = {name for name in vars(changed) if not name.startswith("_")}
        assert own and all(hasattr(changed.__base__, name) for name in own), part


def test_the_page_shows_how_training_went_beside_the_base_with_seeds_missing():
    learned = {"final": {"success": 0.96}, "rollbacks": 1, "revision": LEARNER_REVISION}
    page = page_with(
        [
            {"run": "base push 201", "base": {"success": 0.4}},
            {"run": "default push 201", "outcomes": "0" * 50, **learned},  # replaced by the next
            {"run": "default push 201", "outcomes": "0" * 20 + "1" * 30, **learned},
            {"run": "default push 203", "outcomes": "1" * 20 + "0" * 30, **learned},
        ]
    )
    assert "|Task|Base|Default|\n|---|---|---|\n|`push`|40%|96% (96/-/96)|\n\n" in page
    assert "|`push`|50%|50%|43/-/>50|1/-/1|\n" in page
    assert "|`push`|+10|\n" in page


@pytest.mark.parametrize(("revision", "mark"), [(LEARNER_REVISION - 1, "†"), (0, "‡")])
def test_the_page_marks_the_runs_of_an_older_learner(revision, mark):
    record = {"run": "default push 201", "final": {"success": 0.5}, "revision": revision}
    assert f"|`push`|50% (50){mark}|\n" in page_with([record])


def test_a_finished_experiment_is_recorded_and_a_failed_one_is_not():
    finished = echo("finished", has_revision=True)
    broken = Experiment("broken", Call(ECHO, ("not JSON",)))
    assert run([broken, finished]) == [broken]
    records = Records(Path("records"))
    assert records.find("harness", "finished")["answer"] == 42
    assert records.status(finished) is Status.DONE
    assert records.status(broken) is Status.MISSING


def test_a_record_without_the_learners_revision_is_outdated_only_for_the_learner():
    base = echo("same")
    run([base])
    records = Records(Path("records"))
    assert records.status(base) is Status.DONE
    assert records.status(replace(base, has_revision=True)) is Status.OUTDATED


def test_nothing_runs_beside_a_timed_experiment(monkeypatch):
    alive_at_each_start = []
    started = []

    class Noting(subprocess.Popen):
        def __init__(self, command, **options):
            alive_at_each_start.append(sum(each.returncode is None for each in started))
            super().__init__(command, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Noting)
    timed = [echo(name, is_timed=True) for name in "ab"]
    assert run([*timed, echo("c"), echo("d")], jobs=4) == []
    assert alive_at_each_start == [0, 1, 0, 0]


def test_an_experiment_whose_files_cannot_be_made_fails_alone():
    unprepared = echo("a", preparation=Preparation(Call(ECHO, ("not JSON",)), (Path("absent"),)))
    prepared = echo("b", preparation=Preparation(Call(ECHO, ("not JSON",)), (Path(),)))
    assert run([unprepared, prepared]) == [unprepared]
    assert Records(Path("records")).status(prepared) is Status.DONE


def test_the_command_chooses_by_whole_words_and_leaves_out_what_is_done():
    Path("from_cameras.jsonl").write_text('{"run": "base push 201"}\n')
    listed = benchmarks("list", "from_cameras", "base", "push", "--records", Path.cwd())
    assert listed.stdout.splitlines() == [
        "done     from_cameras base push 201",
        "missing  from_cameras base push 202",
        "missing  from_cameras base push 203",
    ]
    again = benchmarks("run", "from_cameras base push 201", "--records", Path.cwd())
    assert "all of these are done" in again.stdout
    unknown = benchmarks("run", "pus")
    assert unknown.returncode == 2
    assert "no experiment has the words 'pus'" in unknown.stderr
