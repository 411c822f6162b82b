import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from smoothrl.control.gate import Gate
from smoothrl.core.errors import SafetyStop


def floats(*values):
    return np.array(values, np.float32)


GATE = Gate(
    floats(-1, 0, -2), floats(1, 3, 2), floats(0.25, np.inf, 0.5), np.array([0, 0, 1], bool)
)


@given(st.lists(arrays(np.float32, 3), max_size=20))
def test_whatever_passes_is_finite_within_bounds_and_within_the_rate(actions):
    last = None
    for action in actions:
        if not np.isfinite(action).all():
            with pytest.raises(SafetyStop, match="not finite"):
                GATE.admit(action, last)
            continue
        admitted = GATE.admit(action, last)
        assert (admitted >= GATE.low).all()
        assert (admitted <= GATE.high).all()
        assert abs(admitted[2]) <= 0.5
        assert last is None or abs(admitted[0] - last[0]) <= 0.25 + 1e-6
        last = admitted


def test_an_allowed_action_passes_unchanged():
    action = floats(0.1, 2.9, -0.4)
    assert GATE.admit(action, floats(0, 0, 0.5)).tolist() == action.tolist()


@pytest.mark.parametrize("shape", [(), (1,), (4,), (1, 3)])
def test_an_action_of_the_wrong_size_is_refused(shape):
    with pytest.raises(SafetyStop, match="shape"):
        GATE.admit(np.zeros(shape, np.float32), None)


def test_rows_are_limited_each_from_the_one_before():
    rows = GATE.admit_all(np.ones((3, 3), np.float32), floats(0, 0, 0))
    assert rows[:, 0].tolist() == [0.25, 0.5, 0.75]
