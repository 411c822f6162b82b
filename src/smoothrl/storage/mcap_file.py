"""Writing and reading an indexed MCAP file, made of the `mcap` package's records.

That package takes longer over a frame's four messages than the control loop does over the frame.
So messages and their indexes are packed here, and only the other records are left to it.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from typing import IO, Any

import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream
from mcap.writer import MCAP0_MAGIC

_CHUNK_SIZE = 1 << 20  # bytes, past which a chunk ends by itself
_MESSAGE, _INDEX, _FOOTER = (struct.Struct(form) for form in ("<BQHIQQ", "<BQHI", "<BQQQ"))
_RECORD = struct.Struct("<BQ")
_PREFIX = _RECORD.size  # bytes of a record's opcode and length
_MESSAGE_CODE, _MESSAGE_SIZE = int(Opcode.MESSAGE), _MESSAGE.size - _PREFIX


class McapFile:
    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0  # of the messages so far, which is also the next one's sequence number
        self._file, self._size, self._crc = file, 0, 0
        self._schemas: list[records.Schema] = []
        self._channels: list[records.Channel] = []
        self._chunks: list[records.ChunkIndex] = []
        self._counts = Counter[int]()
        self._chunk = bytearray()
        self._indexes: dict[int, list[int]] = {}  # by channel: each message's time, then its place
        self._write(MCAP0_MAGIC + _packed(records.Header(profile="", library="smoothrl")))

    def add_schema(self, name: str, encoding: str, data: bytes) -> int:
        schema = records.Schema(id=len(self._schemas) + 1, name=name, encoding=encoding, data=data)
        self._schemas.append(schema)
        self._chunk += _packed(schema)
        return schema.id

    def add_channel(self, topic: str, encoding: str, schema: int) -> int:
        channel = records.Channel(len(self._channels) + 1, topic, encoding, {}, schema)
        self._channels.append(channel)
        self._chunk += _packed(channel)
        return channel.id

    def add_message(self, channel: int, time_ns: int, data: bytes) -> None:
        chunk, size = self._chunk, _MESSAGE_SIZE + len(data)
        self._indexes.setdefault(channel, []).extend((time_ns, len(chunk)))
        chunk += _MESSAGE.pack(_MESSAGE_CODE, size, channel, self.count, time_ns, time_ns)
        chunk += data
        self.count += 1
        if len(chunk) > _CHUNK_SIZE:
            self._end_chunk()

    def flush(self) -> None:
        """End a chunk, and hand it to the file."""
        self._end_chunk()
        self._file.flush()

    def finish(self) -> None:
        self._end_chunk()
        self._write(_packed(records.DataEnd(self._crc)))
        statistics = records.Statistics(
            message_count=self.count,
            channel_message_counts=self._counts,
            message_start_time=min((chunk.message_start_time for chunk in self._chunks), default=0),
            message_end_time=max((chunk.message_end_time for chunk in self._chunks), default=0),
            schema_count=len(self._schemas),
            channel_count=len(self._channels),
            chunk_count=len(self._chunks),
            attachment_count=0,
            metadata_count=0,
        )
        groups = {
            Opcode.SCHEMA: _packed(*self._schemas),
            Opcode.CHANNEL: _packed(*self._channels),
            Opcode.STATISTICS: _packed(statistics),
            Opcode.CHUNK_INDEX: _packed(*self._chunks),
        }
        start, self._crc, offsets = self._size, 0, []
        for opcode, group in groups.items():
            offsets.append(records.SummaryOffset(opcode, self._size, len(group)))
            self._write(group)
        footer = _FOOTER.pack(Opcode.FOOTER, _FOOTER.size - _PREFIX + 4, start, self._size)
        self._write(_packed(*offsets) + footer)
        self._write(struct.pack("<I", self._crc) + MCAP0_MAGIC)

    def _end_chunk(self) -> None:
        if not self._indexes:
            return
        times = [time_ns for index in self._indexes.values() for time_ns in index[::2]]
        data = zstandard.compress(self._chunk, level=1)
        span = {"message_start_time": min(times), "message_end_time": max(times)}
        span["uncompressed_size"] = len(self._chunk)
        start, crc = self._size, zlib.crc32(self._chunk)
        self._write(_packed(records.Chunk("zstd", data, uncompressed_crc=crc, **span)))
        end, offsets = self._size, {}
        for channel, index in self._indexes.items():
            offsets[channel], entries = self._size, struct.pack(f"<{len(index)}Q", *index)
            size = _INDEX.size - _PREFIX + len(entries)
            self._write(_INDEX.pack(Opcode.MESSAGE_INDEX, size, channel, len(entries)) + entries)
            self._counts[channel] += len(index) // 2
        place = records.ChunkIndex(
            chunk_start_offset=start,
            chunk_length=end - start,
            message_index_offsets=offsets,
            message_index_length=self._size - end,
            compression="zstd",
            compressed_size=len(data),
            **span,
        )
        self._chunks.append(place)
        self._chunk, self._indexes = bytearray(), {}

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._size, self._crc = self._size + len(data), zlib.crc32(data, self._crc)


def read_messages(file: IO[bytes], size: int) -> Iterator[tuple[str, str, int, bytes]]:
    """Each one's topic, schema, sequence number and data. It raises at the first damage."""
    schemas: dict[int, str] = {0: ""}
    channels: dict[int, tuple[str, str]] = {}
    for chunk in _chunks(file, size):
        at = 0
        while at < len(chunk):
            opcode, length = _RECORD.unpack_from(chunk, at)
            start, at = at, at + _PREFIX + length
            if opcode == _MESSAGE_CODE:
                channel, sequence = _MESSAGE.unpack_from(chunk, start)[2:4]
                topic, name = channels[channel]
                yield topic, name, sequence, chunk[start + _MESSAGE.size : at]
            elif opcode == Opcode.SCHEMA:
                schema = _unpacked(records.Schema, chunk[start + _PREFIX : at])
                schemas[schema.id] = schema.name
            elif opcode == Opcode.CHANNEL:
                new = _unpacked(records.Channel, chunk[start + _PREFIX : at])
                channels[new.id] = new.topic, schemas[new.schema_id]


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """The records of each chunk, once its checksum has been tested."""

    def take(count: int) -> bytes:
        if count > size or len(data := file.read(count)) < count:
            raise EOFError("it ends too early")
        return data

    if take(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
        raise ValueError("it is no MCAP file")
    opcode, crc = 0, zlib.crc32(MCAP0_MAGIC)
    while opcode != Opcode.FOOTER:
        opcode, length = _RECORD.unpack(prefix := take(_PREFIX))
        body = take(length)
        if opcode == Opcode.CHUNK:
            chunk = _unpacked(records.Chunk, body)
            yield get_chunk_data_stream(chunk, validate_crc=True)[0].read(chunk.uncompressed_size)
        elif opcode == Opcode.DATA_END and int.from_bytes(body, "little") not in (0, crc):
            raise ValueError("its checksum does not match")
        elif opcode in (Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL):
            yield prefix + body
        crc = zlib.crc32(body, zlib.crc32(prefix, crc))
    if take(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
        raise ValueError("its end is damaged")


def _unpacked(kind: Any, body: bytes) -> Any:
    return kind.read(ReadDataStream(BytesIO(body)))


def _packed(*parts: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for part in parts:
        part.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]
