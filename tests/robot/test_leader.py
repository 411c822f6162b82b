"""A takeover with a leader arm, in an episode and between two."""

import os
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from arms.desk import HOME, Desk
from arms.pair import MAX_STEP, SETTINGS, Passive, sent

from helpers import fake_settings, start, wait_until
from live import Live
from smoothrl.config.settings import merge
from smoothrl.core.errors import Halt, SafetyStop
from smoothrl.launch.resolve import resolve
from smoothrl.records.episode import Episode
from smoothrl.records.signals import RunCommand, TakeoverChanged
from smoothrl.records.takeovers import takeovers_in
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.storage.run_folder import RunFolder

GRIPPING = [60, -30, 10]  # where the base takes the arm


class Operator:
    """A script is a generator, which goes on by one `yield` after each of the robot's commands."""

    def __init__(self, leader, mode="absolute", names=None, **sections):
        kwargs = {"teleop": f"arms.pair:{leader}", "names": names}
        intervention = {"source": "lerobot", "mode": mode, "kwargs": kwargs}
        self.desk = Desk(intervention=intervention, **sections)
        self.arm = self.desk.arm
        self.told = []
        self.stages = []
        bench = self.desk.bench
        self.person = Teleoperation(
            stated=bench.config.intervention,
            timing=bench.config.timing,
            driver=self.desk.driver,
            space=bench.loop.safety_filter.space,
            keys=bench.commands.keys,
            bound=np.ones(3),
            emit=self.hear,
        )
        self.leader = Passive.newest
        self.desk.interval.person = self.person

    def hear(self, event):
        if isinstance(event, TakeoverChanged):
            self.stages.append(event.stage)
        else:
            self.told.append(event.text)

    def follow(self, script):
        self.arm.on_command = lambda: next(script, None)

    def play(self, script):
        self.follow(script)
        bench = self.desk.bench
        episode = Episode(0, 0, 0, 0)
        bench.loop.run(episode, bench.head, for_learning=False, teleoperator=self.person)
        return episode

    def press_i(self):
        self.desk.commands.give(RunCommand("key", key="i"))

    def wait(self, frames):
        for _ in range(frames):
            yield

    def take_over(self, after=20):
        yield from self.wait(after)
        self.press_i()
        while "you have control" not in self.told:
            time.sleep(0.02)
            yield

    def move(self, joint, to, frames=30):
        self.leader.joints = [to if i == joint else at for i, at in enumerate(self.leader.joints)]
        polls = self.leader.polls
        wait_until(lambda: self.leader.polls > polls + 1)
        yield from self.wait(frames)


@pytest.fixture
def operator():
    made = []

    def make(*arguments, **sections):
        made.append(Operator(*arguments, **sections))
        return made[-1]

    yield make
    for each in made:
        each.person.close()


def test_the_robot_waits_while_the_leader_comes_to_it_and_then_follows(operator):
    me = operator("Motorised")

    def script():
        yield from me.take_over()
        assert not me.leader.has_torque
        np.testing.assert_allclose(me.leader.joints, GRIPPING)
        yield from me.move(0, 40)
        yield from me.move(2, 70)
        me.press_i()

    episode = me.play(script())
    shoulder = np.array(me.leader.path)[:, 0]
    assert shoulder[1] == shoulder[0]  # torque did not pull it to its old goal
    assert (np.diff(shoulder) >= 0).all() and len(set(shoulder)) > 3
    assert [text.split()[2] for text in me.told] == ["holds", "control", "handed"]
    assert me.stages == ["lining up", "steering", None]
    executed = np.array([frame.executed for frame in episode.frames])
    takeovers = takeovers_in(episode, me.desk.bench.spec.space, 30)
    first = takeovers.shown.argmax()
    assert first > 30 and takeovers.waiting[21:first].all()
    assert (executed[20:first] == GRIPPING).all()
    np.testing.assert_allclose(executed[takeovers.shown][-1], [40, -30, 70])
    assert np.abs(np.diff(executed, axis=0)).max() <= MAX_STEP
    assert sum(frame.controller != "human" for frame in episode.frames) == 30  # max_frames
    assert episode.frames[-1].controller == "policy"


@pytest.mark.parametrize("ending", ["key", "stop", "close"])
def test_the_leader_goes_slack_whatever_ends_its_move(operator, ending):
    me = operator("Motorised")

    def script():
        yield from me.wait(20)
        me.press_i()
        yield
        wait_until(lambda: me.leader.has_torque)
        if ending == "key":
            me.press_i()
        else:
            me.desk.commands.estop("a test")

    if ending == "key":
        me.play(script())
    else:
        with pytest.raises(Halt):
            me.play(script())
        (me.person.let_go if ending == "stop" else me.person.close)()
    wait_until(lambda: not me.leader.has_torque)
    assert me.leader.joints[0] < 50


def test_a_leader_whose_motors_fail_stops_the_robot(operator):
    me = operator("Motorised")
    me.leader.enable_torque = lambda: 1 / 0
    with pytest.raises(SafetyStop, match="lost the teleoperator: ZeroDivisionError"):
        me.play(me.take_over())


def test_a_leader_of_another_shape_is_not_driven(operator):
    me = operator("Motorised", names=["elbow.pos", "shoulder.pos", "gripper.pos"])

    def script():
        yield from me.take_over()
        yield from me.move(2, 0)
        yield from me.move(2, 90)
        me.grip = me.arm.joints[2]
        me.press_i()

    me.play(script())
    assert len(me.leader.path) == 1
    assert me.grip == 90


@pytest.mark.parametrize("mode", ["absolute", "residual"])
@pytest.mark.parametrize(
    ("trigger", "grips"),
    [
        ([100, 99, 100, 60], [10, 10, 10]),  # a tremor, or half a squeeze, drops nothing
        ([100, 70, 100], [10, 100]),
        ([100, 12, 0, 55], [12, 0, 55]),
        ([50, 90], [90]),
        ([0, 40], [40]),
    ],
)
def test_the_trigger_opens_the_gripper_wherever_it_rests(operator, mode, trigger, grips):
    limits = {"low": -180, "high": 180}
    me = operator("Passive", mode, safety=limits, environment={"max_frames": 150})
    found = []

    def script():
        yield from me.move(2, trigger[0], frames=20)
        me.press_i()
        yield
        for reading in trigger[1:]:
            yield from me.move(2, reading)
            found.append(me.arm.joints[2])
        me.press_i()

    me.play(script())
    assert found == pytest.approx(grips, abs=1e-3)


def test_the_operator_breaks_off_the_way_home_and_drives_until_the_scene_is_reset(operator):
    me = operator("Passive")
    desk = me.desk.after_an_episode()

    def script():
        yield from me.take_over()
        me.start = me.arm.joints.copy()
        yield from me.move(1, 50)
        desk.commands.give(RunCommand("ready"))

    me.follow(script())
    assert not desk.interval.go_home()
    assert not desk.interval.go_home()
    assert desk.interval.is_person_waiting()
    assert desk.interval.follow_person()
    assert HOME[0] < me.start[0] < GRIPPING[0]
    np.testing.assert_allclose(me.arm.joints, me.start - [0, 20, 0], atol=1e-4)
    assert not desk.interval.is_person_waiting()
    assert desk.interval.go_home(is_ready=True)
    np.testing.assert_allclose(me.arm.joints, HOME)
    assert np.abs(np.diff(me.arm.sent, axis=0)).max() <= MAX_STEP


def test_taking_over_between_episodes_drops_nothing(operator):
    me = operator("Passive", cube=25)
    desk = me.desk.after_an_episode()

    def script():
        yield from me.move(1, 50)
        me.press_i()

    me.follow(script())
    me.press_i()
    desk.interval.follow_person()
    np.testing.assert_allclose(me.arm.sent[-1], [60, -50, GRIPPING[2]], atol=1e-4)


def test_a_key_that_was_pressed_while_paused_moves_nothing_later(operator):
    me = operator("Motorised")
    me.desk.commands.pause("a test", now=False)
    me.press_i()
    assert not me.desk.interval.is_person_waiting()
    me.desk.commands.give(RunCommand("resume"))
    assert not me.desk.interval.is_person_waiting()


class OneTrial(Live):
    def __init__(self, run):
        self.run = run
        self.process = start("eval", run.path, "--episodes=1")


def test_a_device_drives_between_trials_and_never_in_one():
    os.mkfifo("js0")
    device = {"source": "gamepad", "kwargs": {"device": "js0", "axes": [0, 1, 2]}, "speed": 2}
    settings = merge(SETTINGS, {"intervention": device, "safety": {"watchdog_sec": 5}})
    with RunFolder.create(Path("run"), resolve([fake_settings(**settings)])) as run:
        pass
    with (
        open("js0", "r+b", buffering=0) as pad,
        OneTrial(run) as live,
    ):
        live.wait_for("waiting")
        pad.write(struct.pack("IhBB", 0, -32767, 2, 0) + struct.pack("IhBB", 0, 1, 1, 5))
        wait_until(lambda: sent()[-1:].tolist() == [[-90, 10, 40]])
        while sent()[-1, 1] > 0:  # the button is still held, so it drives again after the start-up
            live.http("/ready")
            time.sleep(0.05)
        live.post("/mark", {"verdict": "success"})
        assert live.end()[0] == 0
    (trial,) = run.trials_of(0)
    assert trial.human_ticks == 0
    assert np.abs(np.diff(sent(), axis=0)).max() <= MAX_STEP
