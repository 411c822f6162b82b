"""Figures in the text format that Prometheus reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class Metric:
    """One whose name ends in _total is a counter. A map is of values by their quantile."""

    name: str
    meaning: str
    value: float | Mapping[str, float] | None  # None leaves it out


def exposition(metrics: Sequence[Metric]) -> bytes:
    class Figures(Collector):
        """The metrics as they stand, in Prometheus's own types."""

        def collect(self) -> Iterator[Any]:
            for metric in metrics:
                name = f"smoothrl_{metric.name}"
                value = metric.value
                if isinstance(value, Mapping):
                    family = SummaryMetricFamily(name, metric.meaning)
                    for quantile, number in value.items():
                        family.add_sample(name, {"quantile": quantile}, number)
                    yield family
                elif value is not None:
                    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                    yield kind(name, metric.meaning, value)

    registry = CollectorRegistry()
    registry.register(Figures())
    return generate_latest(registry)
