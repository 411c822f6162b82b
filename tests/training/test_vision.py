"""Whole runs of a head that sees, on a robot whose goal shows only in its pictures."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from camera_fakes import FRAMES, Spotter, spotting, write_demos
from helpers import cli
from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.perception.encoder import Encoder, cameras_of
from smoothrl.perception.reduced_pictures import reduced
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.vision import vision

TAUGHT = {"critic_warmup_updates": 100, "warmup_episodes": 2, "episodes": 2}


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run with demonstrations."""
    folder = tmp_path_factory.mktemp("taught")
    train = {**TAUGHT, "demos": write_demos(folder / "demos")}
    config = spotting(train=train, eval={"episodes": 20})
    smoothrl.improve(config=config, out=folder / "run", progress=False)
    return RunFolder.open(folder / "run")


@pytest.fixture
def run(taught):
    return RunFolder.open(shutil.copytree(taught.path, Path("copy").absolute()))


def improve(capfd, robot=(), **train):
    smoothrl.improve(config=spotting(robot, train=train), out="run", progress=False)
    run = RunFolder.open(Path("run"))
    warnings = [line for line in capfd.readouterr().err.splitlines() if "warning" in line]
    return run, warnings


def cameras_seen(run):
    return cameras_of(run.registry().load(run.registry().current).tensors)


def test_by_default_it_finds_a_goal_that_only_the_pictures_show(taught):
    summary = taught.result()
    assert summary["base"]["success"] <= 0.1
    assert summary["final"]["success"] >= 0.7
    assert taught.spec().token_size == 0  # so no image model was downloaded


def test_a_measured_bound_is_widened_to_what_the_demonstrations_move_in_a_stride():
    bounds = []
    for train in ({}, {"demos": write_demos("demos", count=3)}):
        train |= {"residual_bound": "auto", "episodes": 0}
        summary = smoothrl.improve(config=spotting(train=train), progress=False)
        bounds.append(RunFolder.open(Path(summary["folder"])).spec().residual_bound)
    assert max(bounds[0]) < 0.2 < 0.4 < min(bounds[1])


def test_the_first_episode_has_a_head_that_the_demonstrations_taught(taught):
    assert taught.training.summary(0).version == 1
    assert taught.registry().load(1).episodes == 0


@pytest.mark.parametrize("change", ["dim", "tinted", "noisy", "nudged"])
def test_it_bears_other_light_noise_and_a_nudge(run, change, monkeypatch):
    clean, rng = Spotter.picture, np.random.default_rng(0)
    changed = {
        "dim": lambda picture: 0.6 * picture,
        "tinted": lambda picture: picture * [0.8, 1.0, 1.2],
        "noisy": lambda picture: picture + rng.normal(0, 6, picture.shape),
        "nudged": lambda picture: 0.5 * picture + 0.5 * np.roll(picture, 1, axis=1),
    }[change]
    monkeypatch.setattr(Spotter, "picture", lambda *a: changed(clean(*a)).astype(np.uint8))
    result = smoothrl.evaluate(run.path, episodes=20, progress=False)
    assert result["success"] >= run.result()["final"]["success"] - 0.2


def test_a_recording_holds_exactly_what_the_head_saw():
    env = Spotter(scale=4)
    smoothrl.improve(env, config=spotting(), out="run", progress=False)
    run = RunFolder.open(Path("run"))
    episode = run.evaluation(version := run.registry().current).read(1)
    for frame, seen in zip(episode.frames, env.shown[-1], strict=False):
        assert np.array_equal(frame.reduced["top"], reduced(seen["top"], (48, 48)))
    encoder = Encoder(run.registry().load(version).tensors)
    for decision in episode.decisions:
        due = episode.frames[decision.frame + 2 * bool(decision.frame)]
        keypoints = encoder.all_keypoints(due.reduced)
        np.testing.assert_allclose(decision.keypoints, keypoints, atol=1e-5)
        np.testing.assert_allclose(decision.visual, encoder.features(keypoints), atol=1e-5)


def test_while_a_camera_is_missing_the_base_acts_alone_and_that_is_counted(run):
    dark = {"environment": {"kwargs": {"dark_from": 0}}}
    result = smoothrl.evaluate(run.path, config=dark, episodes=2, progress=False)
    assert result["missing_picture_ticks"] == result["late_picture_ticks"] == 2 * FRAMES
    frames = run.all_recordings()[1].read(0).frames
    assert {frame.missing_cameras[0] for frame in frames} == {"top"}
    assert all(np.array_equal(frame.proposed, frame.reference) for frame in frames)


def test_a_resumed_run_learns_what_an_unbroken_one_does_through_a_refit(monkeypatch):
    monkeypatch.setattr(vision, "_PASSES", 10)  # short fits must agree as exactly as long ones
    monkeypatch.setattr(Residual, "encoder_recipe", EncoderRecipe(first_refit=2))
    demos = write_demos("demos", 4)
    smoothrl.improve(config=spotting(train={"demos": demos, "episodes": 3}), out="whole")
    smoothrl.improve(config=spotting(train={"demos": demos, "episodes": 1}), out="parts")
    shutil.copytree("parts", "unsaved")
    Path("unsaved/replay.safetensors").unlink()
    registry = RunFolder.open(Path("whole")).registry()
    first, whole = (registry.load(version).tensors for version in (1, registry.current))
    assert not np.allclose(first["vision.output.weight"], whole["vision.output.weight"])
    for folder in ("parts", "unsaved"):
        smoothrl.improve(config={"train": {"episodes": 3}}, resume=folder)
        resumed = RunFolder.open(Path(folder)).registry().load(registry.current).tensors
        for name, weight in whole.items():
            np.testing.assert_allclose(resumed[name], weight, atol=1e-5, err_msg=name)


def test_it_relearns_from_the_recordings_with_no_robot(run, monkeypatch):
    monkeypatch.delattr(Spotter, "observe")
    monkeypatch.setattr(vision, "_PASSES", 20)  # enough to show that the pictures tell something
    smoothrl.relearn(run.path, out="again", progress=False)
    assert cameras_seen(RunFolder.open(Path("again"))) == ["top"]


def test_a_relearned_head_has_a_clone_of_the_demonstrations_that_it_is_given_now(monkeypatch):
    monkeypatch.setattr("camera_fakes.NEAR", 0.8)  # so that the base succeeds now and then
    config = spotting(train={"episodes": 6}, model={"encoder": "none"})
    smoothrl.improve(config=config, out="run", progress=False)
    shown = {"train": {"demos": write_demos("demos", count=3)}}
    smoothrl.relearn("run", config=shown, out="again", progress=False)
    before, after = (RunFolder.open(Path(name)).registry() for name in ("run", "again"))
    assert "clone_linear" not in before.load(before.current).tensors
    assert "clone_linear" in after.load(after.current).tensors


def test_a_run_that_sees_does_not_start_one_that_may_not(taught):
    config = spotting(model={"encoder": "none"}, train={"start_from": str(taught.path)})
    with pytest.raises(smoothrl.InputError, match=r"train.start_from .* sees its cameras"):
        smoothrl.improve(config=config, progress=False)


def test_an_exported_head_acts_the_same_without_pytorch(run):
    assert cli("export", run.path, "--out", "head").returncode == 0
    script = (
        "import sys, smoothrl; print(smoothrl.evaluate('head')['success'], 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [str(run.result()["final"]["success"]), "False"]


def test_a_server_refuses_it_and_says_how_to_deploy_it(run):
    refused = cli("serve", "--model", run.path, "--port", 0)
    assert refused.returncode == 2
    assert "smoothrl run" in refused.stderr


@pytest.mark.parametrize(
    ("robot", "cause"),
    [({"top": None, "side": "goal"}, "robot has side"), ({"scale": 2}, "48 x 48")],
)
def test_a_head_is_refused_another_camera_before_it_moves(run, robot, cause):
    env = Spotter(**robot)
    env.cameras = {name: kind for name, kind in env.cameras.items() if kind}
    with pytest.raises(smoothrl.InputError, match=f"camera 'top'.*{cause}"):
        smoothrl.evaluate(run.path, env=env, config={"environment": {"sim": True}}, progress=False)
    assert env.frame == 0


def test_simulations_together_and_several_tasks_learn_with_it():
    environment = {"num_envs": 2, "tasks": ["left", "right"]}
    config = spotting(environment=environment, train={"warmup_episodes": 4})
    assert smoothrl.improve(config=config, out="run", progress=False)["final"]["version"]
    assert cameras_seen(RunFolder.open(Path("run"))) == ["top"]


def test_without_demonstrations_it_is_fitted_on_the_first_episodes(capfd):
    run, warnings = improve(capfd)
    assert (cameras_seen(run), warnings) == (["top"], [])


@pytest.mark.parametrize(
    ("robot", "shown", "said", "seen"),
    [
        ({}, {"cameras": {}}, "no pictures of 'top'.*first episodes", ["top"]),
        ({}, {"cameras": {"top": "wrist"}}, "no pictures of 'top'.*first episodes", ["top"]),
        ({}, {"cameras": {"top": "front"}}, "no pictures of 'top'.*first episodes", ["top"]),
        ({"side": "goal"}, {}, "no pictures of 'side'.*sees only 'top'", ["top"]),
        ({"side": "goal"}, {"side": "blank"}, "'side' are blank.*sees only 'top'", ["top"]),
        ({"side": "blank"}, {"side": "goal"}, "'side' is blank.*sees only 'top'", ["top"]),
        ({"top": "blank"}, {}, "'top' is blank.*sees no picture", []),
        ({"top": "noise"}, {"top": "noise", "count": 20}, "'top' tell nothing.*without them", []),
    ],
)
def test_a_camera_of_no_use_gets_one_message_before_any_motion(
    robot, shown, said, seen, capfd, monkeypatch
):
    demos = write_demos("demos", **{"count": 3} | shown)
    step, errors = Spotter.step, []
    monkeypatch.setattr(
        Spotter, "step", lambda *a: errors.append(capfd.readouterr().err) or step(*a)
    )
    run, later = improve(capfd, robot, demos=demos)
    (warning,) = [line for line in errors[0].splitlines() if "warning" in line]
    assert re.search(said, warning)
    assert not later and "warning" not in "".join(errors[1:])
    assert cameras_seen(run) == seen
    is_taught = run.registry().load(run.registry().current).spec.is_taught
    assert is_taught == ("left out" not in warning)


@pytest.mark.parametrize(("top", "verdict"), [("goal", "ok"), ("noise", "unknown")])
def test_check_says_what_the_pictures_tell_on_held_out_demonstrations(top, verdict):
    config = spotting({"top": top}, train={"demos": write_demos("demos", 20, top=top)})
    report = smoothrl.check(config=config)
    (finding,) = [each for each in report["findings"] if each["topic"] == "pictures"]
    assert finding["verdict"] == verdict
    assert "'top'" in finding["text"] and "held-out" in finding["text"]
    assert "head" in report["readers"]["top"]
    json.dumps(report)


def test_the_report_draws_where_it_looks(taught):
    page = taught.report_file.read_text(encoding="utf-8")
    assert page.count('<img alt="top at frame') == 5


def test_its_keypoints_are_on_the_goal(taught):
    env = Spotter()
    encoder = Encoder(taught.registry().load(1).tensors)
    for seed in range(100, 105):
        points = encoder.keypoints("top", env.reset(seed=seed)[0]["top"])
        assert np.linalg.norm(points - env.goal, axis=1).min() < 0.15
