"""`smoothrl init`. tests/test_install.py trains its project in full, from a wheel."""

import itertools
from pathlib import Path

import pytest

import smoothrl
from helpers import files_in
from servers import Server
from smoothrl.cli.init import MODELS, ROBOTS, init
from smoothrl.config.settings import read_file
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve

BRIEF = {
    "train": {"warmup_episodes": 2, "episodes": 1, "critic_warmup_updates": 2},
    "eval": {"episodes": 2},
    "logging": {"backends": []},
}
FOLDER = Path("my project é")


@pytest.mark.parametrize(("robot", "model"), list(itertools.product(ROBOTS, MODELS)))
def test_each_variant_is_a_valid_config_that_invents_no_limit(robot, model):
    if robot == "android" and model not in ("language", "none"):
        with pytest.raises(InputError, match="choose --model language or none"):
            init(FOLDER, robot, model)
        assert not FOLDER.exists()
        return
    init(FOLDER, robot, model)
    layers = [read_file(FOLDER / "config.yaml")]
    if robot in ("lerobot", "ros"):
        with pytest.raises(
            InputError, match=r"must state safety.low, safety.high, safety.max_step"
        ):
            resolve(layers, [FOLDER])
        layers.append({"safety": {"low": -1, "high": 1, "max_step": 1}})
        layers.append({"train": {"residual_bound": 1}})
    config = resolve(layers, [FOLDER])
    assert not config.unstated_for_hardware(robot == "android", config.train.algorithm != "ppo")
    assert config.environment.sim == (robot == "gymnasium")


@pytest.mark.parametrize("model", ["python", "folder", "openpi", "none"])
def test_a_project_trains_as_it_stands(model, monkeypatch):
    init(FOLDER, model=model)
    monkeypatch.chdir(FOLDER)
    config = read_file(Path("config.yaml")) | BRIEF
    if model == "none":
        config["train"] = {"algorithm": "ppo", "total_timesteps": 300}
    if model == "openpi":
        with Server("my_policy:Policy") as server:
            config["model"]["path"] = server.url
            summary = smoothrl.improve(config=config, progress=False)
    else:
        summary = smoothrl.improve(config=config, progress=False)
    assert summary["final"]["version"] and summary["final"]["judged"] == 2


@pytest.mark.parametrize("name", ["README.md", "my_policy.py"])
def test_it_never_overwrites_and_then_writes_nothing(name):
    FOLDER.mkdir()
    (FOLDER / name).write_text("mine")
    with pytest.raises(InputError, match=f"never overwrites a file, and there is already .*{name}"):
        init(FOLDER)
    assert files_in(FOLDER) == {name: b"mine"}


def test_bad_arguments_name_the_cause():
    Path("file").touch()
    with pytest.raises(InputError, match="cannot write file"):
        init(Path("file"))
    with pytest.raises(InputError, match="--model is 'pi0'; choose from python, folder"):
        init(FOLDER, model="pi0")
