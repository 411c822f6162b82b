"""Writing files so that a kill leaves either the old one or the new one."""

import errno
import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from smoothrl.core.errors import DiskFull, FolderGone, InputError, NewerFormat, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.records.schema import Schema

Tensors = dict[str, NDArray[Any]]

_runs: set[Path] = set()  # the run folders that this process has seen


def never_recreate(run: Path) -> None:
    _runs.add(run.absolute())


def check_not_moved(path: Path) -> None:
    """Raise if this is in a run folder that is no longer there."""
    path = path.absolute()
    for run in _runs.intersection([path, *path.parents]):
        if not run.exists():
            raise FolderGone(
                f"the run's folder {run} was moved or deleted, so the run has stopped; if it was "
                "moved, its episodes are in it, and train --resume goes on from the new place"
            ) from None


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        check_not_moved(folder)
        folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file that could not be written, and tell a full disk from other causes."""
    try:
        yield
    except OSError as error:
        check_not_moved(path)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(f"the disk is full: cannot write {path}; free some space") from error
        raise SmoothRLError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def atomic(path: Path, syncs_folder: bool = True) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            make_folder(path.parent)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if syncs_folder:
                settle(partial, path)
            else:
                partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def settle(partial: Path, path: Path) -> None:
    """Give a whole file its name, in a way that outlasts a power cut."""
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system syncs a folder
            os.fsync(folder)
    finally:
        os.close(folder)


def open_to_lock(path: Path) -> BinaryIO:
    """NFS gives an exclusive lock only on a file that is open for writing."""
    return path.open("r+b") if os.access(path, os.W_OK) else path.open("rb")


def try_lock(descriptor: int, is_shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def append_line(path: Path, schema: Schema, values: Message) -> None:
    """One write, so that several processes can append without a lock."""
    with writing(path), path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        line = dumped(schema, schema.write(values)) + b"\n"
        if is_torn:
            line = b"\n" + line
        if file.write(line) != len(line):
            raise OSError(errno.ENOSPC, "")
        os.fsync(file.fileno())


def stamp() -> str:
    """The time, for a line of a log."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def dumped(schema: Schema, record: Message, indent: int | None = None) -> bytes:
    """JSON, with the format version first."""
    text = json.dumps({"format": schema.version, **record}, indent=indent)
    if indent:
        text += "\n"
    return text.encode()


def write_record(path: Path, schema: Schema, values: Message, indent: int | None = None) -> None:
    write_bytes(path, dumped(schema, schema.write(values), indent))


def read_record(path: Path, schema: Schema, data: bytes | None = None) -> Message:
    """From the file, or from this part of it. Raises OSError, ValueError or NewerFormat."""
    record = json.loads(path.read_bytes() if data is None else data)
    if not isinstance(record, dict) or "format" not in record:
        raise ValueError("it has no format version")
    check_format(path, record["format"], schema.version)
    return schema.read(record)


def sha256_of(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def check_format(path: Path, found: Any, supported: int) -> None:
    """`supported` is the newest version. All older ones are read too."""
    if found not in range(1, supported + 1):
        raise NewerFormat(
            f"{path} has format version {found}, and this smoothrl reads {supported}; upgrade it"
        )


def write_tensors(path: Path, schema: Schema, tensors: Tensors, about: Message) -> None:
    """A safetensors file whose metadata says what it is, and holds a checksum of it all."""
    packed = {name: np.require(value, requirements="C") for name, value in tensors.items()}
    header: Message = {"kind": schema.name, "format": schema.version}
    header["about"] = schema.write(about)
    header["sha256"] = _checksum(packed, header["about"])
    write_bytes(path, save(packed, {"smoothrl": json.dumps(header)}))


def read_tensors(path: Path, schema: Schema) -> tuple[Tensors, Message]:
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})["smoothrl"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        if header["kind"] != schema.name:
            raise ValueError(f"it is a {header['kind']}")
        check_format(path, header["format"], schema.version)
        if header["sha256"] != _checksum(tensors, header["about"]):
            raise ValueError("its checksum does not match")
        return tensors, schema.read(header["about"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable {schema.name}: {error}") from None


def _checksum(tensors: Tensors, about: Any) -> str:
    checksum = hashlib.sha256(json.dumps(about).encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        checksum.update(tensor.data)
    return checksum.hexdigest()
