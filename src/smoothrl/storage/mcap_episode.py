"""Reading an episode's MCAP file, of any format version."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mcap.reader import NonSeekingReader
from mcap.writer import MCAP0_MAGIC
from pydantic_core import from_json

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.perception import token
from smoothrl.perception.encoded_images import EncodedImage, decoded
from smoothrl.records.episode import Episode
from smoothrl.storage.files import check_format
from smoothrl.storage.mcap_writer import IMAGE
from smoothrl.storage.schemas import EPISODE, read_decision, read_frame
from smoothrl.storage.viewer_messages import read_picture
from smoothrl.transport import codec

_ARRAYS = ("observation", "embeddings", "condensed", "pictures", "seen")
_READERS: dict[str, Callable[[Message], Any]] = {"frame": read_frame, "decision": read_decision}

_Pictures = dict[int, tuple[str, bytes]]  # the schema and the data of a message, by its number
_ByTopic = dict[str, list[Any]]  # what the messages hold


def read_episode(
    path: Path, observations: bool = True, decode: bool = True, reduced: bool = False
) -> Episode:
    """A torn or damaged file is read up to its last whole record, and `damage` says so.

    Without `decode`, images stay EncodedImages, which take as little memory as they do disk.
    The head's own pictures come with the `observations`, or alone with `reduced`.
    """
    data: _ByTopic = defaultdict(list)
    damage = None
    try:
        _read_into(data, path, observations, decode, reduced or observations)
    except InputError:
        raise
    except Exception as error:  # a damaged file fails anywhere in MCAP, zstd, JSON or JPEG
        if not data["episode"]:
            reason = getattr(error, "strerror", None) or str(error) or "it ends too early"
            raise InputError(f"{path} is not a readable recording: {reason}") from None
        frames = len(data["frame"])
        damage = f"{path} is torn; it was read up to its last whole record, at frame {frames}"
    fields = _checked(path, EPISODE.read, data["episode"][-1])
    episode = Episode(**fields, frames=data["frame"], decisions=data["decision"])
    episode.damage = damage or episode.damage
    _attach_arrays(episode, data)
    return episode


def _checked(path: Path, read: Callable[[Message], Any], record: Message) -> Any:
    """A whole record with the wrong fields is no sign of a torn file."""
    try:
        return read(record)
    except ValueError as error:
        raise InputError(f"{path} is not a readable recording: {error}") from None


def _attach_arrays(episode: Episode, data: _ByTopic) -> None:
    """Pictures and embeddings are in messages of their own, beside their frame or decision."""
    episode.pictures = data["pictures"][0] if data["pictures"] else {}
    beside = zip(episode.decisions, data["observation"], data["embeddings"], strict=False)
    for decision, observation, arrays in beside:
        decision.observation = observation
        decision.embeddings = arrays["embeddings"]
        decision.candidates = arrays.get("candidates")
    if data["condensed"]:
        episode.condensed = data["condensed"][0]
        expanded = token.expand(episode.condensed)
        for decision, embeddings in zip(episode.decisions, expanded, strict=False):
            decision.embeddings = embeddings
    for seen in filter(None, data["seen"]):
        if seen["seq"] < len(episode.frames):
            episode.frames[seen["seq"]].observation = seen["observation"]
    for seen in data["reduced"]:
        if seen["seq"] < len(episode.frames):
            episode.frames[seen["seq"]].reduced = seen["pictures"]


def has_its_end(path: Path) -> bool:
    """A quick test, which finds a file that was cut off but not one that was changed."""
    try:
        with path.open("rb") as file:
            file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
            return file.read() == MCAP0_MAGIC
    except OSError:
        return False


def _messages(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each one's topic, schema and data, in the order written. It raises at the first damage."""
    with path.open("rb") as file:
        # This reader needs no index, which the file of a killed run lacks.
        reader = NonSeekingReader(file, validate_crcs=True, record_size_limit=path.stat().st_size)
        messages = reader.iter_messages(log_time_order=False)
        for number, (schema, channel, message) in enumerate(messages):
            if message.sequence != number:
                raise ValueError("a record is missing")
            yield channel.topic.removeprefix("/"), schema.name if schema else "", message.data


def _read_into(data: _ByTopic, path: Path, observations: bool, decode: bool, reduced: bool) -> None:
    pictures: _Pictures = {}
    for number, (topic, schema, message) in enumerate(_messages(path)):
        if topic in _READERS:  # at once, since a list takes eight times the memory of an array
            data[topic].append(_checked(path, _READERS[topic], from_json(message)))
        elif topic == "episode":
            record = json.loads(message)  # its text need not be valid Unicode
            check_format(path, record["format"], EPISODE.version)
            data[topic].append(record)
        elif topic in ("observation", "seen") and not observations:
            data[topic].append({})
            pictures.clear()
        elif topic in _ARRAYS:
            item = _with_images(codec.decode(message), pictures)
            data[topic].append(decoded(item) if decode else item)
        elif topic == "reduced" and reduced:
            data[topic].append(codec.decode(message))
        elif topic.startswith("camera/"):
            pictures[number] = schema, message
    if not data["episode"]:
        raise ValueError("it holds no episode")


def _with_images(stored: Mapping[Any, Any], pictures: _Pictures) -> Any:
    if IMAGE in stored:
        views = tuple(read_picture(*pictures[n], stored["is_bgr"]) for n in stored[IMAGE])
        return EncodedImage(views, stored["dtype"], tuple(stored["shape"]), stored["is_chw"])
    inner: Message = {k: _with_images(v, pictures) for k, v in stored.items() if type(v) is dict}
    return {**stored, **inner}
