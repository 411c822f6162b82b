"""One episode as one MCAP file, written while it happens.

`/frame`, `/decision` and `/episode` are JSON, which any MCAP viewer plots. `/observation` and
`/embeddings` are msgpack, for their arrays, and come just before their decision. So is `/pictures`,
what the cameras saw after the last frame, and `/seen`, a frame's own observation, if
those are kept. `/episode` has the format version and the episode's own
fields, and the last one counts. Messages are numbered without gaps, in chunks with a checksum each,
so a reader knows how far it can trust a file.
"""

import json
from pathlib import Path
from typing import IO, Any

from mcap.records import Channel
from mcap.records import Message as Record
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from smoothrl.core.episode import Decision, Episode, Frame
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.schema import Matrix, Schema, Vector
from smoothrl.storage.files import atomic, check_format
from smoothrl.storage.schemas import DECISION, EPISODE, FRAME, read_episode_record
from smoothrl.transport.codec import decode, encode

_VECTOR = {"type": "array", "items": {"type": "number"}}
_JSON_TYPES: dict[Any, Message] = {
    **{kind: {"type": "string"} for kind in (str, str | None)},
    **{kind: {"type": "boolean"} for kind in (bool, bool | None)},
    Vector: _VECTOR,
    Matrix: {"type": "array", "items": _VECTOR},
}
_ARRAYS = ("observation", "embeddings", "pictures", "seen")


class EpisodeWriter:
    def __init__(self, file: IO[bytes], started_unix_ns: int) -> None:
        self._writer = writer = Writer(file, enable_data_crcs=True)
        writer.start(library="smoothrl")
        self._channels = {
            kind.name: writer.register_channel(f"/{kind.name}", "json", _register(writer, kind))
            for kind in (FRAME, DECISION, EPISODE)
        } | {name: writer.register_channel(f"/{name}", "msgpack", 0) for name in _ARRAYS}
        self._started_ns = self._time_ns = started_unix_ns
        self._count = 0

    def add(self, item: Frame | Decision | Message) -> None:
        """A frame, a decision, or the episode's own record. The last two end a chunk."""
        if isinstance(item, Frame):
            self._time_ns = self._started_ns + item.time_ns
            if item.observation:
                self._add("seen", encode({"seq": item.seq, "observation": item.observation}))
            self._add("frame", _json(FRAME.of(item)))
            return
        if isinstance(item, Decision):
            self._add("observation", encode(item.observation))
            self._add("embeddings", encode({"embeddings": item.embeddings}))
            self._add("decision", _json(DECISION.of(item)))
        else:
            self._add("episode", _json({"format": EPISODE.version, **item}))
        self._writer.flush()  # type: ignore[no-untyped-call]

    def finish(self, pictures: Message) -> None:
        if pictures:
            self._add("pictures", encode(pictures))
        self._writer.finish()  # type: ignore[no-untyped-call]

    def _add(self, topic: str, data: bytes) -> None:
        time_ns = self._time_ns
        self._writer.add_message(self._channels[topic], time_ns, data, time_ns, self._count)
        self._count += 1


def write_episode(path: Path, episode: Episode) -> None:
    """All at once."""
    with atomic(path) as file:
        writer = EpisodeWriter(file, episode.started_unix_ns)
        writer.add(EPISODE.of(episode) | {"ending": "cut_short"})
        items: list[Frame | Decision] = [*episode.decisions, *episode.frames]
        for item in sorted(items, key=lambda i: i.seq if isinstance(i, Frame) else i.frame):
            writer.add(item)
        writer.add(EPISODE.of(episode))
        writer.finish(episode.pictures)


def read_episode(path: Path, observations: bool = True) -> Episode:
    """A torn or damaged file is read up to its last whole record, and `damage` says so."""
    data: dict[str, list[Any]] = {name: [] for name in ("episode", "frame", "decision", *_ARRAYS)}
    damage = None
    try:
        _read_into(data, path, observations)
    except InputError:
        raise
    except Exception as error:  # a damaged file fails anywhere in MCAP, zstd or JSON
        if not data["episode"]:
            reason = getattr(error, "strerror", None) or str(error) or "it ends too early"
            raise InputError(f"{path} is not a readable recording: {reason}") from None
        frames = len(data["frame"])
        damage = f"{path} is torn; it was read up to its last whole record, at frame {frames}"
    lists = {"frames": data["frame"], "decisions": data["decision"]}
    try:
        episode = read_episode_record(data["episode"][-1] | lists)
    except ValueError as error:
        raise InputError(f"{path} is not a readable recording: {error}") from None
    episode.damage, episode.pictures = damage or episode.damage, (data["pictures"] or [{}])[0]
    arrays = zip(episode.decisions, data["observation"], data["embeddings"], strict=False)
    for decision, observation, embeddings in arrays:
        decision.observation, decision.embeddings = observation, embeddings["embeddings"]
    for seen in filter(None, data["seen"]):
        if seen["seq"] < len(episode.frames):
            episode.frames[seen["seq"]].observation = seen["observation"]
    return episode


def _read_into(data: dict[str, list[Any]], path: Path, observations: bool) -> None:
    topics: dict[int, str] = {}
    with path.open("rb") as file:
        limit = path.stat().st_size
        for record in StreamReader(file, validate_crcs=True, record_size_limit=limit).records:
            if isinstance(record, Channel):
                topics[record.id] = record.topic[1:]
            elif isinstance(record, Record):
                if record.sequence != sum(map(len, data.values())):
                    raise ValueError("a record is missing")
                topic = topics[record.channel_id]
                if topic in ("observation", "seen") and not observations:
                    data[topic].append({})  # with images, they are nearly all of its size
                    continue
                item = decode(record.data) if topic in _ARRAYS else json.loads(record.data)
                if topic == "episode":
                    check_format(path, item["format"], EPISODE.version)
                data[topic].append(item)
    if not data["episode"]:
        raise ValueError("it holds no episode")


def _register(writer: Writer, kind: Schema) -> int:
    properties = {key: _JSON_TYPES.get(t, {"type": "number"}) for key, t in kind.types.items()}
    schema = json.dumps({"type": "object", "properties": properties}).encode()
    return int(writer.register_schema(f"smoothrl.{kind.name.title()}", "jsonschema", schema))


def _json(record: Message) -> bytes:
    return json.dumps(record, default=lambda array: array.tolist()).encode()
