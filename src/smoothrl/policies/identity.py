"""What tells one base from another, wherever it has been moved to."""

import hashlib
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from smoothrl.config.schema import ModelConfig
from smoothrl.core.protocols import Message
from smoothrl.policies.precision import unwrapped
from smoothrl.policies.servers.server import ServerBase
from smoothrl.records.changes import named_in

_WEIGHTS = {".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".npz", ".onnx", ".msgpack", ".gguf"}
_SOURCE = re.compile("model|weights|checkpoint|ckpt|pretrained|policy")
_MOST_FILES, _BLOCKS, _BLOCK_BYTES = 2000, 16, 65_536


def identity(base: Any, model: ModelConfig) -> Message:
    """Only what is known. Of a stock openpi server, that is nothing."""
    if isinstance(base, ServerBase):
        return base.identity
    kind = type(unwrapped(base))
    known = {"class": kind.__name__} | named_in(model.path)
    if not kind.__module__.startswith(("__main__", "__mp_main__", "smoothrl")):
        known["module"] = kind.__module__.rpartition(".")[2]
    # Any other folder among the arguments may be one that the base writes to.
    stated = {"model": model.path} | {k: v for k, v in model.kwargs.items() if isinstance(v, str)}
    paths = [
        v for k, v in stated.items() if v and (_SOURCE.search(k) or Path(v).suffix in _WEIGHTS)
    ]
    if model.weights:
        known["fine_tuning"] = b"".join(_fingerprints(model.weights)).hex()[:16]
    if weights := [fingerprint for path in paths for fingerprint in _fingerprints(path)]:
        known["weights"] = hashlib.sha256(b"".join(sorted(weights))).hexdigest()[:16]
    return known


def _fingerprints(path: str) -> list[bytes]:
    """From blocks spread over each file of weights, so that gigabytes take no time."""
    found = []
    with suppress(OSError, ValueError):
        place = Path(path).expanduser()
        for file in islice(place.rglob("*"), _MOST_FILES) if place.is_dir() else [place]:
            if file.suffix in _WEIGHTS and file.is_file():
                size, digest = file.stat().st_size, hashlib.sha256()
                with file.open("rb") as opened:
                    for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
                        opened.seek(start)
                        digest.update(opened.read(_BLOCK_BYTES))
                found.append(digest.digest())
    return found
