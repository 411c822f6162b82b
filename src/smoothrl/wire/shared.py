"""The channel between the robot and its inference process: shared memory, and a socket to ring.

A message is written into a slot, and only then announced. The slot stays the reader's until it has
copied the message out, so no read is torn. The memory has no name, so the system takes it back when
the last process that maps it has gone, however that happened.
"""

import contextlib
import mmap
import os
import select
import socket
import struct
import tempfile
import time

import numpy as np

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.interfaces import Message
from smoothrl.core.timing import MILLISECOND_NS, WallClock
from smoothrl.wire.codec import decode, encode_apart

_BELL = struct.Struct("!HQQ")  # the slot, and where in it the message's msgpack starts and ends
_START = 64  # the first byte says whether the slot is the reader's
_SMALLEST = 1 << 16
_MOST_SLOTS = 32


class SharedChannel:
    """It has no thread. A slot is made for the first message of its size, and then used again."""

    def __init__(self, connection: socket.socket, peer: str, queue_size: int = 1024) -> None:
        self._socket, self._peer = connection, peer
        self._most = min(queue_size, _MOST_SLOTS)
        self._ours: list[mmap.mmap] = []
        self._theirs: dict[int, mmap.mmap] = {}
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    @property
    def is_open(self) -> bool:
        return not any(events & ~select.POLLIN for _, events in self._poll.poll(0))

    def send(self, message: Message) -> None:
        packed, arrays, start = encode_apart(message, _START)
        end = start + len(packed)
        while (number := self._free_slot()) is None:
            if not self.is_open:
                return  # `receive` reports a peer that has gone
            time.sleep(0.001)
        with contextlib.ExitStack() as stack:
            descriptors = []
            if number == len(self._ours) or len(self._ours[number]) < end:
                size = max(_SMALLEST, 2 * end)
                descriptors.append(_memory(size))
                stack.callback(os.close, descriptors[0])
                self._ours[number : number + 1] = [mmap.mmap(descriptors[0], size)]
            slot = self._ours[number]
            for offset, array in arrays:
                np.ndarray(array.shape, array.dtype, slot, offset)[...] = array
            slot[start:end], slot[0] = packed, 1
            bell = _BELL.pack(number, start, end)
            with contextlib.suppress(OSError):
                if descriptors:
                    socket.send_fds(self._socket, [bell], descriptors)
                else:
                    self._socket.send(bell)

    def receive(self, until_ns: int | None = None) -> Message | None:
        if until_ns is not None and not self._is_rung(until_ns):
            return None
        try:
            bell, descriptors, *_ = socket.recv_fds(self._socket, _BELL.size, 1)
            number, start, end = _BELL.unpack(bell)
        except (OSError, struct.error):
            raise ChannelClosed(f"the {self._peer} process has gone") from None
        for descriptor in descriptors:
            self._theirs[number] = mmap.mmap(descriptor, 0)
            os.close(descriptor)
        slot = self._theirs[number]
        message = decode(slot[start:end], slot)
        slot[0] = 0
        return message

    def close(self, flush_sec: float = 0.0) -> None:
        """What was sent has left already."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._ours, self._theirs = [], {}

    def _free_slot(self) -> int | None:
        free = next((i for i, slot in enumerate(self._ours) if not slot[0]), len(self._ours))
        return free if free < self._most else None

    def _is_rung(self, until_ns: int) -> bool:
        """Polling counts whole milliseconds, so the rest is slept."""
        if self._poll.poll(max(0, until_ns - time.monotonic_ns()) // MILLISECOND_NS):
            return True
        WallClock().sleep_until(until_ns)
        return bool(self._poll.poll(0))


def _memory(size: int) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("smoothrl")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor
