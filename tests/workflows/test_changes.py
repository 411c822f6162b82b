"""Nothing reaches a robot unchecked: other limits, another model, a copied or a moved folder."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Counter, Labeller
from helpers import SUPPORT, TESTS, cli, fake_settings, files_in, wait_until
from live import Live, calls
from servers import stock_server
from smoothrl.config.settings import merge, read_arguments
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.launch.resolve import resolve
from smoothrl.records import changes
from smoothrl.records.actions import ActionSpace
from smoothrl.records.spec import RobotTraits
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.trainer import Trainer

QUIET = {"progress": False}


def improve(*parts, out="run", **sections):
    return smoothrl.improve(*parts, config=fake_settings(**sections), out=out, **QUIET)


def resume(*stated, folder="run", **options):
    return smoothrl.improve(config=read_arguments(stated), resume=folder, **QUIET, **options)


@pytest.mark.parametrize(
    "stated", [["safety.idle_action=0"], ["safety.idle_action=0", "train.algorithm=ppo"], []]
)
def test_a_box_robot_never_runs_as_hardware_without_its_limits(stated):
    config = merge(fake_settings(environment={"sim": False}), read_arguments(stated))
    with pytest.raises(InputError, match=r"must state .*safety\.max_step"):
        smoothrl.improve(env := Counter(), config=config, **QUIET)
    assert "reset" not in env.calls


@pytest.mark.parametrize("no", [False, 0, 0.0, "False", "OFF", "n"])
def test_every_way_to_say_hardware_brings_its_defaults(no):
    limits = {"safety": {"low": -1, "high": 1, "max_step": 1}, "train": {"residual_bound": 0.1}}
    config = resolve([fake_settings(environment={"sim": no, "action_mode": "delta"}, **limits)])
    assert (config.safety.watchdog_sec, config.control.operator) == (0.5, True)


@pytest.mark.parametrize("text", ["", " ", "#x", "---"])
def test_an_empty_value_is_refused_and_null_unsets(text):
    with pytest.raises(InputError, match=r"write safety\.estop_input=null"):
        read_arguments([f"safety.estop_input={text}"])
    assert read_arguments(["safety.estop_input=null"]) == {"safety": {"estop_input": None}}


@pytest.mark.parametrize(
    ("metadata", "value", "message"),
    [
        ({"action_units": "deg"}, -0.89, "its action_units changed"),
        ({"action_units": "rad", "color_order": "bgr"}, -0.89, "its color_order changed"),
        ({"action_units": "rad"}, 57.0, "is 57, far outside -1 to 1"),
        ({"action_units": "rad"}, 0.2, None),
    ],
)
def test_a_server_that_comes_back_is_checked_as_at_the_start(metadata, value, message):
    greeting, now = {"action_units": "rad"}, [0.2]

    def answer(obs, connection):
        if obs["state"].tolist() == [2, 6] and len(now) == 1:
            greeting.update(metadata)
            now.append(value)
            return connection.close()
        return {"actions": np.full((12, 3), now[-1])}

    with stock_server(answer, metadata=greeting) as url:
        env, sections = (
            Counter(limit=1),
            {"model": {"path": url}, "train": {"noise": {"start": 0, "end": 0}}},
        )
        if message:
            with pytest.raises(SafetyStop, match=message):
                improve(env, **sections)
        else:
            assert improve(env, **sections)["status"] == "done"
    assert len(now) == 2 and env.calls[-1] == "safe_stop"
    np.testing.assert_allclose([action for *_, action in env.sent], 0.2, atol=0.05)


class Named(Counter):
    def __init__(self, **metadata):
        super().__init__(6)
        self.metadata = {"action_names": list("xyz"), "action_units": "rad"} | metadata


class Other(Labeller):
    pass


@pytest.mark.parametrize(
    ("parts", "stated", "message"),
    [
        (lambda: (Named(action_names=list("yxz")), Labeller()), {}, r"action_names \['x', 'y'"),
        (lambda: (Named(action_units="deg"), Labeller()), {}, r"action_units \['rad'\], but"),
        (lambda: (Named(), Other()), {}, "a base of the class Labeller, but here it is Other"),
        (lambda: (Named(), Labeller()), {"environment": {"action_mode": "delta"}}, "action_mode"),
    ],
)
def test_a_head_knows_what_it_was_trained_with(parts, stated, message, capsys):
    improve(Named(), Labeller())
    before = files_in("run")["spec.json"]
    more = merge({"train": {"episodes": 3}}, stated)
    for command in (
        lambda *given, **accept: smoothrl.evaluate("run", *given, stated, **QUIET, **accept),
        lambda *given, **accept: smoothrl.improve(*given, more, resume="run", **QUIET, **accept),
    ):
        with pytest.raises(InputError, match=f"{message}.*--accept-changes"):
            command(*(refused := parts()))
        assert not refused[0].sent and files_in("run")["spec.json"] == before
        command(*parts(), accept_changes=True)
        assert "that change was accepted" in capsys.readouterr().err
    assert smoothrl.evaluate("run", *parts(), **QUIET)["version"] == 3


def test_a_base_is_known_by_its_weights_wherever_they_are():
    Path("weighed.py").write_text("import fakes\ndef make(file): return fakes.Labeller()")
    for name, content in (("a.pt", b"1"), ("moved.pt", b"1"), ("b.pt", b"2")):
        Path(name).write_bytes(content * 10**6)
    improve(model={"path": "weighed:make", "kwargs": {"file": "a.pt"}})
    assert smoothrl.evaluate("run", config=read_arguments(["model.kwargs.file=moved.pt"]), **QUIET)
    result = cli("eval", "run", "model.kwargs.file=b.pt")
    assert (result.returncode, "a base of the weights" in result.stderr) == (2, True)
    assert (
        "a base of the weights"
        in cli("serve", "--model", "run", "--port", 0, "model.kwargs.file=b.pt").stderr
    )
    assert cli("eval", "run", "model.kwargs.file=b.pt", "--accept-changes").returncode == 0


@given(st.permutations([["a", 2], ["b", 2], ["c", 1]]))
def test_state_keys_may_be_renamed_but_not_moved(keys):
    space = ActionSpace(np.zeros(1), np.ones(1), ["position"])
    order = [["a", 2], ["b", 2], ["c", 1]]

    def change(sizes):
        trained = RobotTraits(space, state_sizes=dict(order))
        return changes.in_robot(trained, RobotTraits(space, state_sizes=dict(sizes)))

    assert (change(keys) is None) == (keys == order)
    assert change([["state", 5]]) is None


def test_a_change_to_safety_is_warned_of_and_recorded(capsys):
    improve(safety={"max_step": 0.05})
    resume("safety.max_step=5", "train.episodes=3")
    smoothrl.evaluate("run", config={"safety": {"max_step": None}}, **QUIET)
    said, logged = capsys.readouterr().err, Path("run/logs/run.log").read_text()
    for text in ("safety.max_step from [0.05] to [5.0]", "safety.max_step from [5.0] to None"):
        assert text in said and text in logged
    first, second = map(json.loads, Path("run/changes.jsonl").read_text().splitlines())
    assert (first["by"], first["episode"], second["by"]) == ("resume", 4, "eval")
    assert first["changed"]["safety.max_step"] == {"from": [0.05], "to": [5]}


def test_a_command_to_a_copy_never_reaches_the_original():
    with Live() as live:
        live.wait_for_steps()
        shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*", "*.open"))
        assert cli("estop", "run").returncode == 0
        at_rest = live.wait_at_rest()
        assert cli("estop", "--reset", "copy").returncode == 0
        assert "no run is listening in copy" in cli("resume", "copy").stderr
        assert (live.status()["state"], len(calls())) == ("estopped", at_rest)


POLICY = """
import fakes, pathlib
def make():
    pathlib.Path({used!r}).write_text(__file__)
    return fakes.Labeller()
"""


@pytest.mark.parametrize(
    ("shared", "is_released"), [("saves", False), ("../saves", False), ("saves", True)]
)
def test_a_copied_project_is_a_run_of_its_own(shared, is_released, monkeypatch):
    top, used = Path.cwd(), Path("used").resolve()
    Path("original").mkdir()
    Path("original/own_policy.py").write_text(POLICY.format(used=str(used)))
    monkeypatch.chdir("original")
    improve(out="runs/a", model={"path": "own_policy:make"}, logging={"checkpoint_dir": shared})
    if is_released:
        Path("runs/a/home.json").unlink()
    saves = next(Path(shared).resolve().iterdir())
    monkeypatch.chdir(top)
    shutil.copytree("original", "copy")
    before = files_in("original"), files_in(saves)
    sys.modules.pop("own_policy")
    with monkeypatch.context() as patch:  # it goes on from a checkpoint, and does not learn again
        patch.setattr("smoothrl.algorithms.residual.learner.Residual.fit_scales", None)
        assert resume("train.episodes=4", folder="copy/runs/a")["final"]["version"] == 4
    sys.modules.pop("own_policy")
    assert used.read_text() == str(top / "copy" / "own_policy.py")
    assert (files_in("original"), files_in(saves)) == before
    assert "original" not in Path("copy/runs/a/config.yaml").read_text()


def test_a_stated_python_path_comes_before_the_stored_one():
    improve()
    smoothrl.evaluate("run", config={"python_path": [".", str(SUPPORT)]}, **QUIET)
    assert sys.path[0] == str(Path.cwd())


def test_a_run_folder_that_moves_alone_keeps_its_modules():
    improve()
    Path("far/away").mkdir(parents=True)
    moved = RunFolder(Path("run").rename("far/away/run"))
    assert str(SUPPORT) in moved.read_settings()["python_path"]


@pytest.mark.parametrize("clock", ["wall", "virtual"])
def test_renaming_a_live_runs_folder_stops_it_with_one_line_and_loses_nothing(clock):
    live = Live({"timing": {"clock": clock}})
    try:
        wait_until(lambda: len(live.run.training) > 3)
        Path("run").rename("moved")
        status, said = live.end()
    finally:
        live.process.kill()
    trouble = [
        line for line in said.splitlines() if re.match(r"\s*(error|alert|warning|File)", line)
    ]
    assert (status, len(trouble), calls()[-1]) == (3, 1, "safe_stop"), said
    assert "was moved or deleted" in trouble[0] and not Path("run").exists()
    (moved := RunFolder.open(Path("moved"))).recover(moved.summarise, lambda _: None)
    assert sum(summary.ticks for summary in moved.training.summaries()) == calls().count("step")


@pytest.mark.parametrize("algorithm", ["residual", "smoothrl", "ppo", "dqn"])
def test_a_resume_reads_no_recording_again_and_reaches_the_same_head(algorithm, monkeypatch):
    config = fake_settings(train={"algorithm": algorithm, "episodes": 4})
    if algorithm in ("ppo", "dqn"):
        train = {"algorithm": algorithm, "episodes": 4, "anneal": False, "rollout_steps": 30}
        config = {"environment": {"name": "CartPole-v1"}, "train": train, "eval": {"episodes": 0}}
    smoothrl.improve(config=config, out="run", **QUIET)
    shutil.copytree("run", "reread")
    Path("reread/replay.safetensors").write_bytes(b"damaged")
    resume("train.episodes=8", folder="reread")
    read, indices, earlier = Trainer._read, [], len(RunFolder(Path("run")).training)
    monkeypatch.setattr(Trainer, "_read", lambda t, i, **k: indices.append(i) or read(t, i, **k))
    resume("train.episodes=8")
    assert min(indices) == earlier
    heads = [(r := RunFolder(Path(name)).registry()).load(r.latest) for name in ("run", "reread")]
    assert heads[0].episodes > 4
    np.testing.assert_equal(heads[0].tensors, heads[1].tensors)


def test_a_stored_run_with_every_new_part_evaluates_the_same_and_resumes():
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "kinds-2", Path("run")))
    here, env = {"python_path": [str(SUPPORT)], "environment": {"sim": True}}, Counter(7, limit=4)
    env.episode = 3  # so that it observes what it did in the stored trial
    smoothrl.evaluate("run", env, config=here, **QUIET)
    then, now = (
        run.named_recordings(name).read(0)
        for name in ("final", next(run.path.glob("*/eval-*")).name)
    )
    np.testing.assert_allclose(*([f.executed for f in e.frames] for e in (then, now)), atol=1e-5)
    assert resume("train.episodes=2", f"python_path={SUPPORT}")["final"]["version"] == 2
