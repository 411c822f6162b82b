"""One episode of the ledger as one MCAP file.

`/frame` and `/decision` are JSON, which any MCAP viewer plots. `/observation` and `/embeddings`
are msgpack, for their arrays. The episode's own fields, and the format version, are the metadata
record `episode`.
"""

import json
from collections import defaultdict
from dataclasses import fields
from pathlib import Path
from typing import Any

from mcap.records import Channel, Metadata
from mcap.records import Message as Record
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from smoothrl.core.errors import InputError
from smoothrl.core.interfaces import Message
from smoothrl.core.ledger import Decision, Episode, Frame
from smoothrl.store.files import atomic, check_format
from smoothrl.wire.codec import decode, encode

FORMAT = 1

_ACTION = {"type": "array", "items": {"type": "number"}}
_ROWS = {"type": "array", "items": _ACTION}
_TYPES: dict[tuple[type, str], Any] = {
    (Frame, "controller"): {"type": "string"},
    (Frame, "outcome_fixed"): {"type": "boolean"},
    **{(Frame, name): _ACTION for name in ("reference", "proposed", "executed", "goal_offset")},
    **{(Decision, name): _ACTION for name in ("state", "features", "previous", "history")},
    **{(Decision, name): _ROWS for name in ("committed", "reference", "correction")},
}


def write_episode(path: Path, episode: Episode) -> None:
    with atomic(path) as file:
        writer = Writer(file, enable_data_crcs=True)
        writer.start(library="smoothrl")
        about = {k: v for k, v in vars(episode).items() if k not in ("frames", "decisions")}
        writer.add_metadata("episode", {"format": str(FORMAT), "fields": json.dumps(about)})
        frames = writer.register_channel("/frame", "json", _register_schema(writer, Frame))
        decisions = writer.register_channel("/decision", "json", _register_schema(writer, Decision))
        observations = writer.register_channel("/observation", "msgpack", 0)
        embeddings = writer.register_channel("/embeddings", "msgpack", 0)

        def add(channel: int, seq: int, data: bytes) -> None:
            ran = episode.frames[: seq + 1]
            time_ns = episode.started_unix_ns + (ran[-1].time_ns if ran else 0)
            writer.add_message(channel, time_ns, data, time_ns, seq)

        for frame in episode.frames:
            add(frames, frame.seq, _json(vars(frame)))
        for decision in episode.decisions:
            record = dict(vars(decision))
            add(observations, decision.frame, encode(record.pop("observation")))
            add(embeddings, decision.frame, encode({"embeddings": record.pop("embeddings")}))
            add(decisions, decision.frame, _json(record))
        writer.finish()  # type: ignore[no-untyped-call]


def read_episode(path: Path) -> Episode:
    topics: dict[int, str] = {}
    data: dict[str, list[bytes]] = defaultdict(list)
    about: dict[str, str] = {}
    try:
        with path.open("rb") as file:
            for record in StreamReader(file, validate_crcs=True).records:
                if isinstance(record, Metadata) and record.name == "episode":
                    about = record.metadata
                    check_format(path, int(about["format"]), FORMAT)
                elif isinstance(record, Channel):
                    topics[record.id] = record.topic
                elif isinstance(record, Record):
                    data[topics[record.channel_id]].append(record.data)
        frames, decisions = (
            [json.loads(item) for item in data[t]] for t in ("/frame", "/decision")
        )
        message = {**json.loads(about["fields"]), "frames": frames, "decisions": decisions}
        episode = Episode.from_message(message)
        arrays = zip(episode.decisions, data["/observation"], data["/embeddings"], strict=True)
        for decision, observation, embeddings in arrays:
            decision.observation = decode(observation)
            decision.embeddings = decode(embeddings)["embeddings"]
    except InputError:
        raise
    except Exception as error:  # a damaged file fails anywhere in MCAP, zstd or JSON
        reason = str(error) or type(error).__name__
        raise InputError(f"{path} is not a readable recording: {reason}") from None
    return episode


def _register_schema(writer: Writer, kind: type) -> int:
    names = [
        field.name for field in fields(kind) if field.name not in ("observation", "embeddings")
    ]
    properties = {name: _TYPES.get((kind, name), {"type": "number"}) for name in names}
    schema = json.dumps({"type": "object", "properties": properties}).encode()
    return int(writer.register_schema(f"smoothrl.{kind.__name__}", "jsonschema", schema))


def _json(record: Message) -> bytes:
    return json.dumps(record, default=lambda array: array.tolist()).encode()
