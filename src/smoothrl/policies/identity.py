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
_MOST_FILES = 2000  # looked at in one folder, which may also hold a dataset
_BLOCKS = 16  # read from each file
_BLOCK_BYTES = 65_536


def identity(base: Any, model: ModelConfig) -> Message:
    """Only what is known. Of a stock openpi server, that is nothing."""
    if isinstance(base, ServerBase):
        return base.identity
    kind = type(unwrapped(base))
    known = {"class": kind.__name__} | named_in(model.path)
    if not kind.__module__.startswith(("__main__", "__mp_main__", "smoothrl")):
        known["module"] = kind.__module__.rpartition(".")[2]
    if model.weights:
        known["fine_tuning"] = b"".join(_fingerprints(model.weights)).hex()[:16]
    paths = _paths_of_weights(model).values()
    weights = [each for path in paths for each in _fingerprints(path)]
    if weights:
        known["weights"] = hashlib.sha256(b"".join(sorted(weights))).hexdigest()[:16]
    return known


def weight_arguments(model: ModelConfig) -> list[str]:
    """The keys of `model.kwargs` whose files the identity has a fingerprint of."""
    return [key for key, path in _paths_of_weights(model).items() if _fingerprints(path)]


def _paths_of_weights(model: ModelConfig) -> dict[str, str]:
    """By argument. Any other folder among them may be one that the base writes to."""
    texts = {key: value for key, value in model.kwargs.items() if isinstance(value, str)}
    return {
        key: text
        for key, text in ({"model": model.path} | texts).items()
        if text and (_SOURCE.search(key) or Path(text).suffix in _WEIGHTS)
    }


def _fingerprints(path: str) -> list[bytes]:
    found = []
    with suppress(OSError, ValueError):
        place = Path(path).expanduser()
        files = islice(place.rglob("*"), _MOST_FILES) if place.is_dir() else [place]
        for file in files:
            if file.suffix in _WEIGHTS and file.is_file():
                found.append(_fingerprint(file))
    return found


def _fingerprint(file: Path) -> bytes:
    """From blocks spread over the file, so that gigabytes take no time."""
    size = file.stat().st_size
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            opened.seek(start)
            digest.update(opened.read(_BLOCK_BYTES))
    return digest.digest()
