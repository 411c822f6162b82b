from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers import space_of
from smoothrl.control.safety_filter import DiscreteFilter, Motion, SafetyFilter
from smoothrl.core.errors import SafetyStop
from smoothrl.records.actions import ActionSpace


def floats(*values):
    return np.array(values, np.float32)


FREE = floats(np.inf, np.inf, np.inf)
IS_DELTA = np.array([0, 0, 1], bool)
SPACE = ActionSpace(floats(-1, 0, -2), floats(1, 3, 2), ["position", "position", "delta"])
GATE = SafetyFilter(SPACE, floats(0.25, np.inf, 0.5), FREE)
GENTLE = replace(GATE, max_accel=floats(0.03, 0.2, 0.1))


def drive(safety_filter, actions, start=(0, 0, 0)):
    motion, sent = Motion(floats(*start), floats(*start)), []
    for action in np.asarray(actions, np.float32):
        sent.append(safety_filter.admit(action, motion))
        motion = safety_filter.after(motion, action, sent[-1])
    return np.array(sent)


def steps(sent, start=(0, 0, 0)):
    sent = sent.astype(float)
    return np.where(IS_DELTA, sent, np.diff(sent, axis=0, prepend=[start]))


@settings(max_examples=300)
@given(
    st.lists(arrays(np.float32, 3) | arrays(np.float32, 3, elements=st.floats(-4, 4, width=32))),
    st.integers(1, 6),
    st.sampled_from([GATE, GENTLE]),
)
def test_whatever_passes_is_finite_and_within_bounds_rate_and_acceleration(
    actions, repeats, safety_filter
):
    finite = [action for action in actions if np.isfinite(action).all()]
    sent = drive(safety_filter, np.repeat([*finite, floats(0, 0, 0)], repeats, axis=0))
    assert ((SPACE.low <= sent) & (sent <= SPACE.high)).all()
    assert (np.abs(steps(sent)) <= safety_filter.max_step).all()
    assert (np.abs(np.diff(steps(sent), axis=0, prepend=0)) <= safety_filter.max_accel + 1e-5).all()
    if len(finite) < len(actions):
        with pytest.raises(SafetyStop, match="not finite"):
            drive(safety_filter, actions)


def test_an_allowed_motion_passes_unchanged():
    wave = 0.3 * (1 - np.cos(np.arange(60, dtype=np.float32) / 5))[:, None] * floats(1, 1, 0.5)
    np.testing.assert_array_equal(drive(GENTLE, wave), wave)


def test_a_jump_is_followed_without_overshooting():
    sent = drive(GENTLE, [[0.7, 1, 0]] * 30)
    assert (sent <= floats(0.7, 1, 0) + 1e-6).all()
    np.testing.assert_allclose(sent[12:], [[0.7, 1, 0]] * 18, atol=1e-6)


def test_a_robot_too_far_outside_its_bounds_is_not_snapped_back():
    assert drive(GATE, [[0, 0, 0]], start=(1.2, 0, 0))[0, 0] == pytest.approx(0.95)
    with pytest.raises(SafetyStop, match=r"dimension 0 is at 1\.5"):
        drive(GATE, [[0, 0, 0]], start=(1.5, 0, 0))


@pytest.mark.parametrize("shape", [(), (1,), (4,), (1, 3)])
def test_an_action_of_the_wrong_size_is_refused(shape):
    with pytest.raises(SafetyStop, match="shape"):
        GATE.admit(np.zeros(shape, np.float32), Motion())


def test_what_is_foreseen_is_what_is_then_admitted():
    actions, start = np.ones((9, 3), np.float32), floats(0, 0, 0)
    np.testing.assert_array_equal(
        GENTLE.foresee(actions, Motion(start, start)), drive(GENTLE, actions)
    )


def test_a_constraint_can_change_an_action_but_not_past_the_limits():
    capped = replace(GATE, constraint=lambda action: np.minimum(action, np.float32(0.1)))
    assert drive(capped, [[1, 1, 1]]).tolist() == [floats(0.1, 0.1, 0.1).tolist()]
    for answer in (None, floats(1, 0, 0), floats(np.nan, 0, 0), floats(0, 0)):
        with pytest.raises(SafetyStop, match="refused"):
            drive(replace(GATE, constraint=lambda _, answer=answer: answer), [[0, 0, 0]])


@given(
    st.floats(-10, 10, width=32),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.none() | st.just(2),
)
def test_an_illegal_choice_becomes_the_idle_action_or_is_refused(wanted, legal, idle):
    free = floats(np.inf)
    safety_filter = DiscreteFilter(
        space_of("position", size=1), free, free, None, range(1, 5), idle
    )
    allowed = [c for c in (round(wanted), idle) if c in range(1, 5) and legal[c - 1]]
    if allowed:
        assert safety_filter.admit(floats(wanted), Motion(), legal).tolist() == allowed[:1]
    else:
        with pytest.raises(SafetyStop, match="not legal"):
            safety_filter.admit(floats(wanted), Motion(), legal)


def turning(high, max_step, max_accel):
    high = floats(*high)
    space = ActionSpace(-high, high, ["position"] * 4, [0])
    return SafetyFilter(space, floats(*[max_step] * 4), floats(*[max_accel] * 4))


def check_rotations(safety_filter, sent, start=(0, 0, 0, 1)):
    moves = np.diff(sent.astype(float), axis=0, prepend=[start])
    assert (np.abs(sent) <= safety_filter.space.high).all()
    assert (np.abs(moves) <= safety_filter.max_step + 1e-6).all()
    assert (np.abs(np.diff(moves, axis=0, prepend=0)) <= safety_filter.max_accel + 1e-5).all()
    np.testing.assert_allclose(np.linalg.norm(sent, axis=1), 1, atol=2e-5)


def test_a_quaternion_brakes_before_a_bound():
    safety_filter = turning([0.5, 1, 1, 1], 0.05, 0.002)
    sent = drive(safety_filter, [[0.9, 0, 0, 0.436]] * 80, start=(0, 0, 0, 1))
    check_rotations(safety_filter, sent)
    assert sent[-1, 0] == pytest.approx(0.5, abs=1e-3)


def test_a_quaternion_comes_to_rest_at_its_target():
    safety_filter = turning([1] * 4, 0.1, 0.005)
    sent = drive(safety_filter, [[0.5] * 4] * 70, start=(0, 0, 0, 1))
    check_rotations(safety_filter, sent)
    np.testing.assert_allclose(sent[-10:], 0.5, atol=1e-5)


@settings(max_examples=20)
@given(st.integers(0, 9999), st.sampled_from([0.02, 0.3]), st.sampled_from([0.001, 0.01, 0.1]))
def test_a_quaternion_keeps_every_limit_at_once(seed, max_step, max_accel):
    rng = np.random.default_rng(seed)
    safety_filter = turning([*rng.uniform(0.1, 1, 3), 1], max_step, max_accel)
    targets = np.repeat(rng.normal(size=(4, 4)), 20, axis=0)
    check_rotations(safety_filter, drive(safety_filter, targets, start=(0, 0, 0, 1)))


def test_an_angle_does_not_stop_dead_at_the_gap_between_its_bounds():
    space = ActionSpace(floats(-3.14), floats(3.14), ["angle"])
    safety_filter = SafetyFilter(space, floats(0.1), floats(0.01))
    sent = safety_filter.admit(floats(-2), Motion(floats(3.042), floats(4.283), 0.1))
    assert sent == floats(3.14)
