import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smoothrl.training.held_out import concordance, ranking


def test_concordance_counts_pairs_and_halves_ties():
    assert concordance([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]) == 0.75
    assert concordance([1, 1], [0, 1]) == 0.5
    assert concordance([1, 2], [1, 1]) is None
    assert concordance([], []) is None


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3)), min_size=2))
def test_reversing_the_values_reverses_the_share(pairs):
    values, outcomes = np.array(pairs).T
    if (share := concordance(values, outcomes)) is not None:
        assert concordance(-values, outcomes) == pytest.approx(1 - share)
        assert concordance(outcomes, outcomes) == 1


def test_an_episodes_length_does_not_give_its_outcome_away():
    """This critic knows only the time, and successes end sooner."""
    lengths, outcomes = [10, 10, 40, 40], [1, 1, 0, 0]
    found = ranking([-np.arange(n) for n in [*lengths, 20]], [*outcomes, 1])
    assert found == {"episodes": 5, "at_start": 0.5, "midway": 0.5}
