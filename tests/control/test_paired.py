"""The sequential test, looked at after every pair."""

from functools import cache
from statistics import median

import numpy as np

from smoothrl.control.paired import decide


@cache
def decided(wins, losses):
    return decide([1] * wins + [-1] * losses)


def comparisons(base, head, most_pairs):
    """The verdict and the number of pairs, for each of 1,000."""
    rng = np.random.default_rng(0)
    results = []
    for _ in range(1000):
        differences = (rng.random(most_pairs) < head).astype(int) - (rng.random(most_pairs) < base)
        counts = zip(
            (differences > 0).cumsum().tolist(), (differences < 0).cumsum().tolist(), strict=True
        )
        verdicts = ((decided(*count), pairs) for pairs, count in enumerate(counts, 1))
        clear = (result for result in verdicts if result[0] != "undecided")
        results.append(next(clear, ("undecided", most_pairs)))
    return results


def test_an_equal_head_is_called_better_at_most_one_time_in_twenty():
    verdicts = [verdict for verdict, _ in comparisons(0.5, 0.5, 300)]
    assert 0 < verdicts.count("better") <= 50
    assert 0 < verdicts.count("worse") <= 50


def test_40_against_95_percent_is_decided_in_a_median_of_at_most_15_pairs():
    results = comparisons(0.4, 0.95, 100)
    assert {verdict for verdict, _ in results} == {"better"}
    assert median(pairs for _, pairs in results) <= 15


def test_ties_say_nothing_and_thousands_of_pairs_do_not_overflow():
    assert decide([]) == decide([0] * 1000) == "undecided"
    assert decide([0.1] * 5000) == "better"
    assert decide([-7] * 5000) == "worse"
