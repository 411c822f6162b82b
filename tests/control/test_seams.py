import numpy as np
import pytest

from fakes import Counter, Labeller
from helpers import Bench, Steady, space_of
from smoothrl.control.seams import smooth_seam

POSITION = space_of("position", size=1)
LINE = 0.1 * np.arange(15, dtype=np.float32)[:, None]


@pytest.mark.parametrize("row", [0, 1, 6])
def test_a_chunk_that_fits_is_left_alone(row):
    lead_in = 0.1 * np.float32([[row - 2], [row - 1]])
    np.testing.assert_allclose(smooth_seam(LINE, row, lead_in, 6, POSITION), LINE, atol=1e-6)


@pytest.mark.parametrize("other", [LINE + 0.2, 1.5 * LINE - 0.25], ids=["jump", "kink"])
def test_a_gap_fades_with_little_jerk(other):
    def jerk(chunk):
        return np.abs(np.diff(np.vstack([LINE[:6], chunk[6:]]), 3, axis=0)).max()

    smoothed = smooth_seam(other, 6, LINE[4:6], 6, POSITION)
    assert jerk(smoothed) < jerk(other) * 0.6
    gaps = np.abs(smoothed - other)[6:]
    assert gaps[-1] < gaps.max() / 2


class Jumpy(Labeller):
    """Each chunk is flat, and 1 away from the one before it."""

    def infer(self, obs):
        return {"actions": np.full((16, 3), obs["state"][1] // 6 % 2)}


@pytest.mark.parametrize(
    "latencies", [[], [0, 8], [0, 14]], ids=["on time", "late", "after a hold"]
)
def test_the_reference_is_smoothed_first_so_that_what_the_head_chose_is_what_runs(latencies):
    sections = {
        "timing": {"budget": 6},
        "model": {"seam_frames": 6},
        "train": {"residual_bound": [0.05, 0.05, 0]},
    }
    episode = Bench(Counter(36), Jumpy(), Steady, **sections).script_latencies(latencies).play()
    steps = np.abs(np.diff([frame.executed for frame in episode.frames], axis=0)).max(axis=0)
    assert steps[0] < 0.5
    assert steps[2] == 1  # a dimension that the head leaves alone is not smoothed either
    decisions = {decision.frame: decision for decision in episode.decisions}
    for frame in (frame for frame in episode.frames[6:] if frame.controller == "policy"):
        decision = decisions[frame.chunk]
        chosen = decision.reference[frame.row] + decision.correction[frame.row - 6]
        np.testing.assert_array_equal(frame.executed, chosen)
