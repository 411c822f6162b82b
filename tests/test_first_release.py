"""Programs and configs written for earlier releases. Their files have a test of their own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import smoothrl
from helpers import REACH, ROOT, TESTS
from interface import interface
from smoothrl.config.settings import read_file
from smoothrl.core import imports
from smoothrl.launch.resolve import resolve
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder

RELEASE = TESTS / "samples" / "release-1"
HERE = {"python_path": [str(REACH.parent)]}


@pytest.mark.parametrize("kind", ["calls", "flags", "keys"])
@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_every_argument_flag_and_key_is_still_there_or_in_the_changelog(release, kind):
    released = json.loads((TESTS / "samples" / release / "interface.json").read_text())
    changelog = (ROOT / "CHANGELOG.md").read_text()
    missing = set(released[kind]) - set(interface()[kind])
    assert {name for name in missing if f"`{name}`" not in changelog} == set()


@pytest.mark.parametrize(
    "path",
    [*RELEASE.glob("configs/*.yaml"), *TESTS.glob("samples/*-1/**/config.yaml")],
    ids=lambda path: str(path.relative_to(TESTS / "samples")),
)
def test_its_configs_load_with_the_values_that_they_state(path):
    stated = read_file(path)
    if stated.get("timing", {}).get("budget") == "auto":
        stated["timing"]["budget"] = 4  # as a run does once it has timed the base
    loaded = flatten(resolve([stated]).to_message())
    for key, value in flatten(stated).items():
        if key != "python_path" and value is not None:
            assert loaded[key] in (value, [value]), key


def test_its_python_calls_work_with_its_example():
    imports.search_first(HERE["python_path"])
    env, base = (imports.find(f"reach:{name}", "") for name in ("Robot", "Policy"))
    train = {"warmup_episodes": 2, "episodes": 1, "residual_bound": 0.05}
    train |= {"algorithm": "smoothrl", "steadiness": 1}
    config = {"environment": {"sim": True}, "train": train, "eval": {"episodes": 1}}
    config |= {"timing": {"control_hz": 300}, "control": {"port": 0}}
    summary = smoothrl.improve(env(), base(), config, out="run", progress=False)
    assert set(summary) >= {*json.loads((TESTS / "samples/format-1/summary.json").read_text())}
    assert smoothrl.evaluate("run", env(), base(), version=1, progress=False) == summary["final"]
    assert smoothrl.deploy("run", env(), base(), episodes=1, progress=False)["trials"] == 1


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("smoothrl.tasks.quadruped.local:Attitude", "act"),
        ("smoothrl.tasks.throw.base:ThrowBase", "infer"),
    ],
)
def test_the_names_in_its_manual_and_examples_still_build(name, method):
    assert callable(getattr(imports.build(name, {}, "name"), method))


def test_its_run_resumes_to_the_weights_that_its_own_learner_reached():
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "format-1", Path("run")))
    smoothrl.improve(config={**HERE, "train": {"episodes": 2}}, resume="run", progress=False)
    before, after = (run.registry().load(version).tensors for version in (1, 2))
    for name, expected in load_file(RELEASE / "resumed-head.safetensors").items():
        np.testing.assert_allclose(after[name], expected, atol=1e-6)
    assert np.abs(after["layers.1.bias"] - before["layers.1.bias"]).max() > 1e-4
