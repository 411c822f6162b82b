import numpy as np
import pytest

from fakes import Counter, Labeller
from helpers import Bench, space_of
from smoothrl.policies.consensus import consensus


def noise(count):
    return np.random.default_rng(0).normal(0, 0.01, (count, 10, 3))


def test_samples_of_one_mode_are_averaged():
    np.testing.assert_allclose(consensus(noise(8), space_of("position")), noise(8).mean(axis=0))


@pytest.mark.parametrize("left", [1, 3, 4, 7])
def test_two_modes_are_never_mixed(left):
    sides = np.where(np.arange(8) < left, -1, 1)[:, None, None]
    assert np.abs(consensus(sides + noise(8), space_of("position"))).min() > 0.95


def test_an_episodes_first_chunk_has_a_number_of_samples_of_its_own():
    bench = Bench(Counter(7), Labeller(), model={"first_samples": 3, "samples": 2})
    bench.play()
    assert [obs["state"][1] for obs in bench.base.seen] == [0, 0, 0, 3, 3, 6, 6]
