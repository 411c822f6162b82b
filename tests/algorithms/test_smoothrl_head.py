import numpy as np
import pytest
import torch

from helpers import Bench
from smoothrl.algorithms.mlp import forward, layers_of, normalised
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.algorithms.smoothrl.learner import SmoothRL
from smoothrl.config.schema import NoiseConfig
from smoothrl.control.head import Exploration
from smoothrl.records.spec import HeadVersion
from smoothrl.storage.registry import Registry


@pytest.mark.parametrize("residual", ["ramp", "per_frame"])
@pytest.mark.parametrize("hidden", [[64], [512, 512, 512]])
def test_the_numpy_head_read_from_its_file_equals_the_torch_head(tmp_path, residual, hidden):
    bench = Bench(train={"residual": residual, "actor_hidden": hidden, "residual_bound": [1, 0, 2]})
    torch.manual_seed(0)
    algorithm = SmoothRL(bench.spec, bench.config.train)
    algorithm.average_actor.layers[-1].weight.normal_(0, 0.3)
    algorithm.normaliser.fit(3 + 2 * torch.randn(50, bench.spec.input_size))
    Registry(tmp_path).publish(HeadVersion(1, 0, bench.spec, algorithm.head_weights()), None, {})
    version = Registry(tmp_path).load(1)

    inputs = torch.randn(100, bench.spec.input_size) * torch.logspace(-1, 2, 100)[:, None]
    expected = algorithm.average_actor(algorithm.normaliser(inputs)).numpy()
    assert expected.std() > 0.05
    np.testing.assert_allclose(
        np.tanh(forward(layers_of(version.tensors), normalised(inputs.numpy(), version.tensors))),
        expected.reshape(100, -1),
        atol=2e-5,
    )


@pytest.mark.parametrize("residual", ["ramp", "per_frame"])
def test_even_the_loudest_noise_stays_within_the_bound(residual):
    noise = Exploration(1, 0.95, np.random.default_rng(0))
    bench = Bench(
        head=lambda spec: ChunkHead(spec, None, noise),
        train={"residual": residual, "residual_bound": [0.1, 0, 0.5]},
    )
    corrections = np.vstack([d.correction for _ in range(5) for d in bench.play().decisions])
    np.testing.assert_allclose(np.abs(corrections).max(axis=0), [0.1, 0, 0.5], rtol=1e-6)


@pytest.mark.parametrize(("episodes", "sigma"), [(-10, 0.3), (50, 0.2), (900, 0.1)])
def test_noise_falls_with_the_episodes_and_keeps_its_correlation(episodes, sigma):
    config = NoiseConfig(start=0.3, end=0.1, episodes=100, correlation=0.6)
    noise = Exploration(config.level(episodes, 0), config.correlation, np.random.default_rng(0))
    first, second = (noise.sample((1, 20_000))[0] for _ in range(2))
    assert second.std() == pytest.approx(sigma, rel=0.03)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.6, abs=0.03)
