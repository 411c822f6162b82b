"""Whoever a command is from, it keeps the limits and starts from where the robot is."""

import contextlib

import numpy as np
from action_kinds import Base, Robot

from helpers import Bench
from smoothrl.core.errors import SmoothRLError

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
