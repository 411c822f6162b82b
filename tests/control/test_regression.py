import numpy as np
import pytest

from smoothrl.control.regression import RegressionTest


def first_alarm(scores, versions, change=1.0):
    evidence = RegressionTest()
    for index, (score, version) in enumerate(zip(scores, versions, strict=True)):
        evidence.add(version, float(score), change)
        if evidence.regression(0.2):
            return index
        evidence.trusted(0.2)
    return None


def share_of_alarms(before, after, episodes):
    rng = np.random.default_rng(0)
    rates, versions = [before] * 60 + [after] * episodes, [1] * 60 + [2] * episodes
    return np.mean(
        [first_alarm(rng.random(len(rates)) < rates, versions) is not None for _ in range(300)]
    )


def test_a_fall_from_90_to_50_percent_is_found_in_20_episodes_nine_times_in_ten():
    assert share_of_alarms(0.9, 0.5, 20) >= 0.9


@pytest.mark.parametrize(("before", "after"), [(0.9, 0.9), (0.4, 0.4), (0.4, 0.9)])
def test_a_version_that_is_no_worse_is_seldom_blamed(before, after):
    assert share_of_alarms(before, after, 40) <= 0.07


def test_small_steps_are_blamed_only_for_a_collapse():
    dip, collapse = ([0, *[1] * 9] * 6 + tail for tail in ([0, 1] * 4 + [1] * 30, [0] * 20))
    assert first_alarm(dip, range(len(dip)), change=0.003) is None
    assert 60 < first_alarm(collapse, range(80), change=0.003) < 72


def test_returns_are_judged_too_whatever_their_sign():
    noise, versions = np.random.default_rng(0).normal(0, 1, 80), [1] * 60 + [2] * 20
    for before, after, is_worse in (
        (-10, -14, True),
        (-10, -11, False),
        (10, 7, True),
        (-10, -5, False),
    ):
        scores = noise + np.where(np.arange(80) < 60, before, after)
        assert (first_alarm(scores, versions) is not None) == is_worse


@pytest.mark.parametrize(("every", "good"), [(1, set()), (19, set()), (20, {0, 1, 2})])
def test_a_version_is_trusted_only_after_twenty_episodes_of_its_own(every, good):
    evidence = RegressionTest()
    trusted = set()
    for episode in range(60):
        evidence.add(episode // every, 1.0)
        trusted.add(evidence.trusted(0.2))
    assert trusted - {None} == good
