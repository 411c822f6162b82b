"""How many robots one server keeps at 5 Hz, when its model takes 80 ms a batch."""

import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.common.timing import percentiles
from benchmarks.harness.experiment import Figures
from benchmarks.serving.stand_ins import observation, our_client, our_server
from smoothrl.policies.query import Query
from smoothrl.policies.servers.openpi import RemoteBase

PERIOD_SEC = 0.2  # between a robot's requests, and its budget

_MAX_BATCH = {"batching": 64, "serial": 1}
# The robots, the cameras of each, and the seconds.
_LOADS = {
    "batching": [(32, 0, 30), (32, 3, 30), (64, 0, 10)],
    "serial": [(2, 0, 10), (3, 0, 10), (32, 0, 10)],
}


def latencies_ms(url: str, robots: int, seconds: float, cameras: int) -> np.ndarray:
    """From when each request was due to leave. The robots start at random phases."""
    obs = observation(cameras)
    bases = [our_client(url, sample_timeout_sec=60) for _ in range(robots)]
    bases[0].infer(obs)
    starts = time.monotonic() + 0.5 + np.random.default_rng(0).uniform(0, PERIOD_SEC, robots)

    def robot(base: RemoteBase, start: float) -> list[float]:
        measured = []
        tick = 0
        with contextlib.closing(base):
            while tick * PERIOD_SEC < seconds:
                due = start + tick * PERIOD_SEC
                time.sleep(max(0, due - time.monotonic()))
                base.infer(obs, Query(obs, deadline_ms=1000 * PERIOD_SEC))
                measured.append(1000 * (time.monotonic() - due))
                # As in the control loop, only the newest of the requests that fell due is sent.
                tick = max(tick + 1, math.floor((time.monotonic() - start) / PERIOD_SEC))
        return measured

    with ThreadPoolExecutor(robots) as pool:
        return np.concatenate(list(pool.map(robot, bases, starts)))


def run() -> Figures:
    rows = []
    for server, loads in _LOADS.items():
        with our_server("model.kwargs.batch_ms=80", f"--max-batch={_MAX_BATCH[server]}") as (
            url,
            _,
        ):
            for robots, cameras, seconds in loads:
                taken = latencies_ms(url, robots, seconds, cameras)
                load = {"server": server, "robots": robots, "images": cameras}
                late = int((taken > 1000 * PERIOD_SEC).sum())
                rows.append(load | {"chunks": len(taken), "late": late} | percentiles(taken))
    return {"rows": rows}
