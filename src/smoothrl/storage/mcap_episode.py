"""Reading an episode's MCAP file, of any format version."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcap.writer import MCAP0_MAGIC
from pydantic_core import from_json

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.perception.encoded_images import EncodedImage, decoded
from smoothrl.records.episode import Episode
from smoothrl.storage.files import check_format
from smoothrl.storage.mcap_file import read_messages
from smoothrl.storage.mcap_writer import IMAGE
from smoothrl.storage.schemas import EPISODE, read_episode_record
from smoothrl.storage.viewer_messages import read_picture
from smoothrl.transport import codec

_ARRAYS = ("observation", "embeddings", "pictures", "seen")

_Pictures = dict[int, tuple[str, bytes]]  # the schema and the data of a message, by its number


def read_episode(
    path: Path, observations: bool = True, decode: bool = True, reduced: bool = False
) -> Episode:
    """A torn or damaged file is read up to its last whole record, and `damage` says so.

    Without `decode`, images stay EncodedImages, which take as little memory as they do disk.
    The head's own pictures come with the `observations`, or alone with `reduced`.
    """
    data: dict[str, list[Any]] = defaultdict(list)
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
    lists = {"frames": data["frame"], "decisions": data["decision"]}
    try:
        episode = read_episode_record(data["episode"][-1] | lists)
    except ValueError as error:
        raise InputError(f"{path} is not a readable recording: {error}") from None
    episode.damage, episode.pictures = damage or episode.damage, (data["pictures"] or [{}])[0]
    beside = zip(episode.decisions, data["observation"], data["embeddings"], strict=False)
    for decision, observation, arrays in beside:
        decision.observation, decision.embeddings = observation, arrays["embeddings"]
        decision.candidates = arrays.get("candidates")
    for seen in filter(None, data["seen"]):
        if seen["seq"] < len(episode.frames):
            episode.frames[seen["seq"]].observation = seen["observation"]
    for seen in data["reduced"]:
        if seen["seq"] < len(episode.frames):
            episode.frames[seen["seq"]].reduced = seen["pictures"]
    return episode


def has_its_end(path: Path) -> bool:
    """A quick test, which finds a file that was cut off but not one that was changed."""
    try:
        with path.open("rb") as file:
            file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
            return file.read() == MCAP0_MAGIC
    except OSError:
        return False


def _read_into(
    data: dict[str, list[Any]], path: Path, observations: bool, decode: bool, reduced: bool
) -> None:
    pictures: _Pictures = {}
    with path.open("rb") as file:
        messages = read_messages(file, path.stat().st_size)
        for count, (channel, schema, sequence, message) in enumerate(messages):
            if sequence != count:
                raise ValueError("a record is missing")
            if (topic := channel[1:]) in ("frame", "decision"):
                data[topic].append(from_json(message))
            elif topic == "episode":  # whose text need not be valid Unicode
                check_format(path, (item := json.loads(message))["format"], EPISODE.version)
                data[topic].append(item)
            elif topic in ("observation", "seen") and not observations:
                data[topic].append({})
                pictures.clear()
            elif topic in _ARRAYS:
                item = _with_images(codec.decode(message), pictures)
                data[topic].append(decoded(item) if decode else item)
            elif topic == "reduced" and reduced:
                data[topic].append(codec.decode(message))
            elif topic.startswith("camera/"):
                pictures[sequence] = schema, message
    if not data["episode"]:
        raise ValueError("it holds no episode")


def _with_images(stored: Mapping[Any, Any], pictures: _Pictures) -> Any:
    if IMAGE in stored:
        views = tuple(read_picture(*pictures[n], stored["is_bgr"]) for n in stored[IMAGE])
        return EncodedImage(views, stored["dtype"], tuple(stored["shape"]), stored["is_chw"])
    inner: Message = {k: _with_images(v, pictures) for k, v in stored.items() if type(v) is dict}
    return {**stored, **inner}
