import numpy as np
import pytest

from fakes import Counter
from helpers import Bench, space_of
from smoothrl.config.schema import TimingConfig
from smoothrl.core.seeds import start_seed
from smoothrl.records.episode_summary import summarise_episode


def test_smoothness_is_that_of_the_path_whether_it_is_sent_as_positions_or_deltas():
    episode = Bench(Counter(10)).play()
    for frame in episode.frames:
        frame.executed = np.array([frame.seq**2, 2 * frame.seq, frame.seq % 2], np.float32)
    result = summarise_episode(
        episode,
        TimingConfig(control_hz=10),
        space_of("position", "delta", "position"),
        np.array([True, True, False]),
    )
    assert result.mean_square_accel == pytest.approx(2 * 200**2)
    assert result.mean_square_jerk == 0


def test_lateness_is_rounded_up_and_a_missed_tick_is_more_than_a_period_late():
    episode = Bench(Counter(4)).play()
    for frame, lateness_ns in zip(episode.frames, (0, 1_000_001, 10**8, 10**8 + 1), strict=True):
        frame.lateness_ns = lateness_ns
    result = summarise_episode(
        episode, TimingConfig(control_hz=10), space_of("position"), np.ones(3, bool)
    )
    assert result.lateness_us == {"0": 1, "1100": 1, "100000": 1, "110000": 1}
    assert result.missed_ticks == 1


def test_no_evaluation_starts_where_any_training_run_did():
    def starts(training):
        return {start_seed(seed, i, training=training) for seed in range(5) for i in range(500)}

    assert len(starts(True)) == len(starts(False)) == 2500
    assert not starts(True) & starts(False)
