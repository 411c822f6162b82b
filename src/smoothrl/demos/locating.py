"""From the paths and names in `train.demos` to open datasets."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from smoothrl.demos import hub, values
from smoothrl.demos.dataset import Dataset, Source, reading, refusal
from smoothrl.demos.formats.hdf5_layouts import open_hdf5
from smoothrl.demos.formats.lerobot import LeRobotDataset
from smoothrl.demos.formats.npz import NpzFile
from smoothrl.demos.formats.replay_buffer import ReplayBuffer, is_replay_buffer

_DEPTH = 2  # folders; Minari keeps a dataset's file in NAME/data
_BY_SUFFIX: dict[str, Callable[[Path], Dataset]] = {
    ".npz": NpzFile,
    ".hdf5": open_hdf5,
    ".h5": open_hdf5,
}
_PICKLES = (".pkl", ".pickle", ".pt")
_FORMATS = (
    "give a LeRobot dataset (the folder that holds meta/info.json, or its Hub name), "
    "HDF5 or .npz files, or a zarr"
)


def open_sources(paths: Sequence[str]) -> list[Source]:
    """Only headers are read. A dataset on the Hub is downloaded first, unless it is here."""
    sources: list[Source] = []
    frames = 0
    for given in paths:
        if not given.strip():
            raise refusal(repr(given), f"the path is empty; {_FORMATS}")
        path = _path_of(given)
        datasets = []
        for dataset in _datasets_at(path):
            frames += dataset.frames
            values.check_frames(frames, dataset.path)
            datasets.append(dataset)
        sources += _grouped(datasets)
    return sources


def open_datasets(paths: Sequence[str]) -> list[Dataset]:
    return [dataset for source in open_sources(paths) for dataset in source.datasets]


def are_here(paths: Sequence[str]) -> bool:
    """Whether this machine has all of them, with nothing to download."""
    return all(os.path.exists(os.path.expanduser(given)) or hub.on_disk(given) for given in paths)


def _path_of(given: str) -> Path:
    path = Path(os.path.expanduser(given)).absolute()
    if os.path.exists(path) or not hub.could_name(given):
        return path
    return hub.on_disk(given) or hub.download(given)


def _datasets_at(path: Path) -> Iterator[Dataset]:
    with reading(path):
        if not path.exists():
            raise refusal(path, f"there is no such file or folder; {_FORMATS}")
        places = _places(path, _DEPTH)
        if not places:
            raise refusal(path, f"{_why_not(path)}; {_FORMATS}")
    for place in places:
        with reading(place):
            opener = _opener(place)
            assert opener
            dataset = opener(place)
        yield dataset


def _places(path: Path, depth: int) -> list[Path]:
    """The path itself, or else the datasets that are nearest to it in its folders."""
    if _opener(path):
        return [path]
    if not (depth and path.is_dir()):
        return []
    members = [member for member in path.iterdir() if not member.name.startswith(".")]
    members = [member for member in members if os.access(member, os.R_OK) or member.suffix]
    members.sort(key=_in_numeric_order)
    if own := [member for member in members if _opener(member)]:
        return own
    return [place for member in members for place in _places(member, depth - 1)]


def _opener(path: Path) -> Callable[[Path], Dataset] | None:
    if (path / "meta" / "info.json").is_file():
        return LeRobotDataset
    if is_replay_buffer(path):
        return ReplayBuffer
    if path.is_file() or not path.exists():  # a broken link is to be reported
        return _BY_SUFFIX.get(path.suffix.lower())
    return None


def _why_not(path: Path) -> str:
    files = list(path.iterdir()) if path.is_dir() else [path]
    if any(file.suffix in _PICKLES for file in files):
        return "pickles are never loaded, since they can run any code"
    if path.is_dir():
        return "the folder holds no demonstrations"
    return "the file is not in a known format"


def _grouped(datasets: list[Dataset]) -> Iterator[Source]:
    for (folder, _), alike in groupby(datasets, lambda each: (each.path.parent, type(each))):
        group = list(alike)
        if len(group) > 1 and group[0].is_one_episode:
            yield Source(folder, group)
        else:
            yield from (Source(dataset.path, [dataset]) for dataset in group)


def _in_numeric_order(file: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name
