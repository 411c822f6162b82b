"""`smoothrl init` from a dataset that LeRobot wrote, behind LeRobot's own SO-101 class."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from in_lerobot import desk

from helpers import ROOT, cli
from smoothrl.config.settings import read_file
from smoothrl.core.errors import InputError
from smoothrl.workflows.init import cameras, devices, sources
from smoothrl.workflows.init.choices import Choices

pytestmark = pytest.mark.lerobot

ROBOT = "environment.kwargs.robot"
PLUG_IN = "import pytest\nfrom in_lerobot import desk\ndesk.plug_in(pytest.MonkeyPatch())\n"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In the unit that is not LeRobot's default."""
    root = tmp_path_factory.mktemp("desk") / "dataset"
    return root, desk.record(root, use_degrees=False)


@pytest.fixture
def recorded(dataset):
    return sources.read_dataset(str(dataset[0]))


@pytest.fixture
def robot(monkeypatch):
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", Path("calibration"))
    desk.plug_in(monkeypatch)
    desk.calibrate("calibration/robots/so_follower/blue.json", range_max=900)
    desk.calibrate("calibration/robots/so_follower/red.json")
    return devices.Device.robot(Choices({}))


def with_plug_in():
    """The environment of a process in which LeRobot finds the stand-ins as a plug-in."""
    record = Path("plug/lerobot_robot_desk-0.dist-info")
    record.mkdir(parents=True)
    (record / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: lerobot_robot_desk\nVersion: 0\n"
    )
    Path("plug/lerobot_robot_desk.py").write_text(PLUG_IN)
    path = os.pathsep.join(map(str, [Path("plug").absolute(), ROOT / "src", ROOT / "tests"]))
    return os.environ | {
        "PYTHONPATH": path,
        "HF_LEROBOT_CALIBRATION": os.path.abspath("calibration"),
    }


def test_what_it_writes_trains_with_no_edit(dataset, checkpoints, robot):
    root, states = dataset
    camera = "observation.images.top"
    of_joints = {
        "mean": states.mean(0),
        "std": states.std(0),
        "min": states.min(0),
        "max": states.max(0),
    }
    of_joints = {name: torch.tensor(values) for name, values in of_joints.items()}
    pixels = {"mean": torch.full((3, 1, 1), 0.5), "std": torch.full((3, 1, 1), 0.2)}
    statistics = {"observation.state": of_joints, "action": of_joints, camera: pixels}
    saved = checkpoints.saved("act", 6, statistics, camera)
    shutil.copytree(saved, "trained/checkpoints/020000/pretrained_model")
    Path("trained/checkpoints/last").symlink_to("020000")
    variables = with_plug_in()

    given = ["--dataset", root, "--checkpoint", "trained", "--port", "arm"]
    result = cli("init", "my project", *given, env=variables)
    assert result.returncode == 0, result.stderr
    config = read_file(Path("my project/config.yaml"))
    arm = config["environment"]["kwargs"]["robot"]
    assert (arm["type"], arm["id"], arm["use_degrees"]) == ("so101_follower", "red", False)
    assert {name: each["index_or_path"] for name, each in arm["cameras"].items()} == desk.DEVICES
    assert config["environment"]["prompt"] == desk.PROMPT
    home = np.array(config["environment"]["home"])
    assert ((config["safety"]["low"] < home) & (home < config["safety"]["high"])).all()
    assert config["environment"]["max_frames"] == 30
    assert config["model"]["path"].endswith("020000/pretrained_model")
    assert config["timing"]["control_hz"] == 10
    assert (config["safety"]["low"] < states.min(0)).all()
    assert (config["safety"]["high"] > states.max(0)).all()
    assert "the steps between the dataset's readings" in result.stdout

    brief = "train.warmup_episodes=1 train.episodes=0 eval.episodes=0 control.operator=false"
    arguments = ["--config", "my project/config.yaml", "--json", "control.port=0", *brief.split()]
    result = cli("train", *arguments, env=variables)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["episodes"] == 1


def test_the_calibration_is_told_from_the_motors(robot, recorded):
    devices.choose_robot(robot, recorded, ["arm"], None, None)
    assert robot.choices.get(f"{ROBOT}.id") == "red"

    desk.calibrate("calibration/robots/so_follower/copy.json")
    with pytest.raises(
        InputError, match="any of the calibrated copy, red; name it with --robot-id"
    ):
        devices.choose_robot(devices.Device.robot(Choices({})), recorded, ["arm"], None, None)
    for name in ("red", "copy"):
        Path(f"calibration/robots/so_follower/{name}.json").unlink()
    with pytest.raises(InputError, match=r"none of the stored calibrations \(blue\); check --port"):
        devices.choose_robot(devices.Device.robot(Choices({})), recorded, ["arm"], None, None)


def test_a_dataset_in_degrees_keeps_them(robot):
    desk.record(Path("degrees"))
    devices.choose_robot(robot, sources.read_dataset("degrees"), ["arm"], None, None)
    assert robot.choices.get(f"{ROBOT}.use_degrees") is True


def test_a_leader_gets_its_own_calibration_and_the_robots_unit(robot, recorded, monkeypatch):
    module = "lerobot.teleoperators.teleoperator"
    monkeypatch.setattr(f"{module}.HF_LEROBOT_CALIBRATION", Path("calibration"))
    desk.calibrate("calibration/teleoperators/so_leader/hand.json")
    devices.choose_robot(robot, recorded, ["arm"], None, None)
    devices.choose_leader(devices.Device.leader(robot.choices), robot, ["other"], None)
    leader = {"type": "so101_leader", "port": "other", "id": "hand", "use_degrees": False}
    assert robot.choices.get("intervention") == {"source": "lerobot", "kwargs": {"teleop": leader}}


def test_two_arms_take_two_ports(robot, recorded):
    for side in ("left", "right"):
        desk.calibrate(f"calibration/robots/so_follower/pair_{side}.json")
    with pytest.raises(InputError, match="has two arms; give --port for the left one, and again"):
        devices.choose_robot(robot, recorded, ["a"], "bi_so_follower", None)
    devices.choose_robot(robot, recorded, ["a", "b"], "bi_so_follower", None)
    chosen = robot.choices.get(ROBOT)
    ports = [chosen[f"{side}_arm_config"]["port"] for side in ("left", "right")]
    assert (chosen["id"], ports) == ("pair", ["a", "b"])


@pytest.mark.parametrize(
    ("ports", "kind", "message"),
    [
        ([], None, "the so101_follower has one port; give --port once"),
        (["arm"], "so101", "LeRobot has no robot 'so101'; give --robot-type, with one of"),
    ],
)
def test_a_missing_port_or_an_unknown_type_is_named(robot, recorded, ports, kind, message):
    with pytest.raises(InputError, match=message):
        devices.choose_robot(robot, recorded, ports, kind, None)


@pytest.mark.parametrize(
    ("present", "flags", "expected"),
    [
        ((0, 1, 2), [], {"top": 2, "wrist": 0}),
        ((2, 5), [], {"top": 2, "wrist": 5}),  # the wrist looks elsewhere, and is the only one left
        ((2, 5, 6), ["wrist=6"], {"top": 2, "wrist": 6}),
        ((2, 5, 6), [], "cannot tell which device is the dataset's camera 'wrist'.*wrist=DEVICE"),
        ((), [], "no camera can give its 64 x 64 pixels"),
        ((), ["side=1"], "must be NAME=DEVICE, with a camera of the dataset: top, wrist"),
        ((), ["top=1", "wrist=1"], "repeats a name or a device"),
    ],
)
def test_each_camera_is_found_by_its_view(robot, recorded, monkeypatch, present, flags, expected):
    desk.plug_in(monkeypatch, present)
    devices.choose_robot(robot, recorded, ["arm"], None, "red")

    def choose():
        cameras.choose_cameras(robot, recorded, cameras.read_flags(flags, recorded))
        chosen = robot.choices.get(f"{ROBOT}.cameras")
        return {name: each["index_or_path"] for name, each in chosen.items()}

    if isinstance(expected, dict):
        assert choose() == expected
    else:
        with pytest.raises(InputError, match=expected):
            choose()


def test_the_dataset_is_read_as_it_was_recorded(dataset, recorded):
    np.testing.assert_array_equal(recorded.states, dataset[1])
    assert recorded.cameras == {"top": (64, 64), "wrist": (64, 64)}
    assert (recorded.rate, recorded.robot_type) == (10, "so_follower")
