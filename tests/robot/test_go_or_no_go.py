"""What `check` refuses on hardware, and that `train` refuses a disagreement in the same words."""

import json
import re
from pathlib import Path

import pytest
from arms.shown import ENDS, SETTINGS, Arm, Cloned, demonstrate, describe_dataset

import smoothrl
from smoothrl.config.settings import merge
from smoothrl.launch.resolve import resolve
from smoothrl.records.check_report import first_problem
from smoothrl.workflows.checking import operator_time
from smoothrl.workflows.checking.origins import check_origins


@pytest.fixture(autouse=True)
def _without_fitting_an_encoder(monkeypatch):
    monkeypatch.setattr("smoothrl.workflows.options.picture_findings", lambda *_: [])


def check(arm, base=None, **sections):
    report = smoothrl.check(arm, base or Cloned(), merge(SETTINGS, sections))
    assert arm.moves == []
    return report


def problems(report):
    return {
        each["topic"]: each["text"] for each in report["findings"] if each["verdict"] == "problem"
    }


def test_a_sound_set_up_is_a_go_with_the_operators_time():
    demonstrate()
    report = check(Arm())
    assert (report["go"], problems(report)) == (True, {})
    assert report["time"] == {"episodes": 140, "minutes": 70}  # of 10 s, and 20 s for each reset
    ok = {each["topic"] for each in report["findings"] if each["verdict"] == "ok"}
    assert {"agreement", "pose", "limits", "speed", "learner", "time"} <= ok


def test_every_problem_is_listed_at_once():
    demonstrate()
    report = check(
        Arm(pose=[0, 60, 0]),
        safety={"low": -30, "high": 30, "max_step": 1},
        train={"device": "cuda:99", "residual_bound": "auto"},
        monitors={"sensors": ["side"]},
        logging={"backends": ["tensorbored"]},
        intervention={"source": "lerobot", "kwargs": {"teleop": "absent:Leader"}},
    )
    found = problems(report)
    assert not report["go"]
    assert "'lift' stands at 60, and its limits are -30 to 30" in found["pose"]
    assert "3 of 3 demonstrations leave the limits: 'pan' goes from -40 to 50" in found["limits"]
    assert "'pan' moves by more than its safety.max_step of 1, and by up to 3" in found["speed"]
    assert "train.device is cuda:99" in found["learner"]
    assert "must state its bound; train.residual_bound=[" in found["bound"]
    assert "side" in found["sensors"]
    assert "tensorbored" in found["monitoring"]
    assert "there is no module 'absent'" in found["teleoperator"]


def test_an_arm_that_goes_home_may_rest_where_its_base_has_never_been():
    demonstrate()
    safety = {"low": [-50, -90, 0]}
    assert "far outside 10 to 70" in first_problem(check(Arm([0, -80, 0]), safety=safety))
    assert check(Arm([0, -80, 0]), safety=safety, environment={"home": "demos"})["go"]


DISAGREEMENTS = {
    "order": ({}, {}, ENDS[:, [1, 2, 0]], r"order lift, grip, pan.*columns=\[2,0,1\]"),
    "radians": ({"scale": 1 / 57.3}, {}, ENDS / 57.3, "as if in radians.*unit 'degrees'"),
    "units": ({}, {}, ENDS / 57.3, "states up to 1.57, and the demonstrations' go up to 90"),
    "exchanged": ({}, {"scenes": (1, 0)}, ENDS, "camera 'wrist' shows what 'top' does"),
    "pictures": ({"width": 64}, {}, ENDS, r"'top' of \(32, 32, 3\).* has 'top' of \(32, 64, 3\)"),
    "names": ({"cameras": ("top", "side")}, {}, ENDS, "the camera 'wrist' .* has .*'side'"),
}


@pytest.mark.parametrize("kind", DISAGREEMENTS)
def test_check_names_a_disagreement(kind):
    shown, robot, ends, message = DISAGREEMENTS[kind]
    demonstrate(**shown)
    assert re.search(message, first_problem(check(Arm(**robot), Cloned(ends))))


def test_train_refuses_it_in_the_same_words_before_anything_moves():
    demonstrate()
    arm = Arm()
    base = Cloned(ENDS[:, [1, 2, 0]])
    with pytest.raises(smoothrl.InputError) as refusal:
        smoothrl.improve(arm, base, SETTINGS, progress=False)
    assert (str(refusal.value), arm.moves) == (first_problem(check(arm, base)), [])


@pytest.mark.parametrize(
    ("shown", "message"), [({"fps": 10}, "recorded at 10 Hz"), ({"joints": 2}, "2 dimensions")]
)
def test_demonstrations_that_do_not_fit_get_the_same_words_from_both(shown, message):
    demonstrate(**shown)
    arm = Arm()
    with pytest.raises(smoothrl.InputError, match=message) as of_check:
        check(arm)
    with pytest.raises(smoothrl.InputError) as of_train:
        smoothrl.improve(arm, Cloned(), SETTINGS, progress=False)
    assert (str(of_train.value), arm.moves) == (str(of_check.value), [])


def test_the_fix_that_it_names_is_a_go():
    demonstrate()
    base = Cloned(ENDS[:, [1, 2, 0]])
    base.infer = lambda obs: {"actions": [obs["state"]] * 100}
    inputs = {"state": {"from": "state", "columns": [1, 2, 0]}}
    assert check(Arm(), base, model={"inputs": inputs, "actions": {"columns": [2, 0, 1]}})["go"]


@pytest.mark.parametrize(
    ("recorded", "trained", "message"),
    [
        ({"robot_type": "so100"}, {"robot_type": "so_follower"}, None),
        ({"robot_type": "my_own_arm"}, {}, None),
        ({"robot_type": "koch_follower"}, {}, "is a so101_follower, and .* on a koch_follower"),
        ({}, {"robot_type": "lekiwi"}, "is a so101_follower, and the checkpoint .* from a lekiwi"),
        ({}, {"fps": 15}, "trained at 15 Hz, on .*, and the robot would run at 30 Hz"),
    ],
)
def test_another_robot_or_rate_is_found_from_the_files_alone(recorded, trained, message):
    describe_dataset("recorded", **recorded)
    describe_dataset("trained", **trained)
    Path("act").mkdir()
    named = {"dataset": {"repo_id": "me/trained", "root": str(Path("trained").absolute())}}
    Path("act/train_config.json").write_text(json.dumps(named))
    robot = {"name": "lerobot", "kwargs": {"robot": {"type": "so101_follower"}}}
    parts = {"environment": robot, "model": {"path": "act"}, "train": {"demos": ["recorded"]}}
    config = resolve([SETTINGS, parts])
    if message is None:
        assert check_origins(config) is None
    else:
        with pytest.raises(smoothrl.InputError, match=message):
            check_origins(config)


@pytest.mark.parametrize(
    ("minutes", "episodes", "verdict"), [(30, 60, "ok"), (5, 10, "problem"), (None, 140, "ok")]
)
def test_the_time_follows_the_plan_in_minutes(minutes, episodes, verdict):
    named = {"environment": {"name": "a:b"}, "model": {"path": "c:d"}}
    config = resolve([SETTINGS, named, {"train": {"minutes": minutes}}])
    time, finding = operator_time.estimate(config, 300)
    assert (time["episodes"], finding["verdict"]) == (episodes, verdict)
