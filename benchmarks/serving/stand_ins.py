"""The models, servers and observations of the experiments that time a request."""

import contextlib
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.processes import SMOOTHRL, running
from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.policies.servers.openpi import RemoteBase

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
def our_server(*options: str) -> Iterator[tuple[str, int]]:
    """Its address and its process id, once it is ready."""
    command = [*SMOOTHRL, "serve", "--model", f"{__name__}:Sleeper", "--port=0", *options]
    with (
        tempfile.NamedTemporaryFile() as log,
        running(command, stdout=log, stderr=log) as server,
    ):
        said = ""
        while "ready" not in said:
            if server.poll() is not None:
                sys.exit(Path(log.name).read_text())
            time.sleep(0.05)
            said = Path(log.name).read_text()
        yield re.findall(r"ws://[\d.:]+", said)[0], server.pid


def our_client(url: str, **timeouts: float) -> RemoteBase:
    return RemoteBase(ModelConfig(path=url), AsyncConfig(**timeouts), print)
