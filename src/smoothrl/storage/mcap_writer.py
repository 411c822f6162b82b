"""Writing one episode as one MCAP file, while it happens. docs/formats.md lists the channels.

Messages are numbered without gaps, in chunks with a checksum each, so a reader knows how far it can
trust a file. In an observation, an image is replaced by the numbers of the messages that hold it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from mcap.writer import Writer

from smoothrl.core.encoded_images import EncodedImage, ImageEncoder
from smoothrl.core.episode import Decision, Episode, Frame
from smoothrl.core.observation import is_image
from smoothrl.core.protocols import Array, Message
from smoothrl.core.schema import Schema, Vector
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
_MOST_PLOTTED = 128  # numbers of a state


class EpisodeWriter:
    def __init__(self, file: IO[bytes], episode: Episode, lossless: Lossless) -> None:
        self._writer = Writer(file, enable_data_crcs=True)
        self._writer.start(library="smoothrl")
        self._labels, self._lossless = episode.labels, lossless
        is_bgr = episode.labels.get("color_order") == "bgr"
        self._encoder = ImageEncoder(lossless == "everything", is_bgr)
        self._started_ns = self._time_ns = episode.started_unix_ns
        self._times_ns = {frame.seq: frame.time_ns for frame in episode.frames}
        self._channels: dict[tuple[str, str], int] = {}
        self._schemas: dict[str, int] = {}
        self._plots: dict[str, viewer_messages.JointStates] = {}
        self._images: dict[tuple[int | None, str], Message] = {}  # written, by frame and key
        self._decided: Decision | None = None
        self._count = 0

    def add(self, item: Frame | Decision | Message) -> None:
        """A frame, a decision, or the episode's own record. The last two end a chunk."""
        if isinstance(item, Frame):
            self._add_frame(item)
            return
        if isinstance(item, Decision):
            self._add_arrays("observation", self._with_references(item.observation, item.frame))
            arrays = {"embeddings": item.embeddings, "candidates": item.candidates}
            self._add_arrays("embeddings", arrays)
            self._add_json(DECISION, DECISION.of(item))
            self._decided = item
        else:
            self._add_json(EPISODE, {"format": EPISODE.version, **item})
        self._writer.flush()  # type: ignore[no-untyped-call]

    def finish(self, pictures: Message) -> None:
        if pictures:
            self._time_ns += 1  # so that a viewer shows them after the last frame's own
            self._add_arrays("pictures", self._with_references(pictures, None))
        self._writer.finish()  # type: ignore[no-untyped-call]

    def _add_frame(self, frame: Frame) -> None:
        self._times_ns[frame.seq] = frame.time_ns
        self._time_ns = self._started_ns + frame.time_ns
        if frame.observation:
            seen = self._with_references(frame.observation, frame.seq)
            self._add_arrays("seen", {"seq": frame.seq, "observation": seen})
        self._add_json(FRAME, FRAME.of(frame))
        self._plot("/action", "action_names", frame.executed, frame.seq)
        self._plot("/base_action", "action_names", frame.reference, frame.seq)
        if frame.state is not None:
            self._plot("/state", "state_names", frame.state, frame.seq)
        elif self._decided:
            self._plot("/state", "state_names", self._decided.state, self._decided.frame)
        self._decided = None

    def _plot(self, topic: str, label: str, values: Array, frame: int) -> None:
        if not len(values):
            return
        if topic not in self._plots:
            names: Sequence[str] = self._labels.get(label) or ()
            names = names if len(names) == len(values) else list(map(str, range(len(values))))
            self._plots[topic] = viewer_messages.JointStates(names[:_MOST_PLOTTED])
        if (name := viewer_messages.JOINT_STATE) not in self._schemas:
            definition = viewer_messages.JOINT_STATE_DEFINITION
            self._schemas[name] = self._writer.register_schema(name, "ros2msg", definition)
        time_ns = self._time_of(frame)
        self._add(topic, "cdr", name, self._plots[topic].pack(time_ns, values), time_ns)

    def _with_references(self, seen: Mapping[str, Any], frame: int | None, at: str = "") -> Message:
        """Writes its images, unless this frame's are there already. None is the episode's end."""
        stored = dict(seen)
        for key, value in seen.items():
            if isinstance(value, Mapping):
                stored[key] = self._with_references(value, frame, f"{at}{key}.")
            elif (place := (frame, at + key)) in self._images:
                stored[key] = self._images[place]
            elif isinstance(value, EncodedImage):
                stored[key] = self._add_image(value, *place)
            elif is_image(value):
                exactly = frame is None and self._lossless == "ending"
                if image := self._encoder.encode(at + key, value, exactly):
                    stored[key] = self._add_image(image, *place)
        return stored

    def _add_image(self, image: EncodedImage, frame: int | None, key: str) -> Message:
        from mcap_protobuf.schema import register_schema

        first, time_ns = self._count, self._time_of(frame)
        for i, picture in enumerate(image.pictures):
            camera = re.sub(r"\W", "_", f"{key}.{i}" if len(image.pictures) > 1 else key)
            message = viewer_messages.picture_message(picture, camera, time_ns)
            if (name := message.DESCRIPTOR.full_name) not in self._schemas:
                self._schemas[name] = register_schema(self._writer, type(message))
            self._add(f"/camera/{camera}", "protobuf", name, message.SerializeToString(), time_ns)
        layout = {"dtype": image.dtype, "shape": image.shape, "is_chw": image.is_chw}
        reference: dict[Any, Any] = {IMAGE: list(range(first, self._count)), **layout}
        self._images[frame, key] = reference | {"is_bgr": image.pictures[0].is_bgr}
        return self._images[frame, key]

    def _add_json(self, kind: Schema, record: Message) -> None:
        if (name := f"smoothrl.{kind.name.title()}") not in self._schemas:
            properties = {k: _JSON_TYPES[t] for k, t in kind.types.items() if t in _JSON_TYPES}
            schema = json.dumps({"type": "object", "properties": properties}).encode()
            self._schemas[name] = self._writer.register_schema(name, "jsonschema", schema)
        self._add(f"/{kind.name}", "json", name, _json(record), self._time_ns)

    def _add_arrays(self, topic: str, message: Message) -> None:
        self._add(f"/{topic}", "msgpack", "", encode(message), self._time_ns)

    def _add(self, topic: str, encoding: str, schema: str, data: bytes, time_ns: int) -> None:
        if (channel := self._channels.get((topic, schema))) is None:
            channel = self._writer.register_channel(topic, encoding, self._schemas.get(schema, 0))
            self._channels[topic, schema] = channel
        self._writer.add_message(channel, time_ns, data, time_ns, self._count)
        self._count += 1

    def _time_of(self, frame: int | None) -> int:
        is_known = frame in self._times_ns
        return self._started_ns + self._times_ns[frame or 0] if is_known else self._time_ns


def write_episode(path: Path, episode: Episode) -> None:
    """All at once. Its arrays are kept exactly, and its encoded images as they are."""
    with atomic(path) as file:
        write_into(file, episode, "everything")


def write_into(file: IO[bytes], episode: Episode, lossless: Lossless) -> None:
    writer = EpisodeWriter(file, episode, lossless)
    writer.add(EPISODE.of(episode) | {"ending": "cut_short"})
    items: list[Frame | Decision] = [*episode.decisions, *episode.frames]
    for item in sorted(items, key=lambda i: i.seq if isinstance(i, Frame) else i.frame):
        writer.add(item)
    writer.add(EPISODE.of(episode))
    writer.finish(episode.pictures)


def _json(record: Message) -> bytes:
    """JSON has no NaN, and the schemas have no null."""
    record = {key: value for key, value in record.items() if value is not None}
    try:
        return json.dumps(record, default=_numbers, allow_nan=False).encode()
    except ValueError:
        floats = {k: v for k, v in record.items() if np.asarray(v).dtype.kind == "f"}
        return _json(record | {k: np.nan_to_num(np.float32(v)) for k, v in floats.items()})


def _numbers(array: Any) -> Any:
    return (array.astype(int) if array.ndim and array.dtype == bool else array).tolist()
