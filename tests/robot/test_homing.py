"""Going home between episodes."""

from pathlib import Path

import numpy as np
import pytest
from action_kinds import Base, Robot
from arms.desk import HOME, Desk
from arms.pair import MAX_STEP, SETTINGS, sent

from helpers import fake_settings
from live import Live
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.config.settings import merge
from smoothrl.core.errors import InputError, RequestError
from smoothrl.launch.resolve import resolve
from smoothrl.records.signals import RunCommand
from smoothrl.storage.run_folder import RunFolder


def test_the_arm_goes_home_gently_in_a_straight_line_and_only_once():
    desk = Desk().after_an_episode()
    way = desk.way_home()
    np.testing.assert_allclose(way[[0, -1]], [[60, -30, 10], HOME], atol=1e-4)
    steps = np.abs(np.diff(way[:, :2], axis=0))
    assert steps.max() <= MAX_STEP / 2
    assert np.abs(np.diff(steps, axis=0)).max() < 0.15
    np.testing.assert_allclose((way[:, 0] - 60) / -80, (way[:, 1] + 30) / 60, atol=1e-5)
    assert len(way) < 4 * 30
    assert len(desk.way_home()) == len(way)


def test_a_loose_speed_limit_does_not_hurry_the_way_home():
    way = Desk(safety={"max_step": 500}).after_an_episode().way_home()
    assert np.abs(np.diff(way[:, 0])).max() <= 90 / 30


@pytest.mark.parametrize(("at_home", "opens_to"), [(5, 50), (80, 80)])
def test_the_gripper_lets_go_before_the_arm_moves(at_home, opens_to):
    way = Desk([-20, 30, at_home], cube=25).after_an_episode().way_home()
    is_moving = (way[:, 0] < 60) & (way[:, 0] > -20)
    np.testing.assert_allclose(way[is_moving, 2], opens_to)
    assert way[-1, 2] == at_home


def test_a_gripper_that_was_stopped_as_it_opened_is_not_closed_on_the_way():
    env = LeRobotEnv("arms.pair:Follower")
    angles = {"middle_deg": 180, "span_deg": 120, "tick_deg": 0.1, "is_reversed": False}
    env.metadata["calibration"] = {"gripper.pos": {"unit": "0 to 100", **angles}}
    desk = Desk([-20, 30, 0], env=env, base=Base(lambda _: [60, -30, 80])).after_an_episode()
    desk.arm.joints[2] = 70
    way = desk.way_home()
    np.testing.assert_allclose(way[way[:, 0] > -20, 2], 70)


def test_a_gripper_that_the_pose_leaves_out_keeps_its_grip():
    way = Desk([-20, 30, None], cube=25).after_an_episode().way_home()
    assert way[0, 2] == 25 - MAX_STEP
    np.testing.assert_allclose(way[way[:, 0] < 60, 2], 10)


def test_a_gripper_that_was_opened_by_hand_is_not_closed_again():
    desk = Desk([-20, 30, None], cube=25).after_an_episode()
    desk.arm.joints[2] = 60
    np.testing.assert_allclose(desk.way_home()[:, 2], 60)


def test_the_way_home_starts_where_a_person_has_left_the_arm():
    desk = Desk().after_an_episode()
    desk.arm.joints[:2] = [-70, 80]
    np.testing.assert_allclose(desk.way_home()[0, :2], [-70, 80])


def test_a_stop_before_the_first_command_sends_no_old_target():
    desk = Desk().after_an_episode()
    desk.arm.joints[:2] = [-70, 80]
    mover = desk.bench.loop.mover
    mover.begin(mover.locate())
    desk.driver.safe_stop()
    assert desk.arm.sent == [[-70, 80, 10]]


@pytest.mark.parametrize(
    "stop",
    [
        RunCommand("pause", reason="a"),
        RunCommand("pause", reason="a", now=True),
        RunCommand("fault", reason="a"),
        RunCommand("estop", reason="a"),
    ],
)
def test_any_stop_interrupts_it_until_the_robot_is_resumed(stop):
    desk = Desk().after_an_episode()

    def stop_on_the_way():
        if len(desk.arm.sent) == 20:
            assert desk.commands._state() == "homing"
            with pytest.raises(RequestError, match="going home"):
                desk.commands.give(RunCommand("ready"))
            desk.commands.give(stop)

    desk.arm.on_command = stop_on_the_way
    way = desk.way_home()
    assert way[19:].tolist() == [way[19].tolist()] * 2  # the second is the safe stop's
    assert len(desk.way_home()) == 21
    desk.commands.give(RunCommand("reset"))
    desk.commands.give(RunCommand("resume"))
    np.testing.assert_allclose(desk.way_home()[-1], HOME)


@pytest.mark.parametrize("wall", [40, -5])
def test_a_blocked_joint_halts_the_robot_where_it_is(wall):
    desk = Desk().after_an_episode()
    desk.arm.wall = wall
    way = desk.way_home()
    assert way[-1, 0] == wall
    assert way[:, 0].min() > wall - 5 * MAX_STEP  # and it was never told to go far into the wall
    assert "'shoulder.pos' stays at" in desk.commands.standing.reason


@pytest.mark.parametrize("home", [[None, 30, None], {"elbow.pos": 30}])
def test_a_joint_that_the_pose_leaves_out_stays(home):
    np.testing.assert_allclose(Desk(home).after_an_episode().way_home()[-1], [60, 30, 10])


def test_home_is_where_the_demonstrations_usually_start():
    Path("shown").mkdir()
    for i, start in enumerate([[1, 2, 3], [2, 3, 4], [80, -80, 90]]):
        actions = np.linspace(start, [50, 50, 50], 9)
        np.savez(f"shown/{i}.npz", observations=actions, actions=actions)
    train = {"demos": ["shown"], "algorithm": "residual"}
    assert Desk("demos", train=train).home.tolist() == [2, 2, 4]


def test_home_is_in_the_robots_units_and_is_never_guessed():
    actions = np.linspace([1000, 2000, 3000], [5000, 5000, 5000], 9)
    np.savez("ticks.npz", observations=actions, actions=actions)
    train = {"demos": ["ticks.npz"], "algorithm": "residual"}
    desk = Desk("demos", train=train, model={"actions": {"scale": 0.01}})
    assert desk.home == pytest.approx([10, 20, 30])

    np.savez("ticks.npz", observations=actions / 100, actions=actions / 100)
    flipped = {"actions": {"scale": [-1, 1, 1]}}
    with pytest.raises(InputError, match=r"say which with model\.demo_units"):
        Desk("demos", train=train, model=flipped)
    desk = Desk("demos", train=train, model=flipped | {"demo_units": "base"})
    assert desk.home == pytest.approx([-10, 20, 30])


def test_a_robot_that_cannot_be_read_at_rest_is_reset_to_learn_where_it_stands():
    env = Robot([100] * 3, np.float32([5, 5, 5]))
    desk = Desk(env=env, base=Base(lambda _: [9, 9, 9])).after_an_episode()
    env.calls.clear()
    desk.interval.go_home()
    assert [env.calls[0], env.calls[-1], env.calls.count("reset")] == ["reset", "safe_stop", 1]
    np.testing.assert_allclose(env.commands[[0, -1]], [[5, 5, 5], HOME])


def test_a_robot_that_never_says_where_it_stands_is_not_moved():
    env = Robot([100] * 3, None)
    with pytest.raises(InputError, match="executed_action"):
        Desk(env=env).after_an_episode()
    assert not env.sent


@pytest.mark.parametrize(
    ("home", "environment", "message"),
    [
        ("demo", {}, "must be demos, none, or a pose"),
        (True, {}, "must be demos, none, or a pose"),
        ([0, float("nan"), 0], {}, "must be demos, none, or a pose"),
        ([], {}, "must be demos, none, or a pose"),
        ("demos", {}, "train.demos names none"),
        ([0, 0], {}, "has 2 values"),
        ([0, 95, 0], {}, "'elbow.pos' at 95, and its limits are -90 to 90"),
        ({"elbow": 0}, {}, "did you mean 'elbow.pos'"),
        (HOME, {"action_mode": "delta"}, "none of this robot's actions is a position"),
    ],
)
def test_a_home_that_cannot_be_reached_is_refused(home, environment, message):
    with pytest.raises(InputError, match=message):
        Desk(home, environment=environment)


@pytest.mark.parametrize("home", ["none", None])
def test_without_a_home_nothing_moves(home):
    assert not Desk(home).after_an_episode().way_home().size


def test_a_run_goes_home_after_the_first_enter_and_after_each_verdict():
    settings = merge(SETTINGS, {"environment": {"home": HOME, "max_frames": 10**4}})
    settings["safety"] = {**settings["safety"], "watchdog_sec": 5}
    unset = {"environment": {"kwargs": None}}  # of the robot that Live has by default
    with RunFolder.create(Path("run"), resolve([fake_settings(**settings)])):
        pass
    with Live(unset, settings, command="run run --episodes 2") as live:
        for episode in range(2):
            live.wait_for("waiting")
            assert sent()[-1:].tolist() == [HOME] * episode
            live.start_until(lambda: sent()[-1:].tolist() == [[60, -30, 10]])
            live.post("/mark", {"verdict": "success"})
            live.wait_for("homing")
        assert live.end()[0] == 0
    assert sent()[-1].tolist() == HOME
    assert np.abs(np.diff(sent(), axis=0)).max() <= MAX_STEP
