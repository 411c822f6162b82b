"""Installing as users do. The tests marked `install` run with `make test-install`."""

import json
import re
import subprocess
import sys
import zipfile
from importlib.metadata import requires
from pathlib import Path

import pytest

import smoothrl
from helpers import REACH, ROOT


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_environment(*requirements):
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", *requirements)


def wheel(*options):
    run(sys.executable, "-m", "build", *options, "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package():
    package = ROOT / "src"
    paths = [p for p in package.glob("smoothrl/**/*.*") if "__pycache__" not in p.parts]
    with zipfile.ZipFile(wheel("--wheel", "--no-isolation")) as archive:
        assert {str(path.relative_to(package)) for path in paths} <= set(archive.namelist())


def test_the_light_install_lists_every_dependency_but_torch_and_mujoco():
    def normalised(lines):
        """Without comments, and without the extras' requirements."""
        kept = [line for line in lines if not line.startswith("#") and ";" not in line]
        return {re.sub(r"[-.]", "_", line) for line in kept}

    light = normalised((ROOT / "requirements-robot.txt").read_text().splitlines())
    whole = normalised(requires("smoothrl"))
    assert {line.split(">")[0] for line in whole ^ light} == {"torch", "mujoco"}


def test_the_public_names_are_these():
    assert set(smoothrl.__all__) == {
        *("InputError", "SafetyStop", "SmoothRLError", "check", "deploy", "evaluate", "improve"),
        *("Algorithm", "Head", "Learner", "Logger", "events", "compare", "finetune", "relearn"),
    }
    assert all(getattr(smoothrl, name) for name in smoothrl.__all__)


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(source):
    new_environment(wheel() if source == "wheel" else f"git+{ROOT.as_uri()}")
    summary = json.loads(run("venv/bin/smoothrl", "demo", "--json"))
    assert summary["base"]["success"] < 0.5 < 0.9 <= summary["final"]["success"]


@pytest.mark.install
def test_a_new_project_gains_twenty_points_from_a_wheel(monkeypatch):
    new_environment(wheel())
    command = Path("venv/bin/smoothrl").absolute()
    run(command, "init", "my project")
    monkeypatch.chdir("my project")
    summary = json.loads(run(command, "train", "--config", "config.yaml", "--json"))
    print(summary["base"], summary["final"])
    assert summary["final"]["success"] >= summary["base"]["success"] + 0.2


@pytest.mark.install
def test_the_light_install_evaluates_a_trained_head():
    summary = smoothrl.improve(config=REACH, out="run", progress=False)
    new_environment("--requirement", ROOT / "requirements-robot.txt")
    run("venv/bin/pip", "install", "--no-deps", ROOT)
    assert not re.search("torch|mujoco", run("venv/bin/pip", "freeze"))
    assert json.loads(run("venv/bin/smoothrl", "eval", "run", "--json")) == summary["final"]
