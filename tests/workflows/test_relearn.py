import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from helpers import REACH, SUPPORT, TESTS, cli, files_in
from smoothrl.config.settings import merge, read_arguments, read_file
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.strictest import strictest

HERE = {"python_path": [str(REACH.parent)]}
RENAMED = "from reach import Policy, Robot"
QUICK = {"train": {"updates_per_episode": 4, "critic_warmup_updates": 4, "batch_size": 64}}


def record(out, episodes, *stated):
    lengths = {"warmup_episodes": episodes, "episodes": 0, "critic_warmup_updates": 0}
    config = merge(read_file(REACH), HERE | {"train": lengths, "eval": {"episodes": 0}})
    smoothrl.improve(config=merge(config, read_arguments(stated)), out=out, progress=False)
    return out


@pytest.fixture(scope="module")
def warm_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relearn") / "warm up"
    return record(folder, 24, "train.noise.start=0.6", "train.algorithm=smoothrl")


def relearn(folders, *stated, out="new"):
    config = merge(QUICK, read_arguments(stated))
    return smoothrl.relearn(folders, config=config, out=out, progress=False)


def test_it_learns_without_the_robot_and_leaves_its_source_alone(warm_up):
    before = files_in(warm_up)
    stated = ["environment.name=absent:Robot", "model.path=absent:Policy", "environment.sim=true"]
    result = cli("relearn", warm_up, "--out", "new", "--json", "--accept-changes", *stated)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert (summary["status"], summary["episodes"]) == ("relearned", 24)
    assert summary["held_out"]["episodes"] == 8
    assert files_in(warm_up) == before
    assert "Only a trial on the robot is proof" in Path("new/report.html").read_text()
    real = {"environment": {"name": "reach:Robot", "sim": True}, "model": {"path": "reach:Policy"}}
    base, new = (
        smoothrl.evaluate("new", config=real, version=v, episodes=40, progress=False)["success"]
        for v in ("base", None)
    )
    assert new > base + 0.2


def test_the_result_stands_without_its_source(warm_up):
    relearn(shutil.copytree(warm_up, "copy"))
    shutil.rmtree("copy")
    assert "Relearned" in cli("status", "new").stdout
    quick = {"timing": {"control_hz": 30}}
    assert smoothrl.deploy("new", config=quick, episodes=1, progress=False)["version"] == 1
    summary = smoothrl.improve(config={"train": {"episodes": 2}}, resume="new", progress=False)
    assert (summary["episodes"], summary["final"]["version"]) == (26, 3)


def test_the_same_recordings_give_the_same_head_and_another_seed_another(warm_up):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        relearn(warm_up, f"train.seed={seed}", out=out)
    a, b, c = (RunFolder(Path(out)).registry().load(1).tensors["layers.0.weight"] for out in "abc")
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_another_algorithm_gets_its_own_defaults_and_may_have_another_bound(warm_up):
    other = record("other", 4, "train.seed=1", "train.residual_bound=0.03")
    summary = relearn([warm_up, other], "train.algorithm=residual", "train.residual_bound=0.08")
    assert summary["episodes"] == 28
    assert summary["held_out"]["at_start"] is not None
    assert read_file(Path("new/config.yaml"))["train"]["actor_hidden"] == [64, 64]
    assert RunFolder(Path("new")).spec().residual_bound == pytest.approx((0.08, 0.08))
    assert smoothrl.evaluate("new", episodes=1, progress=False)["version"] == 1


@pytest.mark.parametrize("sample", ["format-1", "dqn-1"])
def test_it_takes_the_first_releases_runs(sample):
    copies = [shutil.copytree(TESTS / "samples" / sample, name) for name in "abcd"]
    for number, path in enumerate(sorted(Path().glob("?/recordings/train/*.json"))):
        # A sample has too few episodes, so its copies must pass for other runs.
        path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": float(number)}))
    paths = f"python_path=[{REACH.parent}, {SUPPORT}]"
    relearn(copies, paths, "train.reward=env", "train.updates_per_step=4")
    assert smoothrl.evaluate("new", episodes=1, progress=False)["version"] == 1


def test_another_reward_model_replaces_the_robots_verdicts():
    Path("judged.py").write_text(
        "import numpy as np, reach\n"
        "class Robot(reach.Robot):\n"
        "    render_mode = 'rgb_array'\n"
        "    def render(self):\n"
        "        return np.full((32, 32, 3), 255 * (self.target[0] > 0), np.uint8)\n"
        "def is_bright(pictures):\n"
        "    return float(np.mean(pictures['render']) > 127)\n"
    )
    record("old", 12, "environment.name=judged:Robot")
    summary = relearn("old", "reward_model.path=judged:is_bright")
    new = RunFolder(Path("new"))
    wanted = [new.training.read(i).decisions[0].state[2] > 0 for i in range(12)]
    assert [new.training.score(i).success for i in range(12)] == wanted
    assert new.registry().record(1)["training"]["success"] == np.mean(wanted)
    assert summary["reward_model"]["compared"] == 12


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ("timing.budget=5", "with timing.budget 6"),
        ("timing.control_hz=20", "with timing.control_hz 30"),
        ("train.ignore=[state]", "with train.ignore"),
        ("train.residual_bound=0.1", "residual_bound"),
        ("model.path=throw", "with model.path reach:Policy, and not throw"),
        ("environment.name=throw", "with environment.name .*add --accept-changes"),
        ("train.algorithm=ppo", "only from its own recent versions"),
        ("train.algorithm=dqn", "cannot learn from the actions"),
        ("reward_model.path=builtins:len", "no picture of its end"),
    ],
)
def test_a_setting_that_the_recordings_rule_out_leaves_nothing_behind(warm_up, stated, cause):
    with pytest.raises(smoothrl.InputError, match=cause):
        relearn(warm_up, stated)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ("timing.budget=5", "budget 5"),
        ("environment.action_mode=delta", "environment.action_mode"),
        ("model.path=another:Policy", "a base of the callable another:Policy"),
        ("environment.name=another:Robot", "environment.name another:Robot, and not"),
        ("environment.action_high=0.9", "the action bounds"),
    ],
)
def test_runs_of_another_robot_base_or_timing_are_refused(warm_up, stated, cause):
    Path("another.py").write_text(RENAMED)
    with pytest.raises(smoothrl.InputError, match=cause):
        relearn([warm_up, record("other", 1, stated)])
    assert not Path("new").exists()


def test_a_robot_that_was_renamed_is_taken_once_the_user_says_so(warm_up):
    Path("another.py").write_text(RENAMED)
    runs = [
        warm_up,
        record("other", 1, "environment.name=another:Robot", "train.algorithm=smoothrl"),
    ]
    summary = smoothrl.relearn(runs, config=QUICK, out="new", progress=False, accept_changes=True)
    assert summary["episodes"] == 25


def test_runs_whose_states_leave_out_other_numbers_are_refused():
    runs = [record(f"without {i}", 2, f"train.ignore=[state.{i}]") for i in (0, 1)]
    with pytest.raises(smoothrl.InputError, match=r"train.ignore \['state.1'\]"):
        relearn(runs)


def test_too_little_to_learn_from_is_refused(warm_up):
    for folders, cause in (
        ([warm_up, warm_up], "named twice"),
        ([], "at least one"),
        (record("few", 2), "record at least 4"),
        (record("failures", 4, "environment.max_frames=8"), "none of these 4 episodes"),
    ):
        with pytest.raises(smoothrl.InputError, match=cause):
            relearn(folders)
    with pytest.raises(smoothrl.InputError, match="never overwritten"):
        relearn(warm_up, out="few")
    assert len(RunFolder(Path("few")).training) == 2


def test_copies_are_not_counted_twice_and_a_damaged_recording_is_left_out(warm_up, capfd):
    shutil.copytree(warm_up, "torn")
    Path("torn/recordings/train/000003.mcap").write_bytes(b"torn")
    assert relearn("torn")["episodes"] == 23
    assert "000003.mcap" in capfd.readouterr().err
    with pytest.raises(smoothrl.InputError, match="hold the same episodes"):
        relearn(["new", warm_up], out="twice")


def test_a_copy_of_a_run_is_refused_beside_it(warm_up):
    shutil.copytree(warm_up, "copy")
    with pytest.raises(smoothrl.InputError, match="hold the same episodes"):
        relearn([warm_up, "copy"])
    with pytest.raises(smoothrl.InputError, match="hold the same episodes"):
        record("next", 1, "train.algorithm=smoothrl", f"train.start_from=[{warm_up}, copy]")


def test_an_episode_that_a_run_of_the_same_seed_repeats_is_not_held_out():
    runs = [record(name, 6, "train.algorithm=smoothrl") for name in "ab"]
    assert relearn(runs, "train.reward=env")["held_out"]["episodes"] == 0


def test_a_file_changes_the_algorithm_as_an_argument_does(warm_up):
    Path("other.yaml").write_text(json.dumps(merge(QUICK, {"train": {"algorithm": "residual"}})))
    smoothrl.relearn(warm_up, config="other.yaml", out="new", progress=False)
    assert read_file(Path("new/config.yaml"))["train"]["actor_hidden"] == [64, 64]


@pytest.mark.parametrize("order", [1, -1])
def test_the_result_has_the_strictest_safety_settings_of_its_runs(order):
    runs = [
        record("old", 8, "safety.max_step=0.5", "safety.watchdog_sec=2", "train.seed=1"),
        record("tight", 1, "safety.max_step=[0.05, 0.7]", "safety.max_accel=0.3"),
    ]
    relearn(runs[::order], "train.reward=env")
    safety = read_file(Path("new/config.yaml"))["safety"]
    assert (
        safety.items() >= {"max_step": [0.05, 0.5], "max_accel": [0.3], "watchdog_sec": 2}.items()
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_measured_bound_does_not_give_way_to_a_wider_stated_one(order):
    runs = [
        record("measured", 4, "train.residual_bound=auto", "train.seed=1"),
        record("wide", 1, "train.residual_bound=0.9"),
    ]
    relearn(runs[::order], "train.reward=env")
    measured = RunFolder(Path("measured")).spec().residual_bound
    assert max(measured) < 0.9
    assert RunFolder(Path("new")).spec().residual_bound == pytest.approx(measured)


def test_a_safety_setting_with_no_strictest_value_must_be_stated():
    runs = {name: {"safety": {"constraint": name}} for name in (None, "a:wall", "b:table")}
    with pytest.raises(smoothrl.InputError, match=r"a:wall .* add safety\.constraint=VALUE"):
        strictest(runs, [])
    assert strictest(runs, ["safety.constraint"]) == {}
    del runs["b:table"]
    assert strictest(runs, []) == {"safety": {"constraint": "a:wall"}}


def test_a_relearning_that_was_killed_is_not_deployed(warm_up, monkeypatch):
    def as_a_kill_leaves_it(*_):
        shutil.copytree("new", "killed")

    monkeypatch.setattr("smoothrl.workflows.relearn._check_reward", as_a_kill_leaves_it)
    relearn(warm_up)
    with pytest.raises(smoothrl.InputError, match="has not finished"):
        smoothrl.deploy("killed", episodes=1)
