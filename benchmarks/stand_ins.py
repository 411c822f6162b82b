"""What the serving benchmarks start. Run as a script, it is a bare server."""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

CHUNK = np.zeros((32, 7), np.float32)


class Sleeper:
    """Takes the same time for a batch of any size, as an accelerator nearly does."""

    def __init__(self, batch_ms: float = 0) -> None:
        self._batch_ms = batch_ms

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self._batch_ms:
            time.sleep(self._batch_ms / 1000)
        return [{"actions": CHUNK + obs["state"].reshape(7)} for obs in batch]


def observation(cameras: int) -> dict[str, Any]:
    pictures = np.random.default_rng(0).integers(256, size=(cameras, 224, 224, 3), dtype=np.uint8)
    named = {f"camera_{i}": picture for i, picture in enumerate(pictures)}
    return {"state": np.zeros(7, np.float32), "prompt": "pick up the cup", **named}


@contextlib.contextmanager
def started(*arguments: Any) -> Iterator[tuple[str, int]]:
    """The address and process id of a server that says both 'ws://...' and 'ready'."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=Path(__file__).parent)
        try:
            while "ready" not in (said := Path(log.name).read_text()):
                if process.poll() is not None:
                    sys.exit(said)
                time.sleep(0.05)
            yield re.findall(r"ws://[\d.:]+", said)[0], process.pid
        finally:
            process.kill()
            process.wait()


def our_server(*options: Any) -> Any:
    return started("-m", "smoothrl", "serve", "--model", "stand_ins:Sleeper", "--port", 0, *options)


async def bare_server() -> None:
    """Unpacks each request with openpi's codec, and answers a constant chunk."""
    from openpi_client import msgpack_numpy
    from websockets.asyncio.server import serve

    async def answer(client: Any) -> None:
        await client.send(msgpack_numpy.packb({}))
        async for request in client:
            msgpack_numpy.unpackb(request)
            await client.send(msgpack_numpy.packb({"actions": CHUNK}))

    async with serve(answer, "127.0.0.1", 0, compression=None, max_size=None) as server:
        print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]} is ready", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(bare_server())
