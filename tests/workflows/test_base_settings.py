"""A head runs only on a base that is set up as in training, unless the change is accepted."""

import shutil
from pathlib import Path

import pytest

import smoothrl
from helpers import fake_settings, files_in
from smoothrl.config.schema import ModelConfig
from smoothrl.config.settings import read_arguments
from smoothrl.core.errors import InputError
from smoothrl.launch.base_settings import changed_setting
from smoothrl.serving.service import Service
from smoothrl.transport.endpoint import Endpoint
from smoothrl.workflows import serving

QUIET = {"progress": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    smoothrl.improve(config=fake_settings(), out=out, **QUIET)
    return out


@pytest.fixture
def run(trained):
    return shutil.copytree(trained, Path("run"))


@pytest.mark.parametrize(
    "stated",
    [
        "model.inputs.state=state",
        "model.actions.scale=-1",
        "model.precision=int4",
        "model.kwargs.horizon=12",
    ],
)
def test_every_command_that_uses_the_head_refuses_it(run, stated):
    config = read_arguments([stated])
    before = files_in(run)
    for command in (
        lambda: smoothrl.evaluate(run, config=config, **QUIET),
        lambda: smoothrl.deploy(run, config=config, version=2, episodes=1, **QUIET),
        lambda: smoothrl.compare(run, config=config, **QUIET),
        lambda: smoothrl.improve(config=config, resume=run, **QUIET),
        lambda: smoothrl.relearn([run], out="new", config=config, **QUIET),
        lambda: serving.serve(
            "run", [config], Endpoint("127.0.0.1", 0, None, None, False), Service(1, 1, 1), 1
        ),
    ):
        with pytest.raises(InputError, match=f"{stated.partition('=')[0]} .*--accept-changes"):
            command()
    assert files_in(run).keys() == before.keys()


def test_the_base_alone_may_change_and_a_head_once_that_is_accepted(run, capsys):
    config = read_arguments(["model.kwargs.horizon=12"])
    assert smoothrl.evaluate(run, config=config, version="base", **QUIET)["version"] == 0
    assert smoothrl.evaluate(run, config=config, accept_changes=True, **QUIET)["version"] == 2
    assert "horizon unset, but here it is 12, and that change was" in capsys.readouterr().err


@pytest.mark.parametrize(
    "here",
    [
        {"path": "ws://127.0.0.1:8000", "precision": "fp32", "kwargs": {}},
        {"kwargs": {"device": "cuda"}},
        {"kwargs": {"api_key": "another"}},
    ],
)
def test_a_base_may_move_to_a_server_or_a_device_and_get_a_new_secret(here):
    before = {"path": "my:Policy", "precision": "int8", "kwargs": {"api_key": "s3cret"}}
    assert changed_setting(ModelConfig(**before), ModelConfig(**before | here)) is None
