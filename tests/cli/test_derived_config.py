"""What `smoothrl init` derives without a robot. tests/in_lerobot/test_init.py has the rest."""

from pathlib import Path

import numpy as np
import pytest

from smoothrl.cli.init import init
from smoothrl.config.schema import SafetyConfig
from smoothrl.config.settings import read_file
from smoothrl.core.errors import InputError
from smoothrl.workflows.init.choices import Choices
from smoothrl.workflows.init.limits import Motions, choose_home, choose_length, choose_limits
from smoothrl.workflows.init.sources import choose_checkpoint

NAMES = ["lift.pos", "roll.pos", "gripper.pos", "x.vel"]
# The lift rises by 2 a frame, the roll never moves, the gripper opens by 5, and the base drives.
ACTIONS = np.linspace([-20, 7, 0, 0.1], [20, 7, 100, 0.2], 21, dtype="f")


def limits(pose, **stated):
    choices = Choices(stated)
    poses = np.where([True, True, True, False], ACTIONS, np.nan)
    calibration = {"gripper.pos": {"unit": "0 to 100"}}
    is_speed = np.array([False, False, False, True])
    motions = Motions(NAMES, is_speed, [ACTIONS], poses, np.array(pose), calibration)
    choose_limits(choices, motions)
    choose_home(choices, motions, SafetyConfig(**choices.get("safety")))
    return choices


def test_limits_hold_the_demonstrations_with_a_margin_and_stay_within_the_end_stops():
    assert limits([0, 7, 50, np.nan]).get("safety") == {
        "low": [-24, 5.2, 0, 0],
        "high": [24, 8.8, 100, 0.21],
        "max_step": [3, 1.8, 7.5, 0.3],
    }


def test_limits_reach_to_where_the_arm_stands_and_say_so():
    choices = limits([-60, 7, 50, np.nan])
    assert choices.get("safety.low")[0] == -60
    assert "for lift.pos, where the arm stands now" in choices.as_table()


def test_home_is_written_in_numbers_that_keep_any_stated_limits():
    pose = [0, 7, 50, np.nan]
    assert limits(pose).get("environment.home") == [-20, 7, 0, None]
    assert limits(pose, safety={"low": -10}).get("environment.home") == [-10, 7, 0, None]


def test_one_recording_that_idled_does_not_set_the_length():
    choices = Choices({})
    choose_length(choices, [200] * 49 + [1800], 30)
    assert choices.get("environment.max_frames") == 250


@pytest.mark.parametrize(
    "prompt", ["yes", "a: b, #c [d]", "é\nf\t", "1e3", "'it' \"is\"", "x" * 300]
)
def test_the_file_reads_back_as_it_was_chosen_and_a_stated_value_wins(prompt):
    choices = Choices({"train": {"episodes": 5}, "timing": {"control_hz": 20}})
    choices.set("timing.control_hz", 30, "the dataset's rate")
    choices.set("safety.max_step", [1e-5, 2], "a source\nof two lines")
    choices.set("environment.prompt", prompt, "the dataset's task")
    choices.set("environment.kwargs.robot.cameras", {"index_or_path": 0}, "--camera", "a.b")
    Path("config.yaml").write_text(choices.as_yaml(), encoding="utf-8")
    assert read_file(Path("config.yaml")) == choices.settings
    assert "  # as you stated\n  control_hz: 20\n" in choices.as_yaml()


def test_a_checkpoint_is_a_folder_of_lerobot_train_or_a_name_on_the_hub():
    choices = Choices({})
    choose_checkpoint(choices, "someone/act_cube")
    assert choices.get("model") == {"path": "someone/act_cube", "inference_backend": "lerobot"}
    Path("outputs/empty").mkdir(parents=True)
    with pytest.raises(InputError, match="there is no folder outputs/typo"):
        choose_checkpoint(choices, "outputs/typo")
    with pytest.raises(InputError, match="outputs/empty has no LeRobot policy"):
        choose_checkpoint(choices, "outputs/empty")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dataset": "d"}, "needs both --dataset and --checkpoint"),
        ({"port": ["p"]}, "needs both --dataset and --checkpoint"),
        ({"dataset": "d", "checkpoint": "c", "robot": "so101_follower"}, "with --robot-type"),
        ({"dataset": "./d", "checkpoint": "a/c"}, "there is no such file or folder"),
    ],
)
def test_bad_flags_write_nothing(flags, message):
    with pytest.raises(InputError, match=message):
        init(Path("project"), **flags)
    assert not Path("project").exists()


def test_a_folder_that_cannot_be_written_is_named_before_the_robot_is_looked_for():
    Path("file").touch()
    with pytest.raises(InputError, match=r"cannot write file/project/config.yaml, since .*file is"):
        init(Path("file/project"), dataset="d", checkpoint="c")
