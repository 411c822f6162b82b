"""A ROS robot against a node in another process, on loopback.

Set RCLPY_PYTHON to a Python that has rclpy, and every test also runs against a node of that.
"""

import contextlib
import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, Bench, children_of, cli, start, wait_until
from ros_peer.robot import (
    ARM,
    ARRAY,
    BY_NAME,
    DEBIAN,
    GRIPPER,
    JOINTS,
    TRAJECTORY,
    TRIGGER,
    TWIST,
    act,
    fault_of,
)
from smoothrl.config.schema import Config, SafetyConfig
from smoothrl.core.errors import Fault, InputError
from smoothrl.robot.driver.limits import make_safety_filter
from smoothrl.robot.following import Following

EXAMPLE = ROOT / "examples" / "ros"

AXES = ["linear.x", "angular.z"]


def test_joints_are_matched_by_name_and_a_trajectory_takes_one_period(robot):
    driver = robot.ready()
    assert driver.peek()["state"].tolist() == [0.5, 0.75, 0.25]
    assert driver.start.tolist() == [0.25, 0.5]
    assert driver.declared == {"action_names": ["wrist", "elbow"], "state_names": BY_NAME}
    act(driver, 1, 2)
    (sent,) = robot.heard("~/command", 1)
    (point,) = sent["points"]
    assert (sent["joint_names"], point["positions"]) == (["wrist", "elbow"], [1, 2])
    assert point["time_from_start"] == {"sec": 0, "nanosec": 50_000_000}
    assert sent["header"]["stamp"] == {"sec": 0, "nanosec": 0}
    driver.safe_stop()
    assert robot.heard("~/command", 2)[1]["points"] == [point]


def test_cameras_and_other_topics_are_read(robot):
    png, picture = io.BytesIO(), np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    Image.fromarray(picture).save(png, "PNG")
    image = {
        "height": 1,
        "width": 2,
        "encoding": "bgr8",
        "step": 8,
        "data": [1, 2, 3, 4, 5, 6, 0, 0],
    }
    depth = {"encoding": "16UC1", "step": 4, "is_bigendian": 1, "data": [3, 232, 0, 0]}
    robot.streams("~/top", "sensor_msgs/Image", image)
    robot.streams("~/depth", "sensor_msgs/Image", image | depth)
    robot.streams(
        "~/side", "sensor_msgs/CompressedImage", {"format": "png", "data": [*png.getvalue()]}
    )
    wrench = {"force": {"x": 1.0, "z": 3.0}, "torque": {"y": 5.0}}
    robot.streams("~/force", "geometry_msgs/WrenchStamped", {"wrench": wrench})
    robot.advertise("~/goal", ARRAY, "latched")
    robot.publish("~/goal", {"data": [8.0, 9.0]})
    observations = {name: f"~/{name}" for name in ("top", "depth", "side", "force")} | {
        "mixed": [
            {"topic": "~/force", "fields": ["wrench.torque.y", "wrench.force"]},
            {"topic": "~/joints", "joints": ["elbow", "wrist"], "fields": ["position", "velocity"]},
            {"topic": "~/goal", "latched": True},
        ]
    }
    seen = robot.ready(observations=observations).peek()
    assert robot.env.observation_space.contains(seen)
    assert {key: value.tolist() for key, value in seen.items()} == {
        "top": [[[3, 2, 1], [6, 5, 4]]],
        "depth": [[1, 0]],
        "side": picture.tolist(),
        "force": [1, 0, 3, 0, 5, 0],
        "mixed": [5, 1, 0, 3, 0.5, 0.25, -2, -1, 8, 9],
    }


def test_each_topic_gets_its_dimensions_and_a_stop_holds_positions_and_zeroes_velocities(robot):
    kinds = {
        "base": "geometry_msgs/TwistStamped",
        "arm": ARRAY,
        "hand": "std_msgs/Float64",
        "spin": JOINTS,
    }
    for name, kind in kinds.items():
        robot.subscribe(f"~/{name}", kind)
    robot.streams("/clock", "rosgraph_msgs/Clock", {"clock": {"sec": 12, "nanosec": 34}})
    commands = [
        {"topic": "~/base", "axes": AXES, "frame_id": "base_link"},
        {"topic": "~/arm", "joints": ["elbow"]},
        {"topic": "~/hand", "joints": "finger"},
        {"topic": "~/spin", "joints": ["wrist"]},
    ]
    modes = ["velocity", "velocity", "position", "position", "velocity"]
    driver = robot.ready(None, modes, commands=commands, rename={"elbow": "elbow.pos"})
    assert driver.start.tolist() == [0, 0, 0.5, 0.75, 0]
    assert driver.declared["action_names"] == [*AXES, "elbow.pos", "finger", "wrist"]
    for count in itertools.count(1):  # until the simulation's clock has been heard
        act(driver, 1, 2, 3, 4, 5)
        sent = {name: robot.heard(f"~/{name}", count)[-1] for name in kinds}
        if sent["base"]["header"]["stamp"] == {"sec": 12, "nanosec": 34} or count == 100:
            break
    assert count < 100 and sent["base"]["header"]["frame_id"] == "base_link"
    still = dict.fromkeys("xyz", 0)
    assert sent["base"]["twist"] == {"linear": still | {"x": 1}, "angular": still | {"z": 2}}
    assert (sent["arm"]["data"], sent["hand"]["data"]) == ([3], 4)
    assert [sent["spin"][key] for key in ("name", "position", "velocity")] == [["wrist"], [], [5]]
    driver.safe_stop()
    robot.env.close()
    last = {name: robot.heard(f"~/{name}", count + 1)[-1] for name in kinds}
    assert last["base"]["twist"] == {"linear": still, "angular": still}
    assert (last["arm"]["data"], last["hand"]["data"], last["spin"]["velocity"]) == ([3], 4, [0])


def test_two_arms_with_the_same_joints_are_told_apart(robot):
    robot.streams("~/left", JOINTS, ARM | {"position": [-1.0, -2.0]})
    both = {"state": [{"topic": f"~/{name}", "joints": ["elbow"]} for name in ("left", "joints")]}
    with pytest.raises(
        InputError, match=r"each of .*joints, .*left has a 'wrist'; name one as state_"
    ):
        robot.driver(observations=both)
    driver = robot.ready(
        None, observations=both, command={"joints": ["wrist"], "state_topic": "~/left"}
    )
    assert (driver.peek()["state"].tolist(), driver.start.tolist()) == ([-2, 0.5], [-1])
    assert driver.declared["state_names"] == robot.own(["~/left/elbow", "~/joints/elbow"])


def test_a_joint_that_goes_quiet_is_stale_though_its_topic_is_not(robot):
    driver = robot.ready(stale_sec=1)
    robot.stream("~/joints", ARM)
    assert "joints is stale, with no finger for" in fault_of(driver.refresh)
    with pytest.raises(Fault):
        act(driver, 1, 2)
    assert robot.received("~/command") == []


def test_a_stamp_is_on_the_clock_of_the_joints(robot):
    stamped = {"header": {"stamp": {"sec": 1000, "nanosec": 0}}}
    robot.streams("~/stamped", JOINTS, ARM | stamped)
    seen = {"state": {"topic": "~/stamped", "joints": ["elbow"]}}
    driver = robot.ready(JOINTS, observations=seen)
    act(driver, 1, 2)
    assert 1000 <= robot.heard("~/command", 1)[0]["header"]["stamp"]["sec"] < 1020


def test_a_controller_that_has_gone_is_a_fault(robot):
    driver = robot.ready()
    robot.remove("~/command")
    assert "nothing subscribes to" in fault_of(lambda: act(driver, 1, 2))


def test_the_loop_reads_each_frame_anew_and_not_as_of_its_last_command(robot):
    robot.driver()
    bench = Bench(robot.env)
    driver, seen = bench.loop._driver, []
    driver.config = driver.config.model_copy(update={"name": "ros"})
    driver._most_steps, robot.env.period_sec, step = 3, 0.05, robot.env.step

    def step_and_then_move(action):
        result, position = step(action), float(len(seen) + 1)
        seen.append(driver.peek()["state"][1])
        robot.stream("~/joints", ARM, GRIPPER | {"position": [position]})
        wait_until(lambda: robot.env.get_observation()["state"][1] == position)
        return result

    robot.env.step = step_and_then_move
    bench.base.infer = lambda _: {"actions": np.zeros((16, 2), np.float32)}
    bench.head = type(bench.head)(replace(bench.spec, state_size=3))
    bench.play(for_learning=False)
    assert seen == [0.75, 1, 2]


@pytest.mark.parametrize(
    ("kind", "response"), [(TRIGGER, {"success": True}), ("std_srvs/Empty", {})]
)
def test_after_a_reset_service_the_old_target_is_never_sent(robot, kind, response):
    robot.serve("~/reset", kind, response)
    driver = robot.ready(reset={"service": "~/reset", "settle_sec": 0})
    act(driver, 1, 2)
    robot.heard("~/command", 1)
    driver.reset(8)  # which first stops it
    robot.heard("~/command", 2)
    driver.safe_stop()
    robot.env.close()
    assert (len(robot.received("~/reset")), len(robot.received("~/command"))) == (2, 2)


def test_a_controller_that_drops_commands_is_noticed_and_the_stop_holds_the_arm(robot):
    driver = robot.ready(ARRAY)
    safety_filter = make_safety_filter(SafetyConfig(max_step=0.03), driver)
    config = Config(environment={"name": "none"}, timing={"control_hz": 20})
    following = Following(config, driver, safety_filter, print)
    following.reset()
    for frame in range(1, 30):
        act(driver, 0.25, 0.5 + 0.03 * frame)
        if fault := following.frame():
            break
    assert fault.startswith("the joint 'elbow' stays at 0.5 ")
    driver.safe_stop()
    wait_until(lambda: robot.heard("~/command", 1)[-1]["data"] == [0.25, 0.5], 20)


@pytest.mark.parametrize("is_stopped", [True, False])
def test_an_arm_that_the_operator_has_homed_is_not_sent_back(robot, is_stopped):
    driver = robot.ready(ARRAY)
    act(driver, 1.2, 1.2)
    robot.heard("~/command", 1)  # or the next would replace it, while the peer is still connecting
    if is_stopped:
        driver.safe_stop()
    robot.stream("~/joints", ARM | {"position": [0.0, 0.0]}, GRIPPER)
    wait_until(lambda: robot.env.get_observation()["state"][0] == 0)
    driver.reset(8)
    driver.safe_stop()
    driver.reset(9)
    assert driver.start.tolist() == [0, 0]
    act(driver, 0.03, 0)
    sent = [message["data"][0] for message in robot.heard("~/command", 3)]
    assert sent == pytest.approx([1.2, 1.2 if is_stopped else 0, 0.03])


def test_a_reset_that_fails_or_has_gone_is_a_fault(robot):
    robot.serve("~/reset", TRIGGER, {"success": False, "message": "the drawer is stuck"})
    driver = robot.driver(reset={"service": "~/reset"})
    assert fault_of(lambda: driver.reset(0)).endswith("could not reset: the drawer is stuck")
    robot.remove("~/reset")
    assert robot.own("the service ~/reset") in fault_of(lambda: driver.reset(0))


@pytest.mark.parametrize(
    ("kind", "sent"),
    [("Empty", {}), ("Bool", {"data": True}), ("Int64", {"data": 7}), ("String", {"data": "lift"})],
)
def test_a_reset_topic_gets_what_its_type_can_say(robot, kind, sent):
    robot.subscribe("~/reset", f"std_msgs/{kind}")
    robot.driver(reset={"topic": "~/reset", "settle_sec": 0})
    robot.env.reset(seed=7, options={"task": "lift"})
    assert robot.heard("~/reset", 1) == [sent]


def test_a_success_topic_counts_from_the_reset_and_a_brief_success_is_not_lost(robot):
    robot.advertise("~/success", "std_msgs/Bool", "latched")
    robot.publish("~/success", {"data": True})
    driver = robot.driver(success={"topic": "~/success"})
    reports = robot.env._judge._reports
    wait_until(lambda: reports)
    driver.reset(0)
    assert act(driver, 0, 0).success is False
    robot.publish("~/success", {"data": True}, {"data": False})
    wait_until(lambda: len(reports) == 2)
    assert [act(driver, 0, 0).success for _ in range(2)] == [True, False]
    robot.remove("~/success")
    assert "nothing publishes" in fault_of(lambda: act(driver, 0, 0))


def test_a_success_service_is_asked_beside_the_loop_and_its_silence_is_a_fault(robot):
    robot.serve("~/success", TRIGGER, None)
    driver = robot.ready(success={"service": "~/success", "timeout_sec": 2})
    assert act(driver, 0, 0).success is False
    robot.answer("~/success", {"success": True})
    wait_until(lambda: act(driver, 0, 0).success)
    driver.reset(1)
    robot.answer("~/success", None)
    assert act(driver, 0, 0).success is False
    assert "did not answer in 2 s" in fault_of(lambda: act(driver, 0, 0))
    robot.answer("~/success", {"success": False})


def test_shadow_mode_publishes_nothing_and_calls_nothing_even_in_simulation(robot):
    for name in ("~/reset", "~/success"):
        robot.serve(name, TRIGGER, {"success": True})
    driver = robot.ready(
        moves=False, reset={"service": "~/reset"}, success={"service": "~/success"}
    )
    robot.stream("~/joints", ARM, GRIPPER | {"position": [2.0]})
    wait_until(lambda: act(driver, 1, 2) and driver.peek()["state"][1] == 2)
    driver.safe_stop()
    robot.env.close()
    assert [robot.received(f"~/{name}") for name in ("command", "reset", "success")] == [[]] * 3


def state(**source):
    return {"observations": {"state": {"topic": "~/joints", **source}}}


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (state(topic="~/joint"), r"state: \S+joint has no publisher .* are .*/joints"),
        (state(joints=["elbw"]), r"no joint 'elbw'; \S+ has elbow, finger, wrist$"),
        (state(), r"state needs joints, .* has elbow, finger, wrist$"),
        (state(joints=BY_NAME, fields=["velocity"]), "no velocity for 'finger', only position$"),
        (state(topic="~/number", fields=["x"]), "has no field 'x', only data$"),
        (state(topic="~/quiet"), "has a publisher, but no message came"),
        (state(topic="~/raw"), "cannot be read: its encoding is 'bayer_rggb8'; .* rgb8"),
        ({"command": {"joints": ["hip"]}}, "commands: there is no joint 'hip'; .* has elbow, "),
        ({"commands": {"topic": "~/arm", "joints": ["wrist"]}}, "no subscriber .* are .*/command"),
        ({"kind": "std_msgs/Bool"}, "is a std_msgs/Bool, and must be one of .*JointTrajectory"),
        ({"kind": TWIST, "command": {"axes": AXES}}, "action_mode must be velocity"),
        ({"kind": TWIST, "command": {"axes": ["x"]}}, "needs axes among angular.x, "),
        ({"action_mode": "delta"}, "a joint takes a position or a velocity"),
        ({"reset": {"service": "~/home"}}, "reset: .* has no server .* services are .*/reset"),
        ({"success": {"topic": "~/joints"}}, "is a sensor_msgs/JointState, and must be one of"),
        ({"rename": {"hip": "leg"}}, "rename has 'hip', and the names are elbow, finger, wrist"),
    ],
)
def test_what_does_not_match_is_refused_with_what_there_is(robot, kwargs, message):
    robot.streams("~/number", "std_msgs/Float64", {"data": 1.0})
    robot.streams("~/raw", "sensor_msgs/Image", {"encoding": "bayer_rggb8"})
    robot.advertise("~/quiet", ARRAY)
    robot.serve("~/reset", TRIGGER, {})
    robot.subscribe("~/command", kwargs.get("kind", TRAJECTORY))
    for timeout_sec in (0.3, 10):  # the longer, for a machine so busy that nothing was found
        with pytest.raises(InputError) as raised:
            robot.driver(**kwargs | {"kind": None}, connect_timeout_sec=timeout_sec)
        if re.search(message, str(raised.value)):
            break
    assert raised.match(message) and robot.received("~/command") == []


@pytest.mark.ros
def test_a_stale_camera_halts_a_run_with_a_zero_twist_and_the_run_can_resume(robot):
    image = {"height": 16, "width": 16, "encoding": "mono8", "step": 16, "data": [9] * 256}
    robot.streams("~/camera", "sensor_msgs/Image", image)
    seen = {"state": {"topic": "~/joints", "joints": BY_NAME}, "camera": "~/camera"}
    own = robot.environment(TWIST, "velocity", {"axes": AXES}, observations=seen, stale_sec=2)
    Path("drive.py").write_text(
        "class Base:\n def infer(self, _): return {'actions': [[1, 1]] * 32}"
    )
    config = {"environment": own, "model": {"path": "drive:Base", "encoder": "none"}}
    config |= {"timing": {"clock": "wall", "budget": 8}, "control": {"port": 0}}
    Path("ros.yaml").write_text(json.dumps(config))

    for command in ("check", "run --shadow --episodes 1 environment.max_frames=5"):
        assert (done := cli(*command.split(), "--config", "ros.yaml")).returncode == 0, done.stderr
    assert robot.received("~/command") == []

    def speed():
        return [twist["linear"]["x"] for twist in robot.heard("~/command", 1)][-1]

    with start("train", "--config", "ros.yaml", "--out", "run") as run:
        try:
            wait_until(lambda: robot.received("~/command") or run.poll() is not None)
            assert run.poll() is None, run.stderr.read()
            wait_until(lambda: speed() == 1)
            robot.stream("~/camera")
            wait_until(
                lambda: (
                    (status := json.loads(cli("status", "run", "--json").stdout))["state"]
                    == "halted"
                    and "camera is stale" in status["reason"]
                )
            )
            assert speed() == 0
            robot.stream("~/camera", image)
            assert cli("resume", "run").returncode == 0
            wait_until(lambda: speed() == 1)
            assert cli("stop", "run").returncode == 0 and run.wait(60) == 0
            assert speed() == 0
        finally:
            run.kill()


@pytest.mark.ros
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_run_that_is_killed_or_frozen_leaves_no_joint_turning(robot, number):
    own = robot.environment(ARRAY, ["velocity", "position"], stale_sec=3)
    Path("drive.py").write_text(
        "class Base:\n def infer(self, _): return {'actions': [[1, 0.5]] * 32}"
    )
    config = {"environment": own | {"max_frames": 10_000}, "model": {"path": "drive:Base"}}
    config |= {"timing": {"clock": "wall", "budget": 8}, "control": {"port": 0}}
    Path("ros.yaml").write_text(json.dumps(config))

    def last():
        return robot.heard("~/command", 1)[-1]["data"]

    with start("run", "--config", "ros.yaml") as run:
        groups = []
        try:
            wait_until(lambda: robot.received("~/command"))
            wait_until(lambda: last() == [1, 0.5])
            groups = list(children_of(run.pid).values())
            run.send_signal(signal.SIGSTOP)  # so that the robot's process cannot hear of it first
            for group in groups:
                os.killpg(group, number)
            wait_until(lambda: last() == [0, 0.5], 20)
        finally:
            run.kill()
            for group in groups:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)


@pytest.mark.ros
@pytest.mark.parametrize("version", [1, 2])
def test_the_example_runs_and_a_wrong_joint_exits_2(version, on_loopback, request):
    if version == 1:
        request.getfixturevalue("master")
    paths = [*filter(None, sys.path), *[DEBIAN] * (version == 1)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    own = ["--config", EXAMPLE / "config.yaml", f"environment.kwargs.version={version}"]
    own += ["environment.kwargs.stale_sec=5", "control.port=0"]
    with subprocess.Popen(
        [sys.executable, EXAMPLE / "pretend_arm.py", str(version)], env=env
    ) as arm:
        try:
            ran = cli("run", *own, "--episodes", 2, "--json", env=env)
            wrong = cli("check", *own, "environment.kwargs.commands.joints=[knee, elbow]", env=env)
        finally:
            arm.kill()
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["trials"] == 2
    assert wrong.returncode == 2 and "/joint_states has elbow, shoulder" in wrong.stderr
