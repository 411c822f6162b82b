"""Writing files so that a kill leaves either the old one or the new one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from smoothrl.core.errors import InputError, SmoothRLError

Tensors = dict[str, NDArray[Any]]


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise SmoothRLError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def check_format(path: Path, found: Any, supported: int) -> None:
    if found != supported:
        raise InputError(
            f"{path} has format version {found}, and this smoothrl reads {supported}; upgrade it"
        )


def write_tensors(path: Path, kind: str, version: int, tensors: Tensors, about: Any) -> None:
    """A safetensors file whose metadata says what it is."""
    header = json.dumps({"kind": kind, "format": version, "about": about})
    packed = {name: np.require(value, requirements="C") for name, value in tensors.items()}
    write_bytes(path, save(packed, {"smoothrl": header}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[Tensors, Any]:
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})["smoothrl"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        if header["kind"] != kind:
            raise ValueError(f"it is a {header['kind']}")
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a readable {kind}: {error}") from None
    check_format(path, header["format"], version)
    return tensors, header["about"]
