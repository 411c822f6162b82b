"""What the timed experiments report."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.harness.experiment import Figures

_COLD_CALLS = 50  # which are not counted
_CALLS = 400


def round_trips_ms(call: Callable[[], object], pause_sec: float = 0) -> list[float]:
    taken = []
    for _ in range(_COLD_CALLS + _CALLS):
        if pause_sec:
            time.sleep(pause_sec)
        started = time.perf_counter()
        call()
        taken.append(1000 * (time.perf_counter() - started))
    return taken[_COLD_CALLS:]


def percentiles(milliseconds: Sequence[float]) -> Figures:
    p50, p99, worst = np.quantile(milliseconds, [0.5, 0.99, 1]).tolist()
    return {"p50_ms": p50, "p99_ms": p99, "worst_ms": worst}


def tick_figures(summary: Figures) -> Figures:
    """How well the control loop kept time, from a run's summary."""
    lateness = summary["tick_lateness_ms"]
    counts = ("ticks", "missed_ticks", "starved_ticks", "late_chunks")
    return {
        **{name: summary[name] for name in counts},
        "p50_ms": lateness["p50"],
        "p99_ms": lateness["p99"],
        "worst_ms": lateness["max"],
    }
