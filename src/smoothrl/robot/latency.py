"""The least time that a reply takes, where that is simulated."""

import math
from typing import Protocol

import numpy as np

from smoothrl.config.schema import LatencyConfig, TimingConfig
from smoothrl.core.protocols import Clock
from smoothrl.core.timing import MILLISECOND_NS


class Latency(Protocol):
    """How long each reply is held back."""

    def draw_ns(self, rng: np.random.Generator) -> int: ...


class FixedLatency:
    """The same for every reply."""

    def __init__(self, latency_ns: int) -> None:
        self._latency_ns = latency_ns

    def draw_ns(self, rng: np.random.Generator) -> int:
        return self._latency_ns


class DrawnLatency:
    """As `timing.latency_ms` says."""

    def __init__(self, stated: LatencyConfig) -> None:
        self._stated = stated

    def draw_ns(self, rng: np.random.Generator) -> int:
        return round(draw_ms(self._stated, rng) * MILLISECOND_NS)


def latency_for(timing: TimingConfig, clock: Clock) -> Latency:
    if timing.latency_ms:
        return DrawnLatency(timing.latency_ms)
    if clock.is_real_time:  # the base's own is all there is
        return FixedLatency(0)
    return FixedLatency(timing.frames.duration_ns(timing.budget))  # on time, to the nanosecond


def draw_ms(latency: LatencyConfig, rng: np.random.Generator) -> float:
    if latency.mean is None:
        drawn = rng.uniform(latency.low or 0, latency.high or 0)
    elif latency.std:
        variance = math.log1p((latency.std / latency.mean) ** 2)
        drawn = rng.lognormal(math.log(latency.mean) - variance / 2, math.sqrt(variance))
    else:
        drawn = latency.mean
    if rng.random() < latency.spike_rate:
        drawn += rng.uniform(0, latency.spike)
    return drawn
