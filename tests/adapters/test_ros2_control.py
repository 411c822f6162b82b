"""A ROS 2 robot against stand-ins for ros2_control's controllers, over each middleware."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import cli, wait_until
from ros_peer.robot import ARRAY, act, fault_of
from smoothrl.core.errors import InputError

FORWARD = "forward_command_controller/ForwardCommandController"
TRAJECTORY = "joint_trajectory_controller/JointTrajectoryController"
DIFF_DRIVE = "diff_drive_controller/DiffDriveController"
GRIPPER = "position_controllers/GripperActionController"
EFFORT_GRIPPER = "effort_controllers/GripperActionController"
PARALLEL_GRIPPER = "parallel_gripper_action_controller/GripperActionController"
ARM = ["shoulder", "elbow"]
POSITIONS = {"joints": ARM, "interface_name": "position"}
VELOCITIES = {"joints": ARM, "interface_name": "velocity"}
COMMANDS = {
    FORWARD: {"topic": "~/ros/own/commands", "joints": ARM},
    TRAJECTORY: {"topic": "~/ros/own/joint_trajectory", "joints": ARM},
    DIFF_DRIVE: {"topic": "~/ros/own/cmd_vel", "axes": ["linear.x"]},
    "moveit_servo": {"topic": "~/ros/own/cmd_vel", "axes": ["linear.x"]},
}
GRIP = {"action": "~/ros/own/gripper_cmd", "joints": ["finger"]}
STATE = {"topic": "~/ros/joints", "joints": [*ARM, "finger"]}
LINUX_BUFFER = '<Internal><SocketReceiveBufferSize max="212992B"/></Internal>'  # its rmem_max

pytestmark = pytest.mark.parametrize(
    "peer", ["cyclone", pytest.param("fastdds", marks=pytest.mark.ros)], indirect=True
)


def loaded(robot, plugin, parameters, *manager, command=None):
    """The settings for a robot whose one controller is named `own`."""
    robot.manage("~/ros/", *manager)
    robot.load("own", plugin, parameters)
    commands = COMMANDS.get(plugin, GRIP) | (command or {})
    return {"kind": None, "observations": {"state": STATE}, "commands": commands}


def drive(robot, driver, action, expected):
    """Until the hardware is given what is expected."""

    def has_arrived():
        act(driver, *action)
        return robot.written("own")[-1:] == [expected]

    wait_until(has_arrived, 20)


def findings(driver):
    return [(finding["verdict"], finding["text"]) for finding in driver.findings()]


def check(environment, **variables):
    Path("still.py").write_text(
        "class Base:\n def infer(self, _): return {'actions': [[0, 0]] * 32}"
    )
    model = {"path": "still:Base", "encoder": "none"}
    config = {"environment": environment, "model": model, "timing": {"clock": "wall"}}
    Path("ros.yaml").write_text(json.dumps(config))
    return cli("check", "--config", "ros.yaml", env=os.environ | variables)


@pytest.mark.parametrize(
    ("plugin", "parameters", "command", "effort"),
    [
        (GRIPPER, {}, {}, 0),
        (EFFORT_GRIPPER, {"max_effort": 30.0}, {}, 30),
        (EFFORT_GRIPPER, {"max_effort": 30.0}, {"max_effort": 5}, 5),
        (PARALLEL_GRIPPER, {"max_effort": 30.0}, {"max_effort": 5}, 5),
    ],
)
def test_a_gripper_gets_one_goal_for_each_target(robot, plugin, parameters, command, effort):
    driver = robot.ready(**loaded(robot, plugin, parameters, command=command))
    for target in (0.5, 0.25):
        drive(robot, driver, [target], [target, effort])
        act(driver, target)
    wait_until(lambda: robot.env.get_observation()["state"][2] == 0.25)
    driver.safe_stop()
    driver.reset(1)
    act(driver, 0.25)  # since the reset may have opened it
    wait_until(lambda: len(robot.written("own")) >= 3)
    assert robot.written("own") == [[0.5, effort], [0.25, effort], [0.25, effort]]


def test_a_gripper_is_not_flooded_and_a_stop_leaves_it_its_last_target(robot):
    driver = robot.ready(**loaded(robot, GRIPPER, {}))
    began = time.monotonic()
    for target in range(1, 101):
        act(driver, target)
    driver.safe_stop()
    elapsed_sec = time.monotonic() - began
    wait_until(lambda: [100, 0] in robot.written("own"))
    assert len(robot.written("own")) <= 2 + 10 * elapsed_sec


def test_a_goal_that_is_rejected_is_a_fault(robot):
    driver = robot.ready(**loaded(robot, PARALLEL_GRIPPER, {}))
    robot.switch("own", "rejecting")
    assert "gripper_cmd rejected a goal" in fault_of(lambda: act(driver, 1))


@pytest.mark.parametrize(
    ("plugin", "skew_sec"),
    [
        (DIFF_DRIVE, 3),
        pytest.param(DIFF_DRIVE, -60, marks=pytest.mark.ros),
        pytest.param("moveit_servo", 3, marks=pytest.mark.ros),
        ("moveit_servo", -60),
    ],
)
def test_a_twist_is_obeyed_and_times_out_whatever_the_robots_clock(robot, plugin, skew_sec):
    driver = robot.ready(action_mode="velocity", **loaded(robot, plugin, {}, "jazzy", skew_sec))
    drive(robot, driver, [1], 1)
    wait_until(lambda: robot.written("own")[-1] == 0, 10)


def test_velocities_are_zeroed_if_the_robot_ends_without_a_stop(robot):
    driver = robot.ready(action_mode="velocity", **loaded(robot, FORWARD, VELOCITIES))
    assert "a lost network needs a watchdog" in findings(driver)[-1][1]
    drive(robot, driver, [1, 2], [1, 2])
    robot.env.close()
    wait_until(lambda: robot.written("own")[-1] == [0, 0], 10)


def test_a_stop_is_repeated_to_a_subscriber_with_best_effort(robot):
    robot.subscribe("~/command", ARRAY, "sensor")
    driver = robot.ready(None)
    wait_until(lambda: act(driver, 1, 2) and robot.received("~/command"))
    act(driver, 3, 4)
    driver.safe_stop()
    wait_until(
        lambda: [sent["data"] for sent in robot.received("~/command")].count([3, 4]) == 4, 10
    )


@pytest.mark.ros
def test_no_velocity_is_sent_without_the_process_that_would_stop_it(robot):
    driver = robot.ready(action_mode="velocity", **loaded(robot, FORWARD, VELOCITIES))
    deadman = robot.env._deadman._process
    deadman.send_signal(signal.SIGTERM)
    drive(robot, driver, [1, 2], [1, 2])
    assert deadman.poll() is None
    deadman.kill()
    deadman.wait()
    assert "stops a killed run has ended" in fault_of(lambda: act(driver, 3, 4))
    driver.safe_stop()
    wait_until(lambda: robot.written("own")[-1] == [0, 0], 10)
    assert [3, 4] not in robot.written("own")
    driver.resume_at(np.zeros(2, np.float32))  # as before it is taken home
    drive(robot, driver, [5, 6], [5, 6])


@pytest.mark.parametrize(
    ("parameters", "has_teeth"),
    [
        ({}, False),
        ({"interpolate_from_desired_state": True}, False),
        ({"speed_scaling.state_interface": "speed_scaling/speed_scaling_factor"}, True),
    ],
)
def test_a_trajectory_to_an_arm_that_sags_has_no_sawtooth(robot, parameters, has_teeth):
    sag = 0.25
    driver = robot.ready(**loaded(robot, TRAJECTORY, {"joints": ARM} | parameters, "jazzy", 0, sag))
    for frame in range(1, 11):
        act(driver, frame / 64, 0)
        time.sleep(0.05)
    driver.safe_stop()
    wait_until(lambda: robot.written("own")[-1:] == [[10 / 64, 0]])
    steps = np.diff(np.array(robot.written("own"))[:, 0])
    assert (steps.min() < -sag / 4) == has_teeth
    problems = [text for verdict, text in findings(driver) if verdict == "problem"]
    assert any("makes a sawtooth; set its open_loop_control" in p for p in problems) == has_teeth


def test_a_trajectory_never_starts_from_a_target_that_was_dropped(robot):
    driver = robot.ready(**loaded(robot, TRAJECTORY, {"joints": ARM}))
    drive(robot, driver, [0, 0], [0, 0])
    robot.switch("own", "inactive")
    act(driver, 1, 1)
    time.sleep(0.5)
    robot.switch("own", "active")
    driver.drop_targets(driver.joint_positions())
    driver.safe_stop()
    driver.reset(1)
    drive(robot, driver, [-0.125, 0], [-0.125, 0])
    assert np.max(robot.written("own")) == 0


@pytest.mark.parametrize("release", ["humble", "jazzy"])
def test_no_episode_starts_with_a_controller_that_is_inactive(robot, release):
    driver = robot.ready(**loaded(robot, FORWARD, POSITIONS, release))
    assert findings(driver) == [("ok", robot.own(f"~/ros/own is an active {FORWARD}"))]
    robot.switch("own", "inactive")
    assert "own is inactive, and would drop every command" in fault_of(lambda: driver.reset(1))
    assert "own is inactive" in fault_of(lambda: driver.resume_at(driver.start))
    assert findings(driver)[0][0] == "problem"


@pytest.mark.parametrize(
    ("plugin", "parameters", "command", "mode", "message"),
    [
        (FORWARD, POSITIONS, {"joints": ARM[::-1]}, "position", r"\[shoulder, elbow\]; list them"),
        (FORWARD, POSITIONS, {"joints": ARM[:1]}, "position", "takes the joints"),
        (FORWARD, VELOCITIES, {}, "position", "own takes velocities; say so in environment.act"),
        (FORWARD, POSITIONS, {}, "velocity", "own takes positions"),
        (TRAJECTORY, {"joints": ARM}, {"joints": ARM[:1]}, "position", "that lacks elbow; "),
        (TRAJECTORY, {"joints": ARM[:1]}, {}, "position", "has no joint 'elbow', only shoulder"),
        (GRIPPER, {}, {"joints": "elbow"}, "position", "moves 'finger'; name that joint"),
        (GRIPPER, {}, {}, "velocity", "must be position or binary"),
        (EFFORT_GRIPPER, {}, {}, "position", "needs a max_effort"),
    ],
)
def test_what_a_controller_would_misread_is_refused(
    robot, plugin, parameters, command, mode, message
):
    with pytest.raises(InputError, match=message):
        robot.driver(action_mode=mode, **loaded(robot, plugin, parameters, command=command))
    assert robot.written("own") == []


def test_a_wrong_action_is_refused_with_those_that_there_are(robot):
    stated = loaded(robot, GRIPPER, {}, command={"action": "~/ros/own/grip"})
    with pytest.raises(InputError, match=r"no action server .* are \S+/own/gripper_cmd$"):
        robot.driver(**stated, connect_timeout_sec=2)


def test_a_field_that_the_hardware_lacks_is_refused(robot):
    seen = {"observations": {"state": STATE | {"fields": ["position", "effort"]}}}
    with pytest.raises(InputError, match=r"has NaN for elbow\.effort, finger\.effort, shoulder"):
        robot.driver(**loaded(robot, FORWARD, POSITIONS) | seen)


@pytest.mark.ros
def test_check_reports_the_controllers_state(robot):
    environment = robot.environment(**loaded(robot, TRAJECTORY, {"joints": ARM}))
    done = check(environment)
    assert done.returncode == 0 and f"own is an active {TRAJECTORY}" in " ".join(
        done.stdout.split()
    )
    robot.switch("own", "inactive")
    done = check(environment)
    assert done.returncode == 2 and "--activate own" in " ".join(done.stdout.split())
    assert robot.written("own") == []


@pytest.mark.ros
def test_pictures_that_overflow_the_socket_buffer_are_refused_with_the_fix(robot):
    seen = {"state": STATE}
    for name in ("top", "left", "right"):
        robot.film(f"~/{name}", 480, 640, "sensor")
        seen[name] = f"~/{name}"
    stated = loaded(robot, FORWARD, POSITIONS) | {"observations": seen}
    done = check(robot.environment(**stated, connect_timeout_sec=5), CYCLONEDDS_URI=LINUX_BUFFER)
    assert done.returncode == 2 and "sysctl -w net.core.rmem_max=" in done.stderr
