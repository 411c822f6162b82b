"""What the files in deploy/ must agree on with the code and with each other."""

import os
import re
import shlex
import subprocess

import pytest
from typer.main import get_command

import smoothrl
from deploy_files import DEPLOY, IMAGES, compose, in_context, instructions, last, manifests, pod
from helpers import REACH, ROOT
from smoothrl.cli.main import app
from smoothrl.config.settings import read_arguments, read_file
from smoothrl.core.errors import InputError
from smoothrl.core.interrupts import SAVE_SEC
from smoothrl.launch.resolve import resolve
from smoothrl.transport import access


@pytest.mark.parametrize("image", IMAGES)
def test_an_image_copies_only_what_its_context_has_and_is_not_root(image):
    sources = {name for _, text in instructions(image, "COPY") for name in text.split()[:-1]}
    assert sources <= set(in_context())
    assert all((ROOT / name).exists() for name in in_context())
    assert last(image, "USER") == "10001:10001"


def test_every_command_has_flags_and_settings_that_exist():
    commands = [shlex.split(service["command"]) for service in compose()["services"].values()]
    script = (DEPLOY / "train.sbatch").read_text().replace("\\\n", "")
    in_script = re.search(r'smoothrl (train .*) "\$@"', script)[1]
    commands += [shlex.split(re.sub(r"\$\w+", "2", in_script))]
    for name, *arguments in [*commands, pod("Job")["containers"][0]["args"][1:]]:
        parsed = get_command(app).commands[name].make_context(name, arguments).params
        assert parsed.get("auto_resume", True)
        resolve([read_file(REACH), read_arguments(parsed["overrides"] or [])])


def test_every_grace_period_outlasts_a_save():
    periods = [int(s["stop_grace_period"].rstrip("s")) for s in compose()["services"].values()]
    periods += [pod(kind)["terminationGracePeriodSeconds"] for kind in ("Job", "Deployment")]
    warning = int(re.search(r"USR1@(\d+)", (DEPLOY / "train.sbatch").read_text())[1])
    assert min(*periods, warning) > SAVE_SEC


def test_the_pods_agree_with_each_other_and_with_this_version():
    learner, worker = (pod(kind)["containers"][0] for kind in ("Job", "Deployment"))
    assert int(learner["command"][-1]) == 1 + manifests()["Deployment"]["spec"]["replicas"]
    assert worker["command"][-1] == manifests()["Service"]["metadata"]["name"]
    assert learner["image"] == worker["image"] == f"smoothrl:{smoothrl.__version__}"


def test_no_file_holds_a_token():
    variables = [item for s in compose()["services"].values() for item in s["environment"].items()]
    for kind in ("Job", "Deployment"):
        variables += [(v["name"], v.get("value")) for v in pod(kind)["containers"][0]["env"]]
    tokens = [value for name, value in variables if "TOKEN" in name]
    assert len(tokens) == 6
    assert all(value.startswith("/run/secrets/") for value in tokens)
    assert "Secret" not in manifests()


def test_the_token_may_be_in_a_file(tmp_path, monkeypatch):
    monkeypatch.delenv(access.TOKEN_VARIABLE, raising=False)
    monkeypatch.setenv(access.TOKEN_FILE_VARIABLE, str(file := tmp_path / "token"))
    with pytest.raises(InputError, match="cannot read the file that SMOOTHRL_TOKEN_FILE names"):
        access.token()
    file.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        access.token()
    file.write_text("from the file\n")
    assert access.token() == "from the file"
    monkeypatch.setenv(access.TOKEN_VARIABLE, "from the variable")
    assert access.token() == "from the variable"


@pytest.mark.parametrize(
    ("version", "starts"), [("2.9.3", False), ("2.51.2", False), ("2.52.0", True), ("3.0.0", True)]
)
def test_no_node_starts_with_a_ray_that_ignores_its_token(tmp_path, version, starts):
    # The first thing that a head does after its checks is to look its own name up.
    for name, line in (("ray", f"echo ray, version {version}"), ("getent", "touch went-on")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RAY_AUTH_TOKEN": "token"}
    command = ["bash", DEPLOY / "ray-node.sh", "head", "localhost", "1", "true"]
    result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "went-on").exists() == starts
    assert ("ignores its token" in result.stderr) != starts
    assert '"ray>=2.61"' in (ROOT / "pyproject.toml").read_text()
