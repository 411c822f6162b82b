"""Episodes as a LeRobot dataset, format v3.0, with a Parquet file and videos for each."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.export.statistics import Statistics
from smoothrl.export.video import write_mp4
from smoothrl.perception import images
from smoothrl.perception.observation import state_of, views_of
from smoothrl.records.episode import Episode
from smoothrl.storage.files import writing

_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_CHUNK = 1000  # files in a folder, as in LeRobot's own datasets
_PIXELS = 16  # sampled from each frame, for its statistics
_DECLARED_NAMES = {"action": "action_names", "observation.state": "state_names"}
_CAMERA = "observation.images."
# pandas reads the tasks' text as the table's index only if it is told to.
_TASK_IS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
        for n, kind, numpy in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def export_dataset(
    episodes: Iterable[Episode],
    robot: EnvironmentConfig,
    control_hz: float,
    declared: Message,
    out: Path,
    as_video: bool,
) -> Message:
    """The folder appears only once it is whole. `declared` is what the robot says of itself."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is never overwritten; choose another --out")
    partial = out.resolve().with_name(f".{out.resolve().name}.{os.getpid()}.partial")
    writer = _Writer(robot, control_hz, declared, partial, as_video)
    try:
        with writing(out):
            for episode in episodes:
                writer.add(episode)
            result = writer.finish()
            partial.replace(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return {"folder": str(out), **result}


def _type_of(robot: EnvironmentConfig) -> str:
    """A LeRobot robot's own type, from which `smoothrl init` can make it again."""
    stated = robot.kwargs.get("robot") if robot.name == "lerobot" else None
    return str(stated.get("type")) if isinstance(stated, dict) else robot.name


@dataclass
class _Tables:
    """What one episode adds to the dataset, gathered a feature at a time."""

    frames: int
    place: dict[str, int]  # the numbers of its chunk and its file
    columns: Message = field(default_factory=dict)  # of its Parquet file
    features: Message = field(default_factory=dict)  # as info.json describes them
    entry: Message = field(default_factory=dict)  # for its row in the table of episodes


class _Writer:
    def __init__(
        self,
        robot: EnvironmentConfig,
        control_hz: float,
        declared: Message,
        folder: Path,
        as_video: bool,
    ) -> None:
        self._parquet = optional("pyarrow.parquet", "a LeRobot dataset", "pyarrow")
        self._arrow = optional("pyarrow", "a LeRobot dataset", "pyarrow")
        self._robot = robot
        self._declared = declared
        self._folder = folder
        self._fps = max(1, round(control_hz))
        self._tasks: dict[str, int] = {}
        self._episodes: list[Message] = []
        self._features: Message = {}
        self._statistics = Statistics()
        self._as_video = as_video
        self._rng = np.random.default_rng(0)
        self._frames = 0
        self._held = 0  # frames that repeat an earlier one's observation

    def add(self, episode: Episode) -> None:
        count = len(episode.frames)
        seen = episode.observations()
        observations = [observation for _, observation in seen]
        seen_at = np.array([frame for frame, _ in seen])
        newest = np.searchsorted(seen_at, range(count), "right") - 1  # each frame's observation
        ages = np.arange(count) - seen_at[newest]
        states = np.array([state_of(observation) for observation in observations])[newest]
        task = str(observations[0].get("prompt") or episode.task or self._robot.name)
        chunk_index, file_index = divmod(len(self._episodes), _CHUNK)
        tables = _Tables(count, {"chunk_index": chunk_index, "file_index": file_index})
        for name, values in self._numbers(episode, states, ages, task).items():
            self._add_numbers(tables, name, values.reshape(count, -1))
        for camera in views_of(observations[0]):
            stored = [views_of(observation)[camera] for observation in observations]
            self._add_camera(tables, camera, stored, newest)
        if self._features and tables.features != self._features:
            raise InputError(
                f"episode {episode.index} has other cameras or sizes than those before it"
            )
        self._write(_DATA.format(**tables.place), self._arrow.table(tables.columns))
        self._episodes.append(self._row(tables, task))
        self._features = tables.features
        self._frames += count
        self._held += int((ages > 0).sum())

    def _numbers(
        self, episode: Episode, states: NDArray[Any], ages: NDArray[Any], task: str
    ) -> dict[str, NDArray[Any]]:
        """Every feature but the cameras, each with a row for each frame."""
        frames = episode.frames
        indexes = np.arange(len(frames))
        is_last = indexes == len(frames) - 1
        task_index = self._tasks.setdefault(task, len(self._tasks))
        return {
            "action": np.array([frame.executed for frame in frames], np.float32),
            "observation.state": states,
            "next.reward": np.array([frame.reward for frame in frames], np.float32),
            "next.done": is_last,
            "next.success": is_last & bool(episode.success),
            "is_intervention": np.array([frame.controller == "human" for frame in frames]),
            "frames_since_observed": ages,
            "timestamp": (indexes / self._fps).astype(np.float32),
            "frame_index": indexes,
            "episode_index": np.full(len(frames), len(self._episodes), np.int64),
            "index": self._frames + indexes,
            "task_index": np.full(len(frames), task_index, np.int64),
        }

    def _add_numbers(self, tables: _Tables, name: str, rows: NDArray[Any]) -> None:
        """`rows` is (frames, width). A feature of no width is left out."""
        if not rows.size:
            return
        width = rows.shape[1]
        names = self._declared.get(_DECLARED_NAMES[name]) if name in _DECLARED_NAMES else None
        if names is not None and len(names) != width:
            names = None
        tables.features[name] = {"dtype": rows.dtype.name, "shape": [width], "names": names}
        column = self._arrow.array(rows.ravel())
        if width > 1:
            column = self._arrow.FixedSizeListArray.from_arrays(column, width)
        tables.columns[name] = column
        tables.entry |= self._statistics.add(name, rows, tables.frames)

    def _add_camera(
        self, tables: _Tables, camera: str, stored: list[Any], newest: NDArray[Any]
    ) -> None:
        """As a video, or as a PNG in each row. `newest` (frames,) indexes the stored pictures."""
        name = _CAMERA + re.sub(r"[/\\]", ".", camera.rpartition("images.")[2])
        first = np.asarray(stored[0])
        shape = [*images.to_hwc(first).shape[:2], 3]
        feature = {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}
        samples: list[Any] = []
        pictures = self._pictures(stored, newest, samples)
        if self._as_video and not images.is_grey(first):
            path = self._folder / _VIDEO.format(video_key=name, **tables.place)
            tables.features[name] = feature | {
                "dtype": "video",
                "info": self._film(pictures, shape, path),
            }
            span = {"from_timestamp": 0.0, "to_timestamp": tables.frames / self._fps}
            for key, value in (tables.place | span).items():
                tables.entry[f"videos/{name}/{key}"] = value
        else:
            kind = self._arrow.struct({"bytes": self._arrow.binary(), "path": self._arrow.string()})
            cells = [{"bytes": images.to_png(picture), "path": None} for picture in pictures]
            tables.features[name] = feature
            tables.columns[name] = self._arrow.array(cells, kind)
        pixels = np.concatenate(samples).reshape(-1, 3, 1, 1) / np.float32(255)
        tables.entry |= self._statistics.add(name, pixels, tables.frames)

    def _row(self, tables: _Tables, task: str) -> Message:
        """The episode's own, in the table of episodes."""
        return {
            "episode_index": len(self._episodes),
            "tasks": [task],
            "length": tables.frames,
            **{f"data/{key}": value for key, value in tables.place.items()},
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + tables.frames,
            **{f"meta/episodes/{key}": 0 for key in tables.place},
            **tables.entry,
        }

    def finish(self) -> Message:
        count = len(self._episodes)
        if not count:
            raise InputError("there is no such episode to export; change --set or --successes")
        episodes = self._arrow.Table.from_pylist(self._episodes)
        self._write("meta/episodes/chunk-000/file-000.parquet", episodes)
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        metadata = {"pandas": json.dumps(_TASK_IS_INDEX)}
        self._write("meta/tasks.parquet", self._arrow.table(tasks, metadata=metadata))
        info = {
            "codebase_version": "v3.0",
            "robot_type": _type_of(self._robot),
            "fps": self._fps,
            "total_episodes": count,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _CHUNK,
            "splits": {"train": f"0:{count}"},
            "data_path": _DATA,
            "video_path": _VIDEO if self._as_video else None,
            "features": self._features,
        }
        stats = self._statistics.of_all(self._frames)
        for name, content in (("info", info), ("stats", stats)):
            (self._folder / "meta" / f"{name}.json").write_text(json.dumps(content, indent=2))
        totals = {"episodes": count, "frames": self._frames}
        return totals | {"frames_with_held_observation": self._held}

    def _pictures(self, stored: list[Any], at: Any, samples: list[Any]) -> Iterator[images.Pixels]:
        """Each frame's, decoded only when its turn comes. Some of its pixels go to `samples`."""
        is_bgr = self._declared.get("color_order") == "bgr"
        for i, repeats in groupby(at):
            picture = images.viewable(np.asarray(stored[i]), is_bgr)
            for _ in repeats:
                samples.append(self._rng.choice(picture.reshape(-1, 3), _PIXELS))
                yield picture

    def _film(self, pictures: Iterable[images.Pixels], shape: list[int], path: Path) -> Message:
        """Returns what LeRobot notes of it. Every other frame is a key frame, as in LeRobot's."""
        height, width, _ = shape
        path.parent.mkdir(parents=True, exist_ok=True)
        pixel_format = write_mp4(pictures, self._fps, path, {"g": "2", "crf": "23"})
        stream: Message = {"height": height, "width": width, "channels": 3, "fps": self._fps}
        stream |= {"codec": "h264", "pix_fmt": pixel_format}
        notes = {"is_depth_map": False, "has_audio": False}
        return {f"video.{key}": value for key, value in stream.items()} | notes

    def _write(self, name: str, table: Any) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._parquet.write_table(table, path)
