"""Following a recording as it is written, reading each part of it once."""

import contextlib
import io
import json
import struct
from collections import deque
from pathlib import Path

from mcap.records import Channel
from mcap.records import Message as Record
from mcap.stream_reader import StreamReader

from smoothrl.core.protocols import Message

_HEADER = struct.Struct("<BQ")  # of each record: its kind and its length
_MAGIC_BYTES = 8
_AT_ONCE = 64 << 20


class Tail:
    """The last frames and decisions, as the JSON that they are stored in."""

    def __init__(self, frames: int) -> None:
        self.frames: deque[Message] = deque(maxlen=frames)
        self.decisions: deque[Message] = deque(maxlen=frames)
        self._topics: dict[int, str] = {}
        self._offset = _MAGIC_BYTES

    def read(self, path: Path) -> None:
        """The path may change, as it does when the episode is closed."""
        records = io.BytesIO()
        with contextlib.suppress(OSError, struct.error), path.open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(self._offset)
            while records.tell() < _AT_ONCE:
                length = _HEADER.unpack(header := file.read(_HEADER.size))[1]
                if file.tell() + length > size:
                    break
                records.write(header + file.read(length))
        self._offset += records.tell()
        records.seek(0)
        with contextlib.suppress(Exception):  # it ends in mid-file, or the file is damaged
            for record in StreamReader(records, skip_magic=True).records:
                if isinstance(record, Channel):
                    self._topics[record.id] = record.topic
                elif isinstance(record, Record):
                    kept = {"/frame": self.frames, "/decision": self.decisions}
                    if (topic := self._topics[record.channel_id]) in kept:
                        kept[topic].append(json.loads(record.data))
