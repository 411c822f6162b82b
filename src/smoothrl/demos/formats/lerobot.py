"""A LeRobot dataset in format v2.0, v2.1 or v3.0, read without LeRobot."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.demos import rates, values
from smoothrl.demos.dataset import (
    REWARD_KEYS,
    SUCCESS_KEYS,
    Actions,
    Dataset,
    Feature,
    Part,
    StoredEpisode,
    joined_feature,
    listed,
    reading,
    refusal,
)
from smoothrl.demos.formats import parquet, video
from smoothrl.demos.formats.lerobot_files import Entry, check_present, files_of
from smoothrl.demos.records import Decoder, is_image_shape

_STATES = ("observation.state", "state")  # the second is openpi's
_ACTIONS = ("action", "actions")
_ENVIRONMENT = "observation.environment_state"
_AGE = "frames_since_observed"  # only `smoothrl export` writes it
_INDICES = ("index", "episode_index", "frame_index", "task_index")
_NOT_OBSERVED = (*_ACTIONS, *_INDICES, *SUCCESS_KEYS, *REWARD_KEYS)
_CLOCK_TOLERANCE = 0.05  # of the period, by which timestamps may differ from the stated rate

_Columns = dict[str, NDArray[Any]]


class LeRobotDataset(Dataset):
    """A folder with meta/info.json, Parquet files of frames, and perhaps videos."""

    rate: float

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        file = path / "meta" / "info.json"
        with reading(file):
            info = json.loads(file.read_bytes())
            self._files = files_of(path, info)
            self._stored: Message = info["features"]
            self.rate = rates.rate_of(info["fps"], "fps", str(file))
            self.features = {
                key: _feature(stored)
                for key, stored in self._stored.items()
                if key not in _NOT_OBSERVED
                and not key.startswith(("next.", "action.", "actions."))
                and stored["dtype"] not in ("string", "language")
            }
            keys = self._action_keys()
            action = joined_feature([_feature(self._stored[key]) for key in keys])
            self.state_parts = _state_parts(self._stored.get(_STATES[0], {}))
            splits = [name for name in info.get("splits") or () if name != "train"]
        self.frames = self._files.frames
        self.layouts = [Actions(keys, action)]
        self.is_export = _AGE in self._stored
        if self.is_export and _STATES[0] in self.features:
            self.whole_state = _STATES[0]
        if self._files.doubt:
            self.doubt(self._files.doubt)
        if splits:
            self.doubt(f"the episodes of its split {listed(splits)} are learned from too")
        self._add_modalities(path / "meta" / "modality.json")

    @classmethod
    def is_whole(cls, path: Path) -> bool:
        """Whether all of its files are there, as after a download that finished."""
        try:
            dataset = cls(path)
            cameras = [key for key in dataset.features if dataset._is_video(key)]
            with reading(path):
                for entry in dataset._files.entries():
                    for camera in cameras:
                        check_present(dataset._files.video(entry, camera)[0])
        except InputError:
            return False
        return True

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        state = tuple(key for key in _STATES if key in self.features)[:1]
        if not state:
            state = tuple(key for key in self.features if key.startswith("observation.state."))
        choices = [state] if state else []
        if _ENVIRONMENT in self.features:
            choices.append((*state, _ENVIRONMENT))
        return [[keys] for keys in choices]

    def episodes(
        self, keys: Sequence[str], cameras: Sequence[str], layout: int = 0
    ) -> Iterator[StoredEpisode]:
        required = [*self.layouts[layout].keys, *keys]
        marks = ["episode_index", "frame_index", "timestamp", _AGE, *SUCCESS_KEYS, *REWARD_KEYS]
        with reading(self.path / "meta"):
            shapes = {name: _feature(self._stored.get(name, {})).shape for name in required + marks}
            entries = self._files.entries()
            self._check_cameras(cameras, entries)
            for file, group in groupby(entries, lambda entry: entry.file):
                present = parquet.column_names(file)
                wanted = {
                    name: shapes[name] for name in shapes if name in required or name in present
                }
                columns = parquet.read_columns(file, wanted, self.frames)
                for entry in group:
                    yield self._episode(entry, columns, keys, cameras)

    def _episode(
        self, entry: Entry, columns: _Columns, keys: Sequence[str], cameras: Sequence[str]
    ) -> StoredEpisode:
        source = f"{self.path}, episode {entry.index}"
        rows = self._files.rows(entry, columns, source)
        own = {name: column[rows] for name, column in columns.items()}
        flags = {key: entry.listed[key] for key in SUCCESS_KEYS if key in entry.listed}
        flags |= {key: own[key] for key in SUCCESS_KEYS if key in own}
        if "timestamp" in own:
            self._compare_clock(own["timestamp"].ravel())
        tasks = entry.listed.get("tasks") or ()
        return StoredEpisode(
            source,
            actions=values.joined([own[key] for key in self.layouts[0].keys]),
            arrays={key: own[key] for key in keys},
            success_flags=flags,
            cameras={key: self._decoder(key, entry, rows.start) for key in cameras},
            held=own[_AGE].ravel() > 0 if _AGE in own else None,
            prompt=tasks if isinstance(tasks, str) else next(iter(tasks), None),
            rewards=next((own[key] for key in REWARD_KEYS if key in own), None),
        )

    def _action_keys(self) -> tuple[str, ...]:
        for name in _ACTIONS:
            if name in self._stored:
                return (name,)
        if parts := [key for key in self._stored if key.startswith(("action.", "actions."))]:
            return tuple(parts)
        raise refusal(
            self.path,
            f"it has no 'action' or 'actions', but {listed(list(self._stored))}; "
            "use demonstrations that have the robot's commands",
        )

    def _add_modalities(self, file: Path) -> None:
        """GR00T's names for the parts of the state and the action, and for the cameras."""
        if not file.is_file():
            return
        with reading(file):
            modalities = json.loads(file.read_bytes())
            for name, about in modalities.get("video", {}).items():
                key = about.get("original_key") or f"observation.images.{name}"
                if key in self.features:
                    self.parts[f"video.{name}"] = Part(key)
            for name, about in modalities.get("state", {}).items():
                key = about.get("original_key") or _STATES[0]
                if key in self.features:
                    columns = range(self.features[key].size)[about["start"] : about["end"]]
                    self.parts[f"state.{name}"] = Part(key, columns)
            actions = self.layouts[0]
            for name, about in modalities.get("action", {}).items():
                if actions.keys == (about.get("original_key") or _ACTIONS[0],):
                    columns = range(actions.feature.size)[about["start"] : about["end"]]
                    actions.parts[f"action.{name}"] = columns

    def _compare_clock(self, times: NDArray[Any]) -> None:
        period = rates.period_of(times)
        if period and not math.isclose(period * self.rate, 1, rel_tol=_CLOCK_TOLERANCE):
            self.doubt(
                f"its timestamps are {period:.1g} s apart, and it is taken at the {self.rate:g} Hz "
                "of meta/info.json; if the timestamps are right, correct 'fps' there"
            )

    def _check_cameras(self, cameras: Sequence[str], entries: Sequence[Entry]) -> None:
        for key in cameras:
            about = self._stored[key].get("info") or self._stored[key].get("video_info") or {}
            is_depth = about.get("is_depth_map") or about.get("video.is_depth_map")
            if is_depth and not self.is_export:  # an export has it as the robot gave it
                raise refusal(self.path, f"'{key}' is a depth map; only 8-bit cameras are read")
            if not self._is_video(key):
                continue
            last_times: dict[Path, float] = {}
            for entry in entries:
                file, start = self._files.video(entry, key)
                last = start + (entry.length - 1) / self.rate
                last_times[file] = max(last, last_times.get(file, 0))
            for file, time in last_times.items():
                check_present(file)
                video.check_reaches(file, time, self.rate)

    def _is_video(self, key: str) -> bool:
        return bool(self._stored[key]["dtype"] == "video")

    def _decoder(self, key: str, entry: Entry, first_row: int) -> Decoder:
        if self._is_video(key):
            return partial(video.read_frames, *self._files.video(entry, key), self.rate)
        return partial(parquet.read_images, entry.file, key, first_row)


def _state_parts(stored: Message) -> dict[str, Part]:
    """An export lists the robot's keys that it has joined, each with its size."""
    parts = {}
    start = 0
    for key, size in (stored.get("info") or {}).get("parts", ()):
        parts[key] = Part(_STATES[0], range(_feature(stored).size)[start : start + size])
        start += size
    return parts


def _feature(stored: Message) -> Feature:
    shape = tuple(map(int, stored.get("shape", ())))
    names = stored.get("names")
    if isinstance(names, dict):  # {"motors": [names]}, or each name with its position
        has_positions = all(isinstance(value, int) for value in names.values())
        names = [sorted(names, key=names.__getitem__)] if has_positions else list(names.values())
    if isinstance(names, list) and all(isinstance(group, list) for group in names):
        names = [name for group in names for name in group]
    is_named = isinstance(names, list) and shape == (len(names),)
    is_camera = stored.get("dtype") in ("image", "video") or is_image_shape(shape)
    return Feature(shape, is_camera, list(map(str, names or ())) if is_named else None)
