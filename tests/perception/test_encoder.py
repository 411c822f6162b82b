"""The robot's NumPy encoder beside the learner's PyTorch one."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.perception.encoder import Encoder
from smoothrl.training.vision.fitting import encoded
from smoothrl.training.vision.network import VisionNetwork


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(8, 64), st.integers(8, 64)), min_size=1, max_size=3))
def test_both_give_the_same_keypoints_and_features(sizes):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pictures = {
        f"images.{9 - i}.0": rng.integers(256, size=(2, *size, 3), dtype=np.uint8)
        for i, size in enumerate(sizes)
    }
    network = VisionNetwork(list(pictures), 16, 0, 5)
    encoder = Encoder(network.arrays())
    points = [encoder.all_keypoints({k: seen[i] for k, seen in pictures.items()}) for i in (0, 1)]
    ours = [encoder.features(each) for each in points]
    features, keypoints = encoded(network, pictures)
    np.testing.assert_allclose(points, keypoints, atol=1e-4)
    np.testing.assert_allclose(ours, features, atol=1e-4)
    assert np.abs(ours[0] - ours[1]).max() > 1e-3


def test_a_network_comes_back_from_its_arrays():
    saved, loaded = (VisionNetwork(["b", "a"], 16, 2, 5) for _ in range(2))
    loaded.load_arrays(saved.arrays())
    assert all(map(torch.equal, saved.parameters(), loaded.parameters()))
