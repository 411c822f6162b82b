import numpy as np
import pytest

from smoothrl.algorithms.replay import Replay, draw


def filled(capacity, lengths):
    replay = Replay(capacity)
    for episode, length in enumerate(lengths):
        replay.add(
            {"reward": 100 * episode + np.arange(length, dtype=np.float32)} if length else {}
        )
    return replay


def test_it_keeps_the_newest_whole_episodes_that_fit():
    replay = filled(6, [3, 0, 2, 3])
    assert replay.everything()["reward"].tolist() == [200, 201, 300, 301, 302]
    assert len(replay) == 5
    assert filled(2, [1, 5]).everything()["reward"].tolist() == [103, 104]


def test_a_sample_is_whole_episodes_in_order_and_favours_recent_ones():
    sample = filled(10**4, [3] * 200).sample(100, np.random.default_rng(0))
    rewards, shares = (sample[name].reshape(34, 3) for name in ("reward", "share"))
    assert (np.diff(rewards) == 1).all()
    assert len(set(rewards[:, 0])) == 34
    np.testing.assert_allclose(shares[:, 0], 0.5 ** (2 - rewards[:, 0] / 10**4), 1e-5)


def test_rows_are_drawn_in_proportion_to_their_shares():
    rows = draw(np.array([1.0, 8.0]), (3, 3000), np.random.default_rng(0))
    assert rows.mean() == pytest.approx(8 / 9, abs=0.02)
