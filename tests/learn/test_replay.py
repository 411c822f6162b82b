import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from smoothrl.learn.replay import Replay


@given(st.integers(1, 30), st.lists(st.integers(1, 40), min_size=1, max_size=12))
def test_it_holds_exactly_the_newest_rows_and_never_outgrows_its_capacity(capacity, sizes):
    replay, total = Replay(capacity, torch.device("cpu")), 0
    for size in sizes:
        values = np.arange(total, total + size, dtype=np.float32)
        replay.add({"a": values, "b": -values[:, None]})
        replay.add({})
        total += size
    kept = replay.everything()["a"]
    assert sorted(kept.tolist()) == list(range(total))[-capacity:]
    assert kept.untyped_storage().nbytes() <= 4 * capacity
    batch = replay.sample(20, np.random.default_rng(0))
    assert torch.equal(batch["a"], -batch["b"][:, 0])
    assert set(batch["a"].tolist()) <= set(kept.tolist())
