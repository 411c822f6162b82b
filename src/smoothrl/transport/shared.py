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
_START = 64  # where in a slot the arrays begin. Its first byte is its state:
_FREE = 0
_SENT = 1  # and not yet read
_LENT = 2  # the reader's arrays are views of it
_MIN_SLOT_BYTES = 1 << 16  # so that a slot of small messages is never made again
_MAX_SLOTS = 32  # each of which may hold pictures
_MAX_LENT = 3  # slots, beyond which a reader that keeps its messages gets copies
_WATCH_NS = 200_000  # of staying awake for a message, about what waking a core takes
_UNWATCHED = 32  # waits, after one that was watched in vain


class SharedChannel:
    """It has no thread. A slot is made for the first message of its size, and then used again."""

    def __init__(self, connection: socket.socket, peer: str, queue_size: int = 1024) -> None:
        connection.settimeout(None)  # a library, such as rospy, may have set a default one
        self._socket = connection
        self._peer = peer
        self._max_slots = min(queue_size, _MAX_SLOTS)
        self._max_lent = min(self._max_slots - 1, _MAX_LENT)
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
        number = self._await_free_slot()
        if number is None:
            return  # `receive` reports a peer that has gone
        is_too_small = number == len(self._ours) or len(self._ours[number]) < end
        descriptor = self._make_slot(number, 2 * end) if is_too_small else None
        slot = self._ours[number]
        for offset, array in arrays:
            slot[offset : offset + array.nbytes] = np.ascontiguousarray(array).view(np.uint8).data
        slot[start:end] = packed
        slot[0] = _SENT
        self._announce(_NOTICE.pack(number, start, end), descriptor)

    def receive(self, until_ns: int | None = None) -> Message | None:
        is_there = self._watch(until_ns)
        if not is_there and until_ns is not None and not self._wait_for_notice(until_ns):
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
        packed = slot[start:end]
        is_kept = sum(other[0] == _LENT for other in self._theirs.values()) >= self._max_lent
        if is_kept or start == _START:  # somebody keeps what they are sent, or all of it is small
            copy = bytearray(slot[:start])
            slot[0] = _FREE
            return decode(packed, copy)
        lent = np.frombuffer(slot, np.uint8)
        slot[0] = _LENT
        weakref.finalize(lent, slot.__setitem__, 0, _FREE)
        return decode(packed, lent)

    def close(self, flush_sec: float = 0.0) -> None:
        """What was sent has left already."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._ours = []
        self._theirs = {}

    def _await_free_slot(self) -> int | None:
        """Its number, which may be that of one yet to be made. None if the peer has gone."""
        while True:
            for number, slot in enumerate(self._ours):
                if slot[0] == _FREE:
                    return number
            if len(self._ours) < self._max_slots:
                return len(self._ours)
            if not self.is_open:
                return None
            time.sleep(0.001)

    def _make_slot(self, number: int, size: int) -> int:
        """In place of any that has this number. Returns its descriptor, for the peer."""
        size = max(_MIN_SLOT_BYTES, size)
        descriptor = _memory(size)
        slot = mmap.mmap(descriptor, size)
        if number < len(self._ours):
            self._ours[number] = slot
        else:
            self._ours.append(slot)
        return descriptor

    def _announce(self, notice: bytes, descriptor: int | None) -> None:
        with contextlib.suppress(OSError):
            if descriptor is None:
                self._socket.send(notice)
            else:
                socket.send_fds(self._socket, [notice], [descriptor])
        if descriptor is not None:
            os.close(descriptor)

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
