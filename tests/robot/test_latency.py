import numpy as np
import pytest

from smoothrl.config.schema import LatencyConfig
from smoothrl.robot.latency import draw_ms


@pytest.mark.parametrize(
    ("stated", "mean", "std"),
    [
        (150, 150, 0),
        ({"low": 100, "high": 220}, 160, 120 / 12**0.5),
        ({"mean": 150, "std": 40}, 150, 40),
        ({"mean": 100, "spike_rate": 0.1, "spike": 200}, 110, 35.1),
    ],
)
def test_a_simulated_latency_has_the_stated_distribution(stated, mean, std):
    latency, rng = LatencyConfig.model_validate(stated), np.random.default_rng(0)
    drawn = [draw_ms(latency, rng) for _ in range(20_000)]
    assert np.mean(drawn) == pytest.approx(mean, rel=0.01)
    assert np.std(drawn) == pytest.approx(std, rel=0.05)
