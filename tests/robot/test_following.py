"""The gap between command and position, on each kind of robot."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from action_kinds import Base, Robot

import fakes
from helpers import Bench
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.core.errors import InputError, SafetyStop

MAX_STEP = 0.03
NAMES = ["shoulder", "elbow", "gripper"]
DROPPED = range(30, 210)  # frames, which are 6 s


class Servos:
    """Three joints with jittering encoders. They keep their last target while commands drop."""

    def __init__(self, dropped=(), gain=1.0, delay=0, sag=0.0, grip=np.inf):
        self.dropped = dropped
        self.gain = gain
        self.sag = sag
        self.grip = grip
        self.joints = np.array([0.1, 0.2, 0.0])
        self.targets = deque([self.joints.copy()] * (delay + 1), maxlen=delay + 1)
        self.path = [self.joints.copy()]
        self.rng = np.random.default_rng(0)

    def send(self, target):
        if len(self.path) not in self.dropped:
            self.targets.append(np.array(target))
        self.joints += self.gain * (self.targets[0] - self.sag - self.joints)
        self.joints[2] = min(self.joints[2], self.grip)
        self.path.append(self.joints.copy())

    def read(self):
        return (self.joints + self.rng.normal(0, 0.003, 3)).astype(np.float32)


class Arm(Robot):
    def __init__(self, servos, metadata=None, order=(0, 1, 2), says_start=True):
        super().__init__([9] * 3, servos.joints.copy() if says_start else None, frames=240)
        self.servos = servos
        self.metadata = metadata or {}
        self.order = list(order)

    def step(self, action):
        self.servos.send(action)
        return super().step(action)

    def observe(self):
        return self.servos.read()[self.order]


def bench_for(env, speeds, **monitors):
    """Its base moves each joint by that much a frame."""
    rows = np.arange(12)[:, None]
    base = Base(lambda call: [0.1, 0.2, 0] + (3 * (call - 1) + rows) * np.array(speeds))
    return Bench(
        env,
        base,
        environment={"sim": False, "action_mode": "position", "max_frames": 240},
        safety={"low": -9, "high": 9, "max_step": MAX_STEP},
        train={"residual_bound": 0.01},
        monitors=monitors,
    )


def play(bench):
    bench.head = type(bench.head)(replace(bench.spec, state_size=3))
    return bench.play(for_learning=False)


@pytest.mark.parametrize("speed", [0.001, MAX_STEP])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "metadata": {"action_names": NAMES, "state_names": NAMES[::-1]},
            "order": (2, 1, 0),
            "says_start": False,
        },
    ],
)
def test_dropped_commands_halt_the_robot_before_it_can_jump(options, speed):
    servos = Servos(DROPPED)
    with pytest.raises(SafetyStop, match=r"(dimension 0|'shoulder') stays at .*gap_steps"):
        play(bench_for(Arm(servos, **options), [speed, 0, 0]))
    assert len(servos.path) - 1 in DROPPED


@pytest.mark.parametrize("frames", [2, 5, 10, 14])
@pytest.mark.parametrize("joint", [0, 2])
def test_a_drop_too_short_to_halt_ends_in_no_jump_even_at_an_unnamed_last_joint(frames, joint):
    servos = Servos(range(30, 30 + frames))
    bench = bench_for(Arm(servos), 0.9 * MAX_STEP * np.eye(3)[joint], idle_share=None)
    assert len(play(bench).frames) == 240
    assert np.abs(np.diff(servos.path, axis=0)).max() < 4.5 * MAX_STEP


def test_a_long_drop_at_an_unnamed_last_joint_ends_in_no_jump():
    servos = Servos(DROPPED)
    play(bench_for(Arm(servos), [0, 0, 0.01], idle_share=None))
    assert np.abs(np.diff(servos.path, axis=0)).max() < 4.5 * MAX_STEP


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_the_first_command_starts_from_joints_that_only_the_state_names(order):
    servos = Servos()
    servos.joints[0] = 1.2
    names = {"action_names": NAMES, "state_names": [NAMES[i] for i in order]}
    env = Arm(servos, names, order, says_start=False)
    first = play(bench_for(env, [0, 0, 0], idle_share=None)).frames[0]
    assert first.executed[0] == pytest.approx(1.2 - MAX_STEP, abs=0.01)


def test_a_gap_that_keeps_closing_and_opening_halts_too():
    servos = Servos(range(1, 240))
    bench = bench_for(Arm(servos), [0, 0, 0])
    bench.base.chunk = lambda call: [0.1 + 6 * MAX_STEP * (call // 2 % 2), 0.2, 0]
    with pytest.raises(SafetyStop, match="dimension 0 stays at"):
        play(bench)


def test_after_such_a_halt_a_lerobot_holds_where_it_is_and_keeps_its_grip(monkeypatch):
    servos = Servos(DROPPED, grip=0.01)

    class Follower(fakes.Cart):
        action_features = observation_features = dict.fromkeys(NAMES, float)

        def get_observation(self):
            return dict(zip(NAMES, servos.read(), strict=True))

        def send_action(self, action):
            servos.send([action[name] for name in NAMES])

    monkeypatch.setattr(fakes, "Cart", Follower)
    bench = bench_for(LeRobotEnv("fakes:Cart"), [0.01, 0, 0.01])
    with pytest.raises(SafetyStop, match="'shoulder' stays at"):
        play(bench)
    servos.dropped = ()
    bench.loop._driver.safe_stop()
    assert np.abs(np.diff(servos.path, axis=0)).max() < MAX_STEP
    assert servos.targets[-1][2] == bench.episode.frames[-1].executed[2]


@pytest.mark.parametrize("metadata", [{}, {"action_names": NAMES, "state_names": NAMES}])
@pytest.mark.parametrize(
    ("servos", "speeds"),
    [
        ({"grip": 0.05}, [0, 0, 0.01]),
        ({"gain": 0.05, "delay": 9}, [MAX_STEP] * 3),
        ({"gain": 0.3, "sag": 5 * MAX_STEP}, [0.001, 0, 0]),
    ],
)
def test_a_gripper_that_holds_and_a_servo_that_lags_or_sags_go_on(servos, speeds, metadata):
    env = Arm(Servos(**servos), metadata)
    assert len(play(bench_for(env, speeds, idle_share=None)).frames) == 240


def test_a_joint_can_be_left_unwatched():
    env = Arm(Servos(DROPPED))
    assert len(play(bench_for(env, [0.01, 0, 0], gap_steps=[0, 3, 3])).frames) == 240
    with pytest.raises(InputError, match="gap_steps"):
        bench_for(env, [0, 0, 0], gap_steps=[3, 3])


def test_a_state_that_is_not_the_commanded_position_is_not_compared_with_it():
    env = Arm(Servos(DROPPED), order=(1, 0, 2))
    assert len(play(bench_for(env, [0.01, 0, 0])).frames) == 240
