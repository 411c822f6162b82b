"""How many robots one server keeps at 5 Hz, when its model takes 80 ms a batch."""

import argparse
import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from stand_ins import observation, our_server

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.policies.query import Query
from smoothrl.policies.servers.openpi import RemoteBase

PERIOD_SEC = 0.2  # between a robot's requests, and its budget


def latencies_ms(url: str, robots: int, seconds: float, cameras: int) -> np.ndarray:
    """From when each request was due to leave. The robots start at random phases."""
    obs = observation(cameras)
    bases = [
        RemoteBase(ModelConfig(path=url), AsyncConfig(sample_timeout_sec=60), print)
        for _ in range(robots)
    ]
    bases[0].infer(obs)
    starts = time.monotonic() + 0.5 + np.random.default_rng(0).uniform(0, PERIOD_SEC, robots)

    def robot(base: RemoteBase, start: float) -> list[float]:
        measured, tick = [], 0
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=30, help="for 32 robots; a third for others"
    )
    seconds = parser.parse_args().seconds
    print("| Server | Robots | Images each | Chunks | Late | p50 | Worst |\n" + "|---" * 7 + "|")
    cases = {"batching": [(32, 0), (32, 3), (64, 0)], "serial": [(2, 0), (3, 0), (32, 0)]}
    for name, loads in cases.items():
        with our_server(
            "model.kwargs.batch_ms=80", "--max-batch", 1 if name == "serial" else 64
        ) as (url, _):
            for robots, cameras in loads:
                is_headline = name == "batching" and robots == 32
                ms = latencies_ms(url, robots, seconds / (1 if is_headline else 3), cameras)
                late = (ms > 1000 * PERIOD_SEC).sum()
                print(
                    f"| {name} | {robots} | {cameras} | {len(ms)} | {late} "
                    f"| {np.median(ms):.0f} ms | {ms.max():.0f} ms |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
