"""A stand-in for a stock openpi server, which speaks only that protocol through openpi's codec.

Like a stock π0.5, its policy samples every chunk afresh, takes no committed actions, returns no
features, and has a horizon of 15. It is the base of `throw`, with a sampled aim and posture.

    pip install --no-deps openpi-client && python examples/openpi/stock_server.py
"""

import argparse
import asyncio
import traceback
from typing import Any

import numpy as np
from openpi_client import msgpack_numpy
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from smoothrl.tasks.throw.base import ThrowBase


class SamplingPolicy:
    def __init__(self, seed: int = 0) -> None:
        self._base, self._rng = ThrowBase(), np.random.default_rng(seed)

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        state = obs["observation/state"].copy()
        state[7:9] += self._rng.normal(0, [0.02, 0.01])  # the bin's distance (m) and bearing (rad)
        actions = self._base.infer({"state": state})["actions"][:15]
        return {"actions": actions + self._rng.normal(0, [0.01, 0.01, 0.01, 0])}


async def main(port: int, policy: SamplingPolicy) -> None:
    async def answer(client: ServerConnection) -> None:
        try:
            await client.send(msgpack_numpy.packb({}))
            async for request in client:
                await client.send(msgpack_numpy.packb(policy.infer(msgpack_numpy.unpackb(request))))
        except ConnectionClosed:
            pass
        except Exception:
            await client.send(traceback.format_exc())
            await client.close(1011)

    async with serve(answer, "127.0.0.1", port, compression=None, max_size=None) as server:
        print(f"listening on ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.port, SamplingPolicy(arguments.seed)))
