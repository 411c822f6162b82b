import gymnasium
import numpy as np
import pytest

import smoothrl


def test_the_bin_is_in_the_image_and_nowhere_else():
    with gymnasium.make("smoothrl/ThrowPixels-v0") as env:
        near, far = (env.reset(seed=0, options={"distance": d})[0] for d in (1.2, 1.21))
    np.testing.assert_array_equal(near["state"], far["state"])
    assert (near["image"] != far["image"]).any()


def test_its_base_samples_continues_the_committed_actions_and_shows_its_embeddings():
    pytest.importorskip("transformers")
    from smoothrl.tasks.throw_pixels.base import ThrowPixelsBase

    base = ThrowPixelsBase()
    with gymnasium.make("smoothrl/ThrowPixels-v0") as env:
        left, right = (env.reset(seed=0, options={"bearing": b})[0] for b in (0.2, -0.2))
    first, again, other = base.infer_batch([left, left, right])
    assert first["actions"][-1, 0] > 0.1 > -0.1 > other["actions"][-1, 0]
    assert (first["actions"] != again["actions"]).any()
    assert first["embeddings"].shape == (37, 384)
    committed = first["actions"][:6] + np.float32(0.01)
    np.testing.assert_array_equal(
        base.infer(left | {"committed_actions": committed})["actions"][:6], committed
    )


def test_it_trains():
    pytest.importorskip("transformers")
    config = {"train": {"warmup_episodes": 2, "episodes": 1}, "eval": {"episodes": 1}}
    assert smoothrl.improve("throw-pixels", config=config, progress=False)["final"]["version"] == 1
