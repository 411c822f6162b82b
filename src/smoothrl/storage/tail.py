"""Following a recording as it is written, reading each part of it once."""

import contextlib
import json
from collections import deque
from pathlib import Path

from mcap import records
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC

from smoothrl.core.protocols import Message

_BYTES_AT_ONCE = 64 << 20  # so that joining a long recording does not hold up the caller


class Tail:
    """The last frames and decisions, as the JSON that they are stored in."""

    def __init__(self, frames: int) -> None:
        self.frames: deque[Message] = deque(maxlen=frames)
        self.decisions: deque[Message] = deque(maxlen=frames)
        self._topics: dict[int, str] = {}
        self._offset = len(MCAP0_MAGIC)  # where the last whole record ends

    def read(self, path: Path) -> None:
        """The path may change, as it does when the episode is closed."""
        # The reader raises at a record that is damaged, or not yet whole.
        with contextlib.suppress(Exception), path.open("rb") as file:
            start = file.seek(self._offset)
            reader = StreamReader(file, skip_magic=True, record_size_limit=path.stat().st_size)
            for record in reader.records:
                self._offset = file.tell()
                self._keep(record)
                is_between_chunks = isinstance(record, records.MessageIndex)
                if is_between_chunks and self._offset - start >= _BYTES_AT_ONCE:
                    return

    def _keep(self, record: records.McapRecord) -> None:
        if isinstance(record, records.Channel):
            self._topics[record.id] = record.topic
        elif isinstance(record, records.Message):
            topic = self._topics[record.channel_id]
            if topic == "/frame":
                self.frames.append(json.loads(record.data))
            elif topic == "/decision":
                self.decisions.append(json.loads(record.data))
