"""Writing one episode as one MCAP file, while it happens. docs/formats.md lists the channels.

Messages are numbered without gaps, in chunks with a checksum each, so a reader knows how far it can
trust a file. In an observation, an image is replaced by the numbers of the messages that hold it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import orjson
from mcap.writer import Writer

from smoothrl.core.protocols import Array, Message
from smoothrl.perception.encoded_images import EncodedImage, ImageEncoder
from smoothrl.perception.observation import is_image
from smoothrl.records.episode import Decision, Episode, Frame
from smoothrl.records.schema import Schema, Vector
from smoothrl.storage import viewer_messages
from smoothrl.storage.files import atomic
from smoothrl.storage.schemas import DECISION, EPISODE, FRAME
from smoothrl.transport.codec import encode

Lossless = Literal["nothing", "ending", "everything"]  # of the cameras' pictures

IMAGE = b"__image__"

# Foxglove refuses a schema with nested arrays, so matrices are sent without being declared.
_JSON_TYPES: dict[Any, Message] = {
    **{kind: {"type": "string"} for kind in (str, str | None)},
    **{kind: {"type": "boolean"} for kind in (bool, bool | None)},
    **{kind: {"type": "number"} for kind in (int, int | None, float, float | None)},
    Vector: {"type": "array", "items": {"type": "number"}},
}
_SCHEMA_NAMES = {kind: f"smoothrl.{kind.name.title()}" for kind in (EPISODE, FRAME, DECISION)}
_NO_SCHEMA = 0  # MCAP's id for a channel without one
_MOST_PLOTTED = 128  # numbers of a state; more would swell the file, and nobody reads such a plot


class EpisodeWriter:
    """Turns frames and decisions into messages. The file gets them a chunk at a time."""

    def __init__(self, file: IO[bytes], episode: Episode, lossless: Lossless) -> None:
        self._mcap = Writer(file, enable_data_crcs=True)
        self._mcap.start(library="smoothrl")
        self._sequence = 0  # the next message's number
        self._labels = episode.labels
        self._lossless = lossless
        is_bgr = episode.labels.get("color_order") == "bgr"
        self._encoder = ImageEncoder(lossless == "everything", is_bgr)
        self._started_ns = episode.started_unix_ns
        self._time_ns = episode.started_unix_ns  # of the last frame
        self._frames = episode.frames  # which may still grow
        self._channels: dict[tuple[str, str], int] = {}
        self._schemas: dict[str, int] = {}
        self._plots: dict[str, viewer_messages.JointStates] = {}  # by topic
        self._images: dict[tuple[int | None, str], Message] = {}  # written, by frame and key
        self._decided: Decision | None = None

    def add(self, item: Frame | Decision | Message) -> None:
        """A frame, a decision, or the episode's own record."""
        if isinstance(item, Frame):
            self._add_frame(item)
        elif isinstance(item, Decision):
            self._add_arrays("observation", self._with_references(item.observation, item.frame))
            arrays = {"embeddings": item.embeddings, "candidates": item.candidates}
            self._add_arrays("embeddings", arrays)
            self._add_json(DECISION, DECISION.stated(item))
            self._decided = item
        else:
            self._add_json(EPISODE, {"format": EPISODE.version, **item})

    def add_condensed(self, condensed: Message) -> None:
        self._add_arrays("condensed", condensed)

    def flush(self) -> None:
        """End a chunk, and hand it to the file."""
        self._mcap.flush()  # type: ignore[no-untyped-call]

    def finish(self, pictures: Message) -> None:
        if pictures:
            self._time_ns += 1  # so that a viewer shows them after the last frame's own
            self._add_arrays("pictures", self._with_references(pictures, None))
        self._mcap.finish()  # type: ignore[no-untyped-call]

    def _add_frame(self, frame: Frame) -> None:
        self._time_ns = self._started_ns + frame.time_ns
        if frame.observation:
            seen = self._with_references(frame.observation, frame.seq)
            self._add_arrays("seen", {"seq": frame.seq, "observation": seen})
        if frame.reduced:
            self._add_arrays("reduced", {"seq": frame.seq, "pictures": frame.reduced})
        self._add_json(FRAME, FRAME.stated(frame))
        self._plot("/action", frame.executed, self._time_ns)
        self._plot("/base_action", frame.reference, self._time_ns)
        if frame.state is not None:
            self._plot("/state", frame.state, self._time_ns)
        elif self._decided:
            self._plot("/state", self._decided.state, self._time_of(self._decided.frame))
        self._decided = None

    def _plot(self, topic: str, values: Array, time_ns: int) -> None:
        if not len(values):
            return
        if topic not in self._plots:
            self._add_plot(topic, len(values))
        data = self._plots[topic].pack(time_ns, values)
        self._add(topic, "cdr", viewer_messages.JOINT_STATE, data, time_ns)

    def _add_plot(self, topic: str, size: int) -> None:
        names = self._labels.get("state_names" if topic == "/state" else "action_names") or ()
        if len(names) != size:
            names = [str(i) for i in range(size)]
        self._plots[topic] = viewer_messages.JointStates(names[:_MOST_PLOTTED])
        schema = viewer_messages.JOINT_STATE
        if schema not in self._schemas:
            definition = viewer_messages.JOINT_STATE_DEFINITION
            self._schemas[schema] = self._mcap.register_schema(schema, "ros2msg", definition)

    def _with_references(self, seen: Mapping[str, Any], frame: int | None, at: str = "") -> Message:
        """Writes its images, unless this frame's are there already. None is the episode's end."""
        stored = dict(seen)
        for key, value in seen.items():
            if isinstance(value, Mapping):
                stored[key] = self._with_references(value, frame, f"{at}{key}.")
            elif (frame, at + key) in self._images:
                stored[key] = self._images[frame, at + key]
            elif isinstance(value, EncodedImage):
                stored[key] = self._add_image(value, frame, at + key)
            elif is_image(value):
                exactly = frame is None and self._lossless == "ending"
                if image := self._encoder.encode(at + key, value, exactly):
                    stored[key] = self._add_image(image, frame, at + key)
        return stored

    def _add_image(self, image: EncodedImage, frame: int | None, key: str) -> Message:
        from mcap_protobuf.schema import build_file_descriptor_set

        first = self._sequence
        time_ns = self._time_of(frame)
        for i, picture in enumerate(image.pictures):
            camera = re.sub(r"\W", "_", f"{key}.{i}" if len(image.pictures) > 1 else key)
            message = viewer_messages.picture_message(picture, camera, time_ns)
            name = message.DESCRIPTOR.full_name
            if name not in self._schemas:
                described = build_file_descriptor_set(type(message)).SerializeToString()
                self._schemas[name] = self._mcap.register_schema(name, "protobuf", described)
            self._add(f"/camera/{camera}", "protobuf", name, message.SerializeToString(), time_ns)
        layout = {"dtype": image.dtype, "shape": image.shape, "is_chw": image.is_chw}
        reference: dict[Any, Any] = {IMAGE: list(range(first, self._sequence)), **layout}
        self._images[frame, key] = reference | {"is_bgr": image.pictures[0].is_bgr}
        return self._images[frame, key]

    def _add_json(self, kind: Schema, record: Message) -> None:
        name = _SCHEMA_NAMES[kind]
        if name not in self._schemas:
            properties = {k: _JSON_TYPES[t] for k, t in kind.types.items() if t in _JSON_TYPES}
            schema = json.dumps({"type": "object", "properties": properties}).encode()
            self._schemas[name] = self._mcap.register_schema(name, "jsonschema", schema)
        # An episode's own record has users' text, which need not be valid Unicode.
        data = _json(record) if kind is not EPISODE else _escaped_json(record)
        self._add(f"/{kind.name}", "json", name, data, self._time_ns)

    def _add_arrays(self, topic: str, message: Message) -> None:
        self._add(f"/{topic}", "msgpack", "", encode(message), self._time_ns)

    def _add(self, topic: str, encoding: str, schema: str, data: bytes, time_ns: int) -> None:
        channel = self._channels.get((topic, schema))
        if channel is None:
            schema_id = self._schemas.get(schema, _NO_SCHEMA)
            channel = self._mcap.register_channel(topic, encoding, schema_id)
            self._channels[topic, schema] = channel
        self._mcap.add_message(channel, time_ns, data, time_ns, self._sequence)
        self._sequence += 1

    def _time_of(self, frame: int | None) -> int:
        if frame is None or frame >= len(self._frames):
            return self._time_ns
        return self._started_ns + self._frames[frame].time_ns


def write_episode(path: Path, episode: Episode) -> None:
    """All at once. Its arrays are kept exactly, and its encoded images as they are."""
    with atomic(path) as file:
        write_into(file, episode, "everything")


def write_into(file: IO[bytes], episode: Episode, lossless: Lossless) -> None:
    writer = EpisodeWriter(file, episode, lossless)
    writer.add(EPISODE.of(episode) | {"ending": "cut_short"})
    decisions = episode.decisions
    if episode.condensed:
        writer.add_condensed(episode.condensed)
        decisions = [replace(each, embeddings=each.embeddings[:0, :0]) for each in decisions]
    for item in in_order(decisions, episode.frames):
        writer.add(item)
        if isinstance(item, Decision):
            writer.flush()
    writer.add(EPISODE.of(episode))
    writer.finish(episode.pictures)


def in_order(decisions: Sequence[Decision], frames: Sequence[Frame]) -> list[Frame | Decision]:
    items: list[Frame | Decision] = [*decisions, *frames]
    return sorted(items, key=lambda item: item.seq if isinstance(item, Frame) else item.frame)


def _json(record: Message) -> bytes:
    """JSON has no NaN, and a mask is stored as numbers."""
    data = orjson.dumps(record, _numbers, orjson.OPT_SERIALIZE_NUMPY)
    # Looking at the text is quicker than looking at each array. "[t" and "[f" start a mask.
    if b"null" in data or b"[t" in data or b"[f" in data:
        arrays = {k: v for k, v in record.items() if isinstance(v, np.ndarray | float)}
        finite = {k: np.nan_to_num(np.float32(v)) for k, v in arrays.items()}
        return orjson.dumps(record | finite, _numbers, orjson.OPT_SERIALIZE_NUMPY)
    return data


def _escaped_json(record: Message) -> bytes:
    known = {key: value for key, value in record.items() if value is not None}
    return json.dumps(known, default=_numbers).encode()


def _numbers(array: Any) -> Any:
    return array.tolist()
