"""Scalars in TensorBoard's event files.

The format is small enough to write here, and its own writer would bring gRPC and protobuf along.
"""

import contextlib
import functools
import os
import struct
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from smoothrl.core.protocols import Message
from smoothrl.transport.prometheus import Metric

_EVERY_SEC = 1.0
_LARGEST = 3e38


class EventLog:
    """The step is the training episode's index. A full disk is for others to report."""

    def __init__(self, folder: Path, read: Callable[[], list[Metric]]) -> None:
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._read, self._guard = read, threading.Lock()
        self._read_at = 0.0
        self._step: int | None = None

    def note(self, event: Message) -> None:
        if event.get("phase") != "train" or "digest" not in event:
            return
        summary = event["digest"]
        scalars = {"episode/return": summary["env_return"], "episode/version": summary["version"]}
        scalars |= {"episode/success": summary["success"]} if summary["is_judged"] else {}
        with self._guard:
            if time.monotonic() - self._read_at >= _EVERY_SEC:
                self._read_at, scalars = time.monotonic(), scalars | self._metrics()
            self._write(summary["index"], scalars)

    def close(self) -> None:
        if self._step is not None:
            self._write(self._step + 1, self._metrics())

    def _metrics(self) -> dict[str, float]:
        scalars = {}
        for figure in self._read():
            if isinstance(figure.value, Mapping):
                for quantile, value in figure.value.items():
                    scalars[f"smoothrl/{figure.name}_p{float(quantile) * 100:.0f}"] = value
            elif figure.value is not None:
                scalars[f"smoothrl/{figure.name}"] = figure.value
        return scalars

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        """An Event is 1 time, 2 step, 3 version and 5 summary. A value is 1 tag and 2 number."""
        now = b"\x09" + struct.pack("<d", time.time())
        values = (
            _field(
                1,
                _field(1, tag.encode())
                + b"\x15"
                + struct.pack("<f", max(-_LARGEST, min(_LARGEST, value))),
            )
            for tag, value in scalars.items()
        )
        start = _record(now + _field(3, b"brain.Event:2")) if self._step is None else b""
        self._step = step
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(start + _record(now + b"\x10" + _varint(step) + _field(5, b"".join(values))))


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked."""
    crc, table = 0xFFFFFFFF, _table()
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _table() -> list[int]:
    return [
        functools.reduce(lambda c, _: c >> 1 ^ 0x82F63B78 * (c & 1), range(8), i)
        for i in range(256)
    ]
