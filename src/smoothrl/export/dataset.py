"""Episodes as a LeRobot dataset, format v3.0, with a Parquet file and videos for each."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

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
_CHUNK, _PIXELS = 1000, 16  # the second are sampled from each frame, for its statistics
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
        self._robot, self._declared, self._folder = robot, declared, folder
        self._fps = max(1, round(control_hz))
        self._tasks: dict[str, int] = {}
        self._episodes: list[Message] = []
        self._features: Message = {}
        self._statistics, self._as_video = Statistics(), as_video
        self._rng = np.random.default_rng(0)
        self._frames = self._held = 0

    def add(self, episode: Episode) -> None:
        frames, number, seen = episode.frames, len(self._episodes), episode.observations()
        at = np.searchsorted([frame for frame, _ in seen], range(len(frames)), "right") - 1
        task = str(seen[0][1].get("prompt") or episode.task or self._robot.name)
        last, ones = np.arange(len(frames)) == len(frames) - 1, np.ones(len(frames), np.int64)
        columns = {
            "action": np.array([frame.executed for frame in frames], np.float32),
            "observation.state": np.array([state_of(observation) for _, observation in seen])[at],
            "next.reward": np.array([frame.reward for frame in frames], np.float32),
            "next.done": last,
            "next.success": last & bool(episode.success),
            "is_intervention": np.array([frame.controller == "human" for frame in frames]),
            "frames_since_observed": np.arange(len(frames)) - np.array([f for f, _ in seen])[at],
            "timestamp": (np.arange(len(frames)) / self._fps).astype(np.float32),
            "frame_index": np.arange(len(frames)),
            "episode_index": number * ones,
            "index": self._frames + np.arange(len(frames)),
            "task_index": self._tasks.setdefault(task, len(self._tasks)) * ones,
        }
        place = dict(zip(("chunk_index", "file_index"), divmod(number, _CHUNK), strict=True))
        table, features, entry = {}, {}, dict[str, Any]()
        for name, values in columns.items():
            if (rows := values.reshape(len(frames), -1)).size:
                kind = {"action": "action_names", "observation.state": "state_names"}.get(name, "")
                names = self._declared.get(kind)
                names = names if len(names or ()) == rows.shape[1] else None
                features[name] = {
                    "dtype": rows.dtype.name,
                    "shape": [rows.shape[1]],
                    "names": names,
                }
                flat = self._arrow.array(rows.ravel())
                width, nest = rows.shape[1], self._arrow.FixedSizeListArray.from_arrays
                table[name] = flat if width == 1 else nest(flat, width)
                entry |= self._statistics.add(name, rows, len(frames))
        for camera in views_of(seen[0][1]):
            name = _CAMERA + re.sub(r"[/\\]", ".", camera.rpartition("images.")[2])
            stored, samples = (
                [views_of(observation)[camera] for _, observation in seen],
                list[Any](),
            )
            first, pictures = np.asarray(stored[0]), self._pictures(stored, at, samples)
            shape, axes = [*images.to_hwc(first).shape[:2], 3], ["height", "width", "channels"]
            features[name] = {"dtype": "image", "shape": shape, "names": axes}
            if self._as_video and not images.is_grey(first):
                path = self._folder / _VIDEO.format(video_key=name, **place)
                features[name] |= {"dtype": "video", "info": self._film(pictures, shape, path)}
                span = {"from_timestamp": 0.0, "to_timestamp": len(frames) / self._fps}
                entry |= {f"videos/{name}/{key}": value for key, value in (place | span).items()}
            else:
                kind = self._arrow.struct(
                    {"bytes": self._arrow.binary(), "path": self._arrow.string()}
                )
                cells = [{"bytes": images.to_png(picture), "path": None} for picture in pictures]
                table[name] = self._arrow.array(cells, kind)
            pixels = np.concatenate(samples).reshape(-1, 3, 1, 1) / np.float32(255)
            entry |= self._statistics.add(name, pixels, len(frames))
        if features != (self._features or features):
            raise InputError(
                f"episode {episode.index} has other cameras or sizes than those before it"
            )
        self._write(_DATA.format(**place), self._arrow.table(table))
        self._episodes.append(
            {
                "episode_index": number,
                "tasks": [task],
                "length": len(frames),
                **{f"data/{key}": value for key, value in place.items()},
                "dataset_from_index": self._frames,
                "dataset_to_index": self._frames + len(frames),
                **{f"meta/episodes/{key}": 0 for key in place},
                **entry,
            }
        )
        self._features, self._frames = features, self._frames + len(frames)
        self._held += int((columns["frames_since_observed"] > 0).sum())

    def finish(self) -> Message:
        if not (count := len(self._episodes)):
            raise InputError("there is no such episode to export; change --set or --successes")
        episodes = self._arrow.Table.from_pylist(self._episodes)
        self._write("meta/episodes/chunk-000/file-000.parquet", episodes)
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        metadata = {"pandas": json.dumps(_TASK_IS_INDEX)}
        self._write("meta/tasks.parquet", self._arrow.table(tasks, metadata=metadata))
        info = {
            "codebase_version": "v3.0",
            "robot_type": self._robot.name,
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
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        self._parquet.write_table(table, path)
