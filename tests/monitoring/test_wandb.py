"""W&B's real client, offline. What it wrote is read back from its transaction log."""

import json
import os
import struct
import sys
from pathlib import Path

import pytest

import smoothrl
from fakes import Counter
from helpers import fake_settings
from smoothrl.core.errors import InputError
from smoothrl.storage.run_folder import RunFolder
from web import in_turn, serving

LOGGED = {"logging": {"backends": ["tensorboard", "wandb"]}, "eval": {"episodes": 0}}
_BLOCK = 32768


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Where W&B would connect. No login of this machine's user is in its reach."""
    with serving(in_turn((401, {"errors": [{"message": "user is not logged in"}]}))) as server:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            monkeypatch.delenv(name)
        stated = {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": server.url}
        stated |= {f"{kind}_DIR": str(tmp_path / "own") for kind in ("CONFIG", "CACHE", "DATA")}
        for name, value in stated.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        wandb = pytest.importorskip("wandb")
        yield server
        wandb.teardown()


def records(path):
    """LevelDB's log format: blocks of fragments, each with a checksum, a length and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := _BLOCK - at % _BLOCK) < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # all of a record, or its end
            yield Record.FromString(whole)
            whole = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_is_one_run_with_every_episode_and_no_secret(server, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "arms")
    monkeypatch.setenv("HOOK", "hunter2-in-the-environment")
    monkeypatch.setattr(sys, "argv", ["smoothrl", "environment.kwargs.password=hunter2-typed"])
    secrets = {
        "monitors": {"webhook": f"{server.url}/hunter2-in-the-file"},
        "intervention": {"kwargs": {"password": "hunter2-typed", "other": "${env:HOOK}"}},
    }
    smoothrl.improve(config=fake_settings(**LOGGED, **secrets), out="a run #1", progress=False)
    again = {"train": {"episodes": 4}, **secrets}  # which the run's folder does not keep
    summary = smoothrl.improve(config=again, resume="a run #1", progress=False)

    files = sorted(Path("a run #1/logs/wandb").glob("*/*.wandb"), key=os.path.getmtime)
    starts = [next(r.run for r in records(file) if r.HasField("run")) for file in files]
    assert len(starts) == 2
    assert len({run.run_id for run in starts}) == 1
    assert (starts[0].project, starts[0].display_name[:8]) == ("arms", "a run #1")
    assert [values(run.config.update)["train"]["episodes"] for run in starts] == [2, 4]
    written = [record for file in files for record in records(file)]
    rows = [values(r.history.item) for r in written if r.HasField("history")]
    assert [row["_step"] for row in rows] == list(range(summary["episodes"]))
    logged = RunFolder(Path("a run #1")).training.summaries()
    assert [row["episode/return"] for row in rows] == [ended.env_return for ended in logged]
    assert "learner/critic_loss" in rows[-1]
    assert any("smoothrl/replay_size" in values(r.summary.update) for r in written)
    assert [r.exit.exit_code for r in written if r.HasField("exit")] == [0, 0]
    for path in (*Path("a run #1/logs/wandb").rglob("*"), *Path("own").rglob("*")):
        assert path.is_dir() or b"hunter2" not in path.read_bytes(), path
    assert not server.requests


@pytest.mark.parametrize(("failure", "code"), [(OSError, 1), (KeyboardInterrupt, 255)])
def test_a_run_that_broke_off_does_not_show_as_finished(server, failure, code):
    class Failing(Counter):
        def step(self, action):
            if self.episode == 2:
                raise failure
            return super().step(action)

    with pytest.raises((smoothrl.SmoothRLError, KeyboardInterrupt)):
        smoothrl.improve(Failing(), config=fake_settings(**LOGGED), out="run", progress=False)
    (file,) = Path("run/logs/wandb").glob("*/*.wandb")
    assert [r.exit.exit_code for r in records(file) if r.HasField("exit")] == [code]


@pytest.mark.parametrize("lacks", ["package", "login", "right key"])
def test_what_it_lacks_is_told_before_the_robot_moves(server, lacks, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    if lacks == "package":
        monkeypatch.setitem(sys.modules, "wandb", None)
    elif lacks == "right key":
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    config = fake_settings(**LOGGED, environment={"kwargs": {"journal": "journal"}})
    told = "pip install wandb" if lacks == "package" else "wandb login.*WANDB_MODE=offline"
    with pytest.raises(InputError, match=told):
        smoothrl.improve(config=config, out="run", progress=False)
    assert not Path("journal").exists()
    assert not Path("run").exists()
