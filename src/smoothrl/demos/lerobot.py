"""A LeRobot dataset in format v3.0, read without LeRobot."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.core.protocols import Message
from smoothrl.demos import parquet, video
from smoothrl.demos.dataset import SUCCESS_KEYS, Dataset, Feature, StoredEpisode, reading, refusal
from smoothrl.demos.records import Decoder, is_image_shape
from smoothrl.demos.values import rate_of

_STATE = "observation.state"
_ENVIRONMENT = "observation.environment_state"
_AGE = "frames_since_observed"  # only `smoothrl export` writes it
_NOT_OBSERVED = ("action", "index", "episode_index", "frame_index", "task_index", *SUCCESS_KEYS)
_UNFINALISED = (
    "so the dataset was not finalised or not fully copied; copy it again, "
    "or record it again and call dataset.finalize() at the end"
)


class LeRobotDataset(Dataset):
    """A folder with meta/info.json, Parquet files of frames, and perhaps videos."""

    rate: float

    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / "meta" / "info.json"
        with reading(file):
            info = json.loads(file.read_bytes())
            self._info = info
            self._check_version(str(info["codebase_version"]))
            self._stored: Message = info["features"]
            if "action" not in self._stored:
                raise refusal(
                    path,
                    f"it has no 'action', but {', '.join(self._stored)}; "
                    "store the robot's whole action under that name",
                )
            self.frames = int(info["total_frames"])
            self._count = int(info["total_episodes"])
            self.rate = rate_of(info["fps"], "fps", str(file))
            self.action = _feature(self._stored["action"])
            self.features = {
                key: _feature(stored)
                for key, stored in self._stored.items()
                if key not in _NOT_OBSERVED
                and not key.startswith(("next.", "action."))
                and stored["dtype"] not in ("string", "language")
            }
        if self._count < 1:
            raise refusal(path, "it holds no episodes; record some, and call dataset.finalize()")
        self.is_export = _AGE in self._stored
        self.whole_state = _STATE if self.is_export and _STATE in self.features else None

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        keys = tuple(key for key in (_STATE, _ENVIRONMENT) if key in self.features)
        return [[keys[: count + 1]] for count in range(len(keys))]

    def episodes(self, keys: Sequence[str], cameras: Sequence[str]) -> Iterator[StoredEpisode]:
        flags = [key for key in SUCCESS_KEYS if key in self._stored]
        names = ["episode_index", "frame_index", "action", *keys, *flags]
        if self.is_export:
            names.append(_AGE)
        shapes = {name: _feature(self._stored.get(name, {})).shape for name in names}
        with reading(self.path / "meta"):
            entries = self._entries()
            self._check_cameras(cameras, entries)
            for file, group in groupby(entries, self._file):
                self._check_whole(file)
                columns = parquet.read_columns(file, shapes, self.frames)
                for entry in group:
                    source = f"{self.path}, episode {entry['episode_index']}"
                    rows = _rows(columns, entry, source)
                    success_flags = {key: entry[key] for key in SUCCESS_KEYS if key in entry}
                    success_flags |= {key: columns[key][rows] for key in flags}
                    yield StoredEpisode(
                        source,
                        actions=columns["action"][rows],
                        arrays={key: columns[key][rows] for key in keys},
                        success_flags=success_flags,
                        cameras={key: self._decoder(key, entry, rows.start) for key in cameras},
                        held=columns[_AGE][rows].ravel() > 0 if self.is_export else None,
                        prompt=next(iter(entry.get("tasks") or ()), None),
                    )

    def _check_version(self, version: str) -> None:
        if not version.startswith("v3."):
            converter = (
                "convert it with `python -m lerobot.scripts.convert_dataset_v21_to_v30 "
                f"--repo-id=NAME --root={self.path} --push-to-hub=false`"
            )
            fix = converter if version.startswith("v2.") else "write it with LeRobot 0.6"
            raise refusal(self.path, f"it is in LeRobot's format {version}, not v3.0; {fix}")

    def _entries(self) -> list[Message]:
        """LeRobot updates info.json after each episode, but this table only when finalised."""
        entries = []
        for file in sorted(self.path.glob("meta/episodes/chunk-*/file-*.parquet")):
            self._check_whole(file)
            entries += parquet.read_rows(file, without="stats/")
        frames = sum(entry["length"] for entry in entries)
        if (len(entries), frames) != (self._count, self.frames):
            raise refusal(
                self.path,
                f"meta/info.json counts {self._count} episodes of {self.frames} frames in all and "
                f"meta/episodes lists {len(entries)} of {frames}, {_UNFINALISED}",
            )
        return sorted(entries, key=lambda entry: entry["episode_index"])

    def _check_whole(self, file: Path) -> None:
        if not file.is_file():
            raise refusal(file, f"the file is missing, {_UNFINALISED}")
        if not parquet.has_footer(file):
            raise refusal(file, f"the file is truncated, {_UNFINALISED}")

    def _check_cameras(self, cameras: Sequence[str], entries: Sequence[Message]) -> None:
        for key in cameras:
            about = self._stored[key].get("info") or {}
            if about.get("is_depth_map") or about.get("video.is_depth_map"):
                raise refusal(self.path, f"'{key}' is a depth map; only 8-bit cameras are read")
            if self._stored[key]["dtype"] != "video":
                continue
            last_times = {
                self._file(entry, key): _start(entry, key) + (entry["length"] - 1) / self.rate
                for entry in sorted(entries, key=partial(_start, camera=key))
            }
            for file, time in last_times.items():
                if not file.is_file():
                    raise refusal(file, f"the file is missing, {_UNFINALISED}")
                video.check_reaches(file, time, self.rate)

    def _decoder(self, key: str, entry: Message, first_row: int) -> Decoder:
        if self._stored[key]["dtype"] == "video":
            return partial(video.read_frames, self._file(entry, key), _start(entry, key), self.rate)
        return partial(parquet.read_images, self._file(entry), key, first_row)

    def _file(self, entry: Message, camera: str | None = None) -> Path:
        """An episode's Parquet file, or its video from this camera."""
        kind = "video_path" if camera else "data_path"
        prefix = f"videos/{camera}" if camera else "data"
        numbers = {key: int(entry[f"{prefix}/{key}"]) for key in ("chunk_index", "file_index")}
        name = Path(os.path.normpath(self._info[kind].format(video_key=camera, **numbers)))
        # Links are not resolved, because every file in Hugging Face's cache is one.
        if name.is_absolute() or ".." in name.parts:
            raise refusal(
                self.path,
                f"the {kind} in meta/info.json leads to {name}, outside the dataset's folder; "
                "move the file into the folder and correct the path",
            )
        return self.path / name


def _feature(stored: Message) -> Feature:
    shape = tuple(map(int, stored.get("shape", ())))
    names = stored.get("names")
    if isinstance(names, dict):  # {"motors": [names]}, or each name with its position
        has_positions = all(isinstance(value, int) for value in names.values())
        groups = [sorted(names, key=names.__getitem__)] if has_positions else names.values()
        names = [name for group in groups for name in group]
    is_named = isinstance(names, list) and shape == (len(names),)
    is_camera = stored.get("dtype") in ("image", "video") or is_image_shape(shape)
    return Feature(shape, is_camera, list(map(str, names or ())) if is_named else None)


def _start(entry: Message, camera: str) -> float:
    return float(entry[f"videos/{camera}/from_timestamp"])


def _rows(columns: dict[str, Any], entry: Message, source: str) -> slice:
    rows = np.flatnonzero(columns["episode_index"] == entry["episode_index"])
    if len(rows) != entry["length"]:
        raise refusal(
            source,
            f"meta/episodes gives it {entry['length']} frames and its data file has {len(rows)}; "
            "copy or write the dataset again",
        )
    span = slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) else slice(0, 0)
    if not np.array_equal(columns["frame_index"][span].ravel(), np.arange(len(rows))):
        raise refusal(source, "its frames are not stored in order; write the dataset again")
    return span
