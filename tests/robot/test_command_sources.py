"""Whoever a command is from, it keeps the limits and starts from where the robot is."""

import contextlib

import numpy as np
import pytest
from action_kinds import HIGH, KINDS, START, Base, Robot
from arms.pair import Passive
from hypothesis import given, settings
from hypothesis import strategies as st

import smoothrl
from helpers import Bench, fake_settings
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.records.actions import ActionSpace
from smoothrl.records.signals import RunCommand
from smoothrl.robot.between.interval import Interval
from smoothrl.robot.teleoperation import Teleoperation

LIMITS = {"low": -1, "high": [0.2, 0.5], "max_step": [1, 0.05], "max_accel": 0.02}


def braked(env, **safety):
    """The commands of the stop that follows an episode, for a velocity and a position."""
    env.safe_stop = None
    kinds = {"action_mode": ["velocity", "position"]}
    bench = Bench(env, Base(lambda _: [0.2, 0.5]), environment=kinds, safety=LIMITS | safety)
    driver = bench.loop._driver
    driver.config = driver.config.model_copy(update={"sim": False})
    with contextlib.suppress(SmoothRLError):
        bench.play(for_learning=False)
    before = len(env.sent)
    driver.safe_stop()
    return env.commands[before:]


def left_at(action):
    return Robot([1, 1], [0, 0.5], frames=5, info=lambda *_: {"intervene_action": action})


def test_the_brake_keeps_the_bounds_that_a_person_has_left():
    sent = braked(left_at([0.9, 0.52]))
    assert (sent.astype(float) <= [0.2, 0.5]).all()
    np.testing.assert_allclose(sent[:10, 0], np.arange(0.2, 0.01, -0.02), atol=1e-6)
    assert sent[-1, 0] == 0


def test_an_arm_far_outside_its_bounds_is_not_snapped_back_and_the_wheels_still_stop():
    env = left_at([0.9, 0.8])
    np.testing.assert_allclose(braked(env), [[0, 0.8]])


def only_still_at_the_wall(action, observation):
    return bool(observation[1] < 15 or action[0] == 0)


def only_still_while_braking(action, observation):
    return bool(observation[1] < 22 or action[0] == 0)


def broken_at_the_wall(action, observation):
    broken_at_the_wall.calls += 1
    assert observation[1] < 15
    return True


def test_the_brake_sends_nothing_that_the_constraint_has_just_refused():
    sent = braked(Robot([1, 1], [0, 0.5]), constraint=f"{__name__}:only_still_at_the_wall")
    assert sent.tolist() == [[0, 0.5]]


def test_the_constraint_sees_each_observation_while_the_robot_brakes():
    sent = braked(Robot([1, 1], [0, 0.5]), constraint=f"{__name__}:only_still_while_braking")
    np.testing.assert_allclose(sent[:, 0], [0.18, 0.16, 0], atol=1e-6)


def test_a_constraint_that_has_failed_does_not_hold_up_the_brake():
    broken_at_the_wall.calls = 0
    sent = braked(Robot([1, 1], [0, 0.5]), constraint=f"{__name__}:broken_at_the_wall")
    assert sent.tolist() == [[0, 0.5]]
    assert broken_at_the_wall.calls == 16


MAX_STEP = 0.15
MAX_ACCEL = 0.04
BOUND = np.float32([0.6, 0.1, 0.12, np.pi, 1, 0.5, 0.5, 1, 1])
SPACE = ActionSpace(-BOUND, BOUND, KINDS["action_mode"], KINDS["quaternions"])


def not_fast_when_far(action, observation):
    """It ties two dimensions together, as no bound can."""
    return bool(abs(action[0]) < 0.5 or abs(action[2]) < 0.1)


def stays_out_of_the_corner(action, observation):
    """It offers another action, where `not_fast_when_far` refuses."""
    action[2] = min(action[2], 0.09)
    return action


def keeps(constraint, command):
    answer = constraint(command.copy(), None)
    return answer is True or np.array_equal(answer, command)


def check_motion(start, sent):
    """Of one episode with its stop. It returns each command's acceleration."""
    moves = SPACE.difference(sent, np.vstack([start, sent[:-1]]) * ~SPACE.is_delta)
    moves = moves[:, ~SPACE.is_binary]
    assert (np.abs(sent) <= BOUND).all()
    assert np.abs(moves).max() <= MAX_STEP + 1e-5
    return np.abs(np.diff(moves, axis=0, prepend=0)).max(axis=1)


class Flailing(Passive):
    """A leader for every kind of action."""

    pose = np.zeros(9)

    def get_action(self):
        return dict(zip("abcdefghi", Flailing.pose.tolist(), strict=True))


@settings(max_examples=30)
@given(
    seed=st.integers(0, 9999),
    constraint=st.sampled_from([not_fast_when_far, stays_out_of_the_corner]),
    mode=st.sampled_from(["absolute", "residual"]),
    late_frames=st.sampled_from([0, 14, 60]),
    stop_at=st.integers(1, 45),
)
def test_no_source_of_commands_leaves_the_limits_or_the_constraint(
    seed, constraint, mode, late_frames, stop_at
):
    """A policy, holds, a person, a stop with its brake, a leader, and the way home, twice."""
    rng = np.random.default_rng(seed)

    def person():
        if env.frame == stop_at:
            bench.commands.fault("the operator stops it")
        return rng.normal(0, 3, 9) if 8 < env.frame < 14 else None

    env = Robot(HIGH, frames=36)
    env.safe_stop = None
    env.get_intervention = person
    limits = {"low": (-BOUND).tolist(), "high": BOUND.tolist()}
    limits |= {"max_step": MAX_STEP, "max_accel": MAX_ACCEL}
    bench = Bench(
        env,
        Base(lambda _: rng.normal(0, 3, 9)),
        environment=KINDS,
        safety=limits | {"constraint": f"{__name__}:{constraint.__name__}"},
        intervention={"mode": mode},
        async_={"sample_timeout_sec": 0.4},
    )
    driver = bench.loop._driver
    driver.config = driver.config.model_copy(update={"sim": False})
    home = SPACE.canonical(np.float32([0.55, 0, 0, -3, 1, 0.3, 0, 0.5, 0.8]))
    interval = Interval(home, bench.loop.mover, driver, bench.commands, print)
    device = {"source": "lerobot", "kwargs": {"teleop": f"{__name__}:Flailing"}}
    stated = bench.config.intervention.model_copy(update=device)
    timing = bench.config.timing.model_copy(update={"clock": "wall"})
    keys = bench.commands.keys
    leader = Teleoperation(stated, timing, driver, SPACE, keys, np.full(9, 0.05), print)
    interval.person = leader

    def flail(frame, action):
        Flailing.pose = rng.normal(0, 0.5, 9)
        Flailing.pose[2] = min(Flailing.pose[2], 0.09)
        leader._source._link._poll()
        if frame == stop_at:
            keys.append("i")
        return {}

    for _ in range(2):
        env.start = START.copy()
        env.start[0] = rng.uniform(-0.45, 0.45)  # where the operator has put the arm
        env.sent.clear()
        bench.commands.halted()
        with contextlib.suppress(SafetyStop):
            bench.script_latencies([0, 1, 1, 1, 1, 1, late_frames]).play(for_learning=False)
        driver.safe_stop()

        sent = env.commands
        assert all(keeps(constraint, command) for command in sent)
        assert sent[-1, 2] == 0
        changes = check_motion(env.start, sent)
        assert changes[:-1].max(initial=0) <= MAX_ACCEL + 1e-5
        # Only a constraint that allows no gentler stop may make the last command abrupt.
        is_cornered = constraint is not_fast_when_far and len(sent) > 1 and abs(sent[-2, 2]) >= 0.1
        assert changes[-1] <= MAX_ACCEL + 1e-5 or is_cornered

        env.sent.clear()
        bench.commands.give(RunCommand("resume"))
        bench.commands.halted()
        env.info = flail
        keys.append("i")
        assert interval.is_person_waiting()
        with contextlib.suppress(SafetyStop):
            interval.follow_person()
        env.info = lambda *_: {}
        assert all(keeps(constraint, command) for command in env.commands)
        assert check_motion(env.start, env.commands)[:-1].max(initial=0) <= MAX_ACCEL + 1e-5
        assert env.commands[-1, 2] == 0

        env.start[0] = rng.uniform(-0.45, 0.45)
        env.sent.clear()
        interval.episode_begins()
        assert interval.go_home()
        assert all(keeps(constraint, command) for command in env.commands)
        assert check_motion(env.start, env.commands).max() <= MAX_ACCEL + 1e-5
        np.testing.assert_allclose(env.commands[-1], home, atol=1e-4)
    leader.close()


@settings(max_examples=20)
@given(st.lists(st.floats(-0.4, 0.4), min_size=3, max_size=3), st.booleans())
def test_a_robots_own_stop_and_reset_never_move_its_arm(homes, is_stopped):
    env = LeRobotEnv("fakes:Cart", action_mode=["position", "velocity"])
    at = {"arm.pos": 0.0, "x.vel": 0.0}
    moves = []

    def send_action(action):
        moves.append(action["arm.pos"] - at["arm.pos"])
        at.update(action)

    env.robot.get_observation = lambda: dict(at)
    env.robot.send_action = send_action
    bench = Bench(
        env,
        Base(lambda _: [0.9, 0.9]),
        environment={"action_mode": ["position", "velocity"], "max_frames": 12},
        safety={"low": -0.5, "high": 0.5, "max_step": 0.03},
    )
    for home in homes:
        at["arm.pos"] = home
        bench.play(for_learning=False)
        assert home < at["arm.pos"] <= 0.5
        if is_stopped:
            bench.loop._driver.safe_stop()
            assert at["x.vel"] == 0
    assert np.abs(moves).max() <= 0.03 + 1e-6


REFUSAL = r"dimension 0 could jump.*info\['executed_action'\]"


def hardware(modes="position", **safety):
    return {
        "environment": {"sim": False, "action_mode": modes},
        "safety": {"low": -2, "high": 2, "max_step": 0.05} | safety,
        "train": {"residual_bound": 0.01},
        "control": {"operator": False},
    }


def arm(start):
    return Robot([2] * 3, start, frames=3)


def far_base():
    return Base(lambda _: [1.2, 1.2, 2])


@pytest.mark.parametrize("safety", [{}, {"max_step": 4, "max_accel": 0.01}])
def test_a_robot_that_does_not_say_where_it_stands_is_sent_nothing(safety):
    env = arm(None)
    with pytest.raises(InputError, match=REFUSAL):
        smoothrl.improve(env, far_base(), fake_settings(**hardware(**safety)), progress=False)
    assert not env.sent


def test_a_robot_that_stops_saying_so_starts_no_further_episode():
    env = arm(np.zeros(3))
    bench = Bench(env, far_base(), **hardware())
    bench.play(for_learning=False)
    np.testing.assert_allclose(env.commands[0], 0.05)
    env.start = None
    with pytest.raises(InputError, match=REFUSAL):
        bench.play(for_learning=False)
    assert len(env.sent) == 3


def test_no_start_is_needed_where_no_limit_depends_on_it():
    env = arm(None)
    stated = hardware(["position", "velocity", "binary"], max_step=[4, 0.05, 0.05])
    Bench(env, far_base(), **stated).play(for_learning=False)
    np.testing.assert_allclose(env.commands[0], [1.2, 0.05, 2], atol=0.02)
