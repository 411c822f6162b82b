"""Episodes as a LeRobot dataset, format v3.0, with a Parquet file and videos for each."""

import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.export.layout import Camera, Layout
from smoothrl.export.statistics import Statistics
from smoothrl.export.video import write_mp4
from smoothrl.perception import images
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import views_of
from smoothrl.records.episode import Episode
from smoothrl.storage.files import writing

_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_CHUNK = 1000  # files in a folder, as in LeRobot's own datasets
_PIXELS = 16  # sampled from each frame, for its statistics
_DECLARED_NAMES = {"action": "action_names", "observation.state": "state_names"}
_PIXEL_FORMAT = "yuv444p"  # with colour at half the resolution, a small light would go dim
_FILMING = {"g": "2", "crf": "23"}  # every other frame is a key frame, as in LeRobot's own
# pandas reads the tasks' text as the table's index only if it is told to.
_TASK_IS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
        for n, kind, numpy in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


@dataclass(frozen=True)
class Source:
    """The run whose episodes are exported."""

    robot: EnvironmentConfig
    control_hz: float
    declared: Message = field(default_factory=dict)  # what the robot says of itself
    reads: HeadInputs = field(default_factory=HeadInputs)
    losses: Sequence[str] = ()  # that are known before any episode is read

    @property
    def fps(self) -> int:
        """LeRobot takes only a whole number."""
        return max(1, round(self.control_hz))


def export_dataset(
    episodes: Iterable[Episode],
    source: Source,
    out: Path,
    as_video: bool,
    tell: Callable[[list[str]], None],
) -> Message:
    """The folder appears only once it is whole. Before that, `tell` gets what it will lack."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is never overwritten; choose another --out")
    episodes = iter(episodes)
    first = next(episodes, None)
    if first is None:
        raise InputError("there is no such episode to export; change --set or --successes")
    layout = Layout(first.observations()[0][1], source.reads, as_video)
    losses = [*source.losses, *layout.losses]
    if source.fps != source.control_hz:
        losses.append(f"the rate of {source.control_hz:g} Hz: stated as {source.fps}")
    partial = out.resolve().with_name(f".{out.resolve().name}.{os.getpid()}.partial")
    writer = _Writer(source, layout, partial)
    tell(losses)
    try:
        with writing(out):
            for episode in chain([first], episodes):
                writer.add(episode)
            result = writer.finish()
            partial.replace(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return {"folder": str(out), **result, "losses": losses}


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
    def __init__(self, source: Source, layout: Layout, folder: Path) -> None:
        self._parquet = optional("pyarrow.parquet", "a LeRobot dataset", "pyarrow")
        self._arrow = optional("pyarrow", "a LeRobot dataset", "pyarrow")
        self._robot = source.robot
        self._declared = source.declared
        self._layout = layout
        self._folder = folder
        self._fps = source.fps
        self._tasks: dict[str, int] = {}
        self._episodes: list[Message] = []
        self._features: Message = {}
        self._statistics = Statistics()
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
        states = np.array([self._layout.state(seen) for seen in observations])[newest]
        otherwise = episode.prompt or episode.task or self._robot.name
        tasks = [str(observations[i].get("prompt") or otherwise) for i in newest]
        chunk_index, file_index = divmod(len(self._episodes), _CHUNK)
        tables = _Tables(count, {"chunk_index": chunk_index, "file_index": file_index})
        for name, values in self._numbers(episode, states, ages, tasks).items():
            self._add_numbers(tables, name, values.reshape(count, -1))
        views = [views_of(observation) for observation in observations]
        for camera in self._layout.cameras:
            pictures = _each_frames(camera, views, newest, episode)
            if camera.form == "values":
                self._add_values(tables, camera, pictures)
            else:
                self._add_camera(tables, camera, pictures)
        self._write(_DATA.format(**tables.place), self._arrow.table(tables.columns))
        self._episodes.append(self._row(tables, tasks))
        self._features = tables.features
        self._frames += count
        self._held += int((ages > 0).sum())

    def _numbers(
        self, episode: Episode, states: NDArray[Any], ages: NDArray[Any], tasks: list[str]
    ) -> dict[str, NDArray[Any]]:
        """Every feature but the cameras, each with a row for each frame."""
        frames = episode.frames
        indexes = np.arange(len(frames))
        is_last = indexes == len(frames) - 1
        task_indexes = [self._tasks.setdefault(task, len(self._tasks)) for task in tasks]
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
            "task_index": np.array(task_indexes, np.int64),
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
        if name == "observation.state" and len(self._layout.state_sizes) > 1:
            tables.features[name]["info"] = {"parts": list(self._layout.state_sizes.items())}
        column = self._arrow.array(rows.ravel())
        if width > 1:
            column = self._arrow.FixedSizeListArray.from_arrays(column, width)
        tables.columns[name] = column
        tables.entry |= self._statistics.add(name, rows, tables.frames)

    def _add_camera(self, tables: _Tables, camera: Camera, stored: Iterable[images.Pixels]) -> None:
        """As a video, or as a PNG in each row."""
        name = camera.name
        samples: list[Any] = []
        pictures = self._sampled(self._as_rgb(stored, camera), samples)
        if camera.form == "video":
            path = self._folder / _VIDEO.format(video_key=name, **tables.place)
            info = self._film(pictures, camera, path)
            tables.features[name] = _feature(camera) | {"dtype": "video", "info": info}
            span = {"from_timestamp": 0.0, "to_timestamp": tables.frames / self._fps}
            for key, value in (tables.place | span).items():
                tables.entry[f"videos/{name}/{key}"] = value
        else:
            tables.features[name] = _feature(camera)
            tables.columns[name] = self._cells(map(images.to_png, pictures))
        pixels = np.concatenate(samples).reshape(-1, 3, 1, 1) / np.float32(255)
        tables.entry |= self._statistics.add(name, pixels, tables.frames)

    def _add_values(self, tables: _Tables, camera: Camera, stored: Iterable[images.Pixels]) -> None:
        """Exactly, as LeRobot stores depth without video. Its statistics keep their unit."""
        name = camera.name
        samples: list[Any] = []
        tables.features[name] = _feature(camera)
        if camera.depth_unit:
            tables.features[name]["info"] = {"is_depth_map": True, "depth_unit": camera.depth_unit}
        tables.columns[name] = self._cells(map(_exact_file, self._sampled(stored, samples)))
        values = np.nan_to_num(np.concatenate(samples), posinf=0, neginf=0)  # 0 is no reading
        tables.entry |= self._statistics.add(name, values.reshape(-1, 1, 1, 1), tables.frames)

    def _cells(self, files: Iterable[bytes]) -> Any:
        kind = self._arrow.struct({"bytes": self._arrow.binary(), "path": self._arrow.string()})
        return self._arrow.array([{"bytes": file, "path": None} for file in files], kind)

    def _row(self, tables: _Tables, tasks: list[str]) -> Message:
        """The episode's own, in the table of episodes."""
        return {
            "episode_index": len(self._episodes),
            "tasks": list(dict.fromkeys(tasks)),
            "length": tables.frames,
            **{f"data/{key}": value for key, value in tables.place.items()},
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + tables.frames,
            **{f"meta/episodes/{key}": 0 for key in tables.place},
            **tables.entry,
        }

    def finish(self) -> Message:
        count = len(self._episodes)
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
            "video_path": _VIDEO if any(c.form == "video" for c in self._layout.cameras) else None,
            "features": self._features,
        }
        stats = self._statistics.of_all(self._frames)
        for name, content in (("info", info), ("stats", stats)):
            (self._folder / "meta" / f"{name}.json").write_text(json.dumps(content, indent=2))
        totals = {"episodes": count, "frames": self._frames}
        return totals | {"frames_with_held_observation": self._held}

    def _as_rgb(self, stored: Iterable[images.Pixels], camera: Camera) -> Iterator[images.Pixels]:
        is_bgr = self._declared.get("color_order") == "bgr"
        for picture in stored:
            try:
                rgb = images.to_rgb(picture)
            except ValueError as error:
                raise InputError(f"'{camera.view}' is not always a picture: {error}") from None
            yield images.swap_red_and_blue(rgb) if is_bgr else rgb

    def _sampled(
        self, pictures: Iterable[images.Pixels], samples: list[Any]
    ) -> Iterator[images.Pixels]:
        """Some pixels of each go to `samples`."""
        for picture in pictures:
            samples.append(self._rng.choice(picture.reshape(-1, picture.shape[2]), _PIXELS))
            yield picture

    def _film(self, pictures: Iterable[images.Pixels], camera: Camera, path: Path) -> Message:
        """Returns what LeRobot notes of it."""
        height, width, _ = camera.shape
        path.parent.mkdir(parents=True, exist_ok=True)
        write_mp4(pictures, self._fps, path, _PIXEL_FORMAT, _FILMING)
        stream: Message = {"height": height, "width": width, "channels": 3, "fps": self._fps}
        stream |= {"codec": "h264", "pix_fmt": _PIXEL_FORMAT}
        notes = {"is_depth_map": False, "has_audio": False}
        return {f"video.{key}": value for key, value in stream.items()} | notes

    def _write(self, name: str, table: Any) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._parquet.write_table(table, path)


def _each_frames(
    camera: Camera, views: Sequence[Message], newest: NDArray[Any], episode: Episode
) -> Iterator[images.Pixels]:
    """(h, w, C), decoded only when its turn comes. `newest` (frames,) indexes `views`."""
    for i, repeats in groupby(newest):
        picture = images.to_hwc(np.asarray(views[i].get(camera.view, ())))
        if picture.shape[:2] != camera.shape[:2]:
            raise InputError(
                f"episode {episode.index} has other cameras or sizes than those before it"
            )
        for _ in repeats:
            yield picture


def _feature(camera: Camera) -> Message:
    return {"dtype": "image", "shape": list(camera.shape), "names": ["height", "width", "channels"]}


def _exact_file(picture: images.Pixels) -> bytes:
    """(h, w, 1). PNG holds 16-bit integers, and only TIFF holds floats."""
    if picture.dtype == np.uint16:
        return images.to_png(picture[..., 0])
    file = io.BytesIO()
    Image.fromarray(picture[..., 0].astype(np.float32)).save(file, "TIFF")
    return file.getvalue()
