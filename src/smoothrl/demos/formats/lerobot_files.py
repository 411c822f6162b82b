"""Which files of a LeRobot dataset hold each episode. This is all that its formats differ in."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Message
from smoothrl.demos import values
from smoothrl.demos.dataset import reading, refusal
from smoothrl.demos.formats import parquet

_UNFINALISED = (
    "so the dataset was not finalised or not fully copied; copy it again, "
    "or record it again and call dataset.finalize() at the end"
)


@dataclass(frozen=True)
class Entry:
    """One episode of the dataset's list."""

    index: int
    length: int
    file: Path  # the Parquet file that has its frames
    listed: Message  # all that the list says of it


class Files(ABC):
    """The list of episodes, and the paths that meta/info.json makes of it."""

    doubt: str | None = None

    def __init__(self, path: Path, info: Message) -> None:
        self._path = path
        self._info = info
        self.frames = int(info["total_frames"])
        self._count = int(info["total_episodes"])
        values.check_frames(self.frames, path)
        if self._count < 1:
            raise refusal(path, "it holds no episodes; record some, and call dataset.finalize()")

    @abstractmethod
    def entries(self) -> list[Entry]:
        """In order, once their Parquet files have been found whole."""

    @abstractmethod
    def video(self, entry: Entry, camera: str) -> tuple[Path, float]:
        """The file, and the time in it at which the episode starts."""

    @abstractmethod
    def _rows(self, entry: Entry, columns: Mapping[str, NDArray[Any]]) -> NDArray[np.intp]:
        """Those of its Parquet file that are the episode's."""

    def rows(self, entry: Entry, columns: Mapping[str, NDArray[Any]], source: str) -> slice:
        rows = self._rows(entry, columns)
        if len(rows) != entry.length:
            raise refusal(
                source,
                f"meta/episodes gives it {entry.length} frames and its data file has {len(rows)}; "
                "copy or write the dataset again",
            )
        span = slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) else slice(0, 0)
        # GR00T's datasets have no such column.
        frames = columns["frame_index"][span].ravel() if "frame_index" in columns else rows
        if span.stop - span.start != len(rows) or (np.diff(frames) != 1).any():
            raise refusal(source, "its frames are not stored in order; write the dataset again")
        return span

    def _named(self, kind: str, **fields: int | str) -> Path:
        name = Path(os.path.normpath(self._info[kind].format(**fields)))
        # Links are not resolved, because every file in Hugging Face's cache is one.
        if name.is_absolute() or ".." in name.parts:
            raise refusal(
                self._path,
                f"the {kind} in meta/info.json leads to {name}, outside the dataset's folder; "
                "move the file into the folder and correct the path",
            )
        return self._path / name


class _FilePerEpisode(Files):
    """Formats v2.0 and v2.1."""

    def __init__(self, path: Path, info: Message) -> None:
        super().__init__(path, info)
        file = path / "meta" / "episodes.jsonl"
        check_present(file)
        with reading(file), file.open("rb") as lines:
            self._listed = [json.loads(line) for line in lines if line.strip()]
            frames = sum(max(0, int(each["length"])) for each in self._listed)
        if not self._listed:
            raise refusal(file, f"it lists no episodes, {_UNFINALISED}")
        # People delete episodes from the list by hand, and GR00T reads nothing else.
        if (len(self._listed), frames) != (self._count, self.frames):
            self.doubt = (
                f"meta/info.json counts {self._count} episodes of {self.frames} frames in all, and "
                f"the {len(self._listed)} of {frames} that meta/episodes.jsonl lists are read"
            )
        self.frames = frames

    def entries(self) -> list[Entry]:
        entries = {}
        for listed in self._listed:
            index = int(listed["episode_index"])
            file = self._named("data_path", **self._fields(index))
            _check_whole(file)
            entries[index] = Entry(index, int(listed["length"]), file, listed)
        return [entries[index] for index in sorted(entries)]

    def video(self, entry: Entry, camera: str) -> tuple[Path, float]:
        return self._named("video_path", video_key=camera, **self._fields(entry.index)), 0.0

    def _rows(self, entry: Entry, columns: Mapping[str, NDArray[Any]]) -> NDArray[np.intp]:
        return np.arange(max(map(len, columns.values())))

    def _fields(self, index: int) -> dict[str, int]:
        return {"episode_index": index, "episode_chunk": index // int(self._info["chunks_size"])}


class _SharedFiles(Files):
    """Format v3.0."""

    def __init__(self, path: Path, info: Message) -> None:
        super().__init__(path, info)
        self._held: dict[Path, set[int]] = {}  # the episodes that each Parquet file really has

    def entries(self) -> list[Entry]:
        """LeRobot updates info.json after each episode, but the list only when finalised."""
        rows = []
        for file in sorted(self._path.glob("meta/episodes/chunk-*/file-*.parquet")):
            _check_whole(file)
            rows += parquet.read_rows(file, "stats/", self.frames)
        frames = sum(row["length"] for row in rows)
        if (len(rows), frames) != (self._count, self.frames):
            raise refusal(
                self._path,
                f"meta/info.json counts {self._count} episodes of {self.frames} frames in all and "
                f"meta/episodes lists {len(rows)} of {frames}, {_UNFINALISED}",
            )
        rows.sort(key=lambda row: row["episode_index"])
        return [Entry(row["episode_index"], row["length"], self._holder(row), row) for row in rows]

    def video(self, entry: Entry, camera: str) -> tuple[Path, float]:
        prefix = f"videos/{camera}"
        file = self._named("video_path", video_key=camera, **_place(entry.listed, prefix))
        return file, float(entry.listed[f"{prefix}/from_timestamp"])

    def _rows(self, entry: Entry, columns: Mapping[str, NDArray[Any]]) -> NDArray[np.intp]:
        return np.flatnonzero(columns["episode_index"] == entry.index)

    def _holder(self, listed: Message) -> Path:
        """LeRobot joins all the files, so it never notices when its tools list the wrong one."""
        index = listed["episode_index"]
        stated = self._named("data_path", **_place(listed, "data"))
        if stated.is_file() and index in self._episodes_in(stated):
            return stated
        for file in sorted(self._path.glob("data/*/*.parquet")):
            if index in self._episodes_in(file):
                return file
        check_present(stated)
        raise refusal(self._path, f"no data file has episode {index}, {_UNFINALISED}")

    def _episodes_in(self, file: Path) -> set[int]:
        if file not in self._held:
            _check_whole(file)
            columns = parquet.read_columns(file, {"episode_index": ()}, self.frames)
            self._held[file] = set(np.unique(columns["episode_index"]).tolist())
        return self._held[file]


def files_of(path: Path, info: Message) -> Files:
    version = str(info["codebase_version"])
    if version.startswith("v2."):
        return _FilePerEpisode(path, info)
    if version.startswith("v3."):
        return _SharedFiles(path, info)
    raise refusal(
        path,
        f"it is in LeRobot's format {version}, and v2.0, v2.1 and v3.0 are read; "
        "use a revision of it in one of those",
    )


def check_present(file: Path) -> None:
    if not file.is_file():
        raise refusal(file, f"the file is missing, {_UNFINALISED}")
    with reading(file), file.open("rb") as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise refusal(file, "it is only Git LFS's pointer to the file; run `git lfs pull`")


def _check_whole(file: Path) -> None:
    check_present(file)
    if not parquet.has_footer(file):
        raise refusal(file, f"the file is truncated, {_UNFINALISED}")


def _place(listed: Message, prefix: str) -> dict[str, int]:
    return {key: int(listed[f"{prefix}/{key}"]) for key in ("chunk_index", "file_index")}
