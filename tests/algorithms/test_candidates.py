"""Which of a base's candidates may be averaged."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.algorithms.residual.candidates import same_way


def scatter(seed, dims=7):
    """Eight chunks, whose deviation is half a bound."""
    return np.random.default_rng(seed).normal(0, 0.5, (8, 16, dims))


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(0, 7), st.integers(1, 14))
def test_samples_of_one_mode_all_go_the_same_way(seed, chosen, dims):
    assert same_way(scatter(seed, dims), chosen).all()


@settings(max_examples=60)
@given(st.integers(0, 999), st.integers(0, 7), st.lists(st.integers(0, 2), min_size=8, max_size=8))
def test_ways_that_differ_in_one_joint_are_never_mixed(seed, chosen, ways):
    ways, chunks = np.array(ways), scatter(seed)
    chunks[..., 0] += 4.5 * ways[:, None]
    assert same_way(chunks, chosen).tolist() == (ways == ways[chosen]).tolist()
