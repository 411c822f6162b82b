"""The channel between the robot and its inference process: shared memory, and a socket for notices.

A message is written into a slot, and only then announced. The slot stays the reader's until the
last of its arrays is let go of, so no read is torn. The memory has no name, so the system takes it
back when the last process that maps it has gone, however that happened.
"""

import contextlib
import mmap
import os
import select
import socket
import struct
import tempfile
import time
import weakref

import numpy as np

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Message
from smoothrl.core.timing import MILLISECOND_NS, WallClock
from smoothrl.transport.codec import decode, encode_apart

_NOTICE = struct.Struct("!HQQ")  # the slot, and where in it the message's msgpack starts and ends
_START = 64  # a slot's first byte is 0 while it is free, or else one of these:
_SENT, _LENT = 1, 2
_SMALLEST = 1 << 16
_MOST_SLOTS = 32
_WATCH_NS = 200_000
_UNWATCHED = 32  # waits, after one that was watched in vain


class SharedChannel:
    """It has no thread. A slot is made for the first message of its size, and then used again."""

    def __init__(self, connection: socket.socket, peer: str, queue_size: int = 1024) -> None:
        connection.settimeout(None)  # a library, such as rospy, may have set a default one
        self._socket, self._peer = connection, peer
        self._most = min(queue_size, _MOST_SLOTS)
        self._most_lent = min(self._most - 1, 3)
        self._ours: list[mmap.mmap] = []
        self._theirs: dict[int, mmap.mmap] = {}
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self._unwatched = 0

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
        descriptor = None
        if number == len(self._ours) or len(self._ours[number]) < end:
            descriptor = _memory(size := max(_SMALLEST, 2 * end))
            self._ours[number : number + 1] = [mmap.mmap(descriptor, size)]
        slot = self._ours[number]
        for offset, array in arrays:
            slot[offset : offset + array.nbytes] = np.ascontiguousarray(array).view(np.uint8).data
        slot[start:end], slot[0] = packed, _SENT
        try:
            if descriptor is None:
                self._socket.send(_NOTICE.pack(number, start, end))
            else:
                socket.send_fds(self._socket, [_NOTICE.pack(number, start, end)], [descriptor])
        except OSError:
            pass
        if descriptor is not None:
            os.close(descriptor)

    def receive(self, until_ns: int | None = None) -> Message | None:
        if not (self._watch(until_ns) or until_ns is None or self._wait_for_notice(until_ns)):
            return None
        try:
            notice, descriptors, *_ = socket.recv_fds(self._socket, _NOTICE.size, 1)
            number, start, end = _NOTICE.unpack(notice)
        except (OSError, struct.error):
            raise ChannelClosed(f"the {self._peer} process has gone") from None
        for descriptor in descriptors:
            self._theirs[number] = mmap.mmap(descriptor, 0)
            os.close(descriptor)
        slot = self._theirs[number]
        is_kept = sum(other[0] == _LENT for other in self._theirs.values()) >= self._most_lent
        if is_kept or start == _START:  # somebody keeps what they are sent, or all of it is small
            packed, arrays, slot[0] = slot[start:end], bytearray(slot[:start]), 0
            return decode(packed, arrays)
        lent, slot[0] = np.frombuffer(slot, np.uint8), _LENT
        weakref.finalize(lent, slot.__setitem__, 0, 0)
        return decode(slot[start:end], lent)

    def close(self, flush_sec: float = 0.0) -> None:
        """What was sent has left already."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._ours, self._theirs = [], {}

    def _free_slot(self) -> int | None:
        free = next((i for i, slot in enumerate(self._ours) if not slot[0]), len(self._ours))
        return free if free < self._most else None

    def _watch(self, until_ns: int | None) -> bool:
        """Stay awake for a quick peer: waking an idle core takes longer than all the copying."""
        now_ns = time.monotonic_ns()
        if self._unwatched or (until_ns is not None and until_ns - now_ns < _WATCH_NS):
            self._unwatched = max(0, self._unwatched - 1)
            return False
        while not self._poll.poll(0):
            if time.monotonic_ns() - now_ns > _WATCH_NS:
                self._unwatched = _UNWATCHED
                return False
        return True

    def _wait_for_notice(self, until_ns: int) -> bool:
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
