"""Durations, counted in bins of two significant digits. A bin's key is its upper edge, in µs."""

import math
from collections import Counter
from collections.abc import Iterable

Histogram = dict[str, int]


def histogram(durations_ns: Iterable[int]) -> Histogram:
    bins = Counter[str]()
    durations_us = Counter([math.ceil(ns / 1000) for ns in durations_ns])
    for duration_us, count in durations_us.items():
        bins[str(_bin_us(duration_us))] += count
    return dict(bins)


def quantiles_ms(histograms: Iterable[Histogram]) -> dict[str, float]:
    """`p50`, `p99` and `max` of them all together. They are 0 where there is nothing."""
    counts: Counter[str] = Counter()
    for one in histograms:
        counts.update(one)
    edges = sorted((int(edge), count) for edge, count in counts.items())

    def quantile(share: float) -> float:
        wanted = share * counts.total()
        below = 0
        for edge_us, count in edges:
            below += count
            if below >= wanted:
                return edge_us / 1000
        return 0.0

    return {"p50": quantile(0.5), "p99": quantile(0.99), "max": quantile(1)}


def _bin_us(duration_us: int) -> int:
    width: int = 10 ** max(0, len(str(duration_us)) - 2)
    return math.ceil(duration_us / width) * width
