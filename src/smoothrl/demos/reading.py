"""From the paths in `train.demos` to checked demonstrations."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.demos import cameras, values
from smoothrl.demos.dataset import Dataset, StoredEpisode, reading, refusal
from smoothrl.demos.lerobot import LeRobotDataset
from smoothrl.demos.matching import match
from smoothrl.demos.npz import NpzFile
from smoothrl.demos.records import Demonstration, Robot
from smoothrl.demos.robomimic import RobomimicFile
from smoothrl.demos.seeing import with_shared_cameras
from smoothrl.perception.head_inputs import task_named
from smoothrl.records.calibration import other_unit
from smoothrl.records.spec import HeadSpec

MAX_FRAMES = 2_000_000  # in all, since their states and actions are held in memory

_BY_SUFFIX: dict[str, Callable[[Path], Dataset]] = {
    ".npz": NpzFile,
    ".hdf5": RobomimicFile,
    ".h5": RobomimicFile,
}
_FORMATS = (
    "give a LeRobot dataset (the folder that holds meta/info.json), a robomimic .hdf5 file, "
    "or a folder of .npz files"
)


def read_for(spec: HeadSpec, paths: Sequence[str]) -> list[Demonstration]:
    """The base needs every camera. A head's own encoder makes do with those that are there."""
    robot = robot_of(spec)
    if spec.reads_base or not spec.visual_size:
        return read(paths, robot, images=spec.reads_base)
    datasets = open_datasets(paths)
    wanted = [key for key in robot.camera_shapes if spec.reads.sees_key(key)]
    robot = with_shared_cameras(robot, datasets, wanted)
    return [each for dataset in datasets for each in _demonstrations(dataset, robot, images=True)]


def robot_of(spec: HeadSpec) -> Robot:
    assert spec.robot.observation_shapes is not None
    return Robot(
        observation=spec.robot.observation_shapes,
        action_size=len(spec.residual_bound),
        control_hz=spec.control_hz,
        low=spec.space.low.tolist(),
        high=spec.space.high.tolist(),
        declared=spec.robot.declared,
        tasks=spec.reads.tasks,
    )


def head_states(shown: Demonstration, spec: HeadSpec) -> Array:
    """(T, state_size): its states without what the head ignores, and with its task."""
    kept = replace(spec.reads, tasks={}).state(robot_of(spec).numbered()).astype(int)
    task = np.tile(spec.reads.one_hot(shown.task), (len(shown.states), 1))
    return np.hstack([shown.states[:, kept], task])


def read(paths: Sequence[str], robot: Robot, images: bool) -> list[Demonstration]:
    """Without `images`, cameras are neither required nor checked."""
    return [
        each for dataset in open_datasets(paths) for each in _demonstrations(dataset, robot, images)
    ]


def check_files(paths: Sequence[str]) -> None:
    """What needs no robot. Cameras, and keys that a robot may not have, are left to `read`."""
    for dataset in open_datasets(paths):
        keys = [key for key, feature in dataset.features.items() if not feature.is_camera]
        if len(keys) > 1:
            keys = [key for key in keys if key in ("state", "observation.state")]
        for episode in dataset.episodes(keys, []):
            _numbers(episode, keys)
            values.success_of(episode)


def _demonstrations(dataset: Dataset, robot: Robot, images: bool) -> Iterator[Demonstration]:
    found = match(dataset, robot, images)
    for key, name in found.cameras.items():
        cameras.check_size(dataset, robot, key, name)
    values.check_rate(dataset, robot)
    for episode in dataset.episodes(found.state, list(found.cameras.values())):
        states, actions = _numbers(episode, found.state)
        actions = actions.take(found.action_order, axis=1)
        states = states.take(np.array(found.state_order, int), axis=1)
        if mismatch := other_unit(states, robot.declared):
            raise refusal(episode.source, f"it was {mismatch}")
        values.check_bounds(actions, robot, episode.source)
        decoders = {
            key: cameras.as_robots(
                episode.cameras[name], dataset.features[name].shape, robot, key, episode.source
            )
            for key, name in found.cameras.items()
        }
        yield Demonstration(
            episode.source,
            states,
            actions,
            values.success_of(episode),
            np.zeros(len(actions), bool) if episode.held is None else episode.held,
            robot,
            decoders,
            _task_of(episode, dataset.path, robot) if robot.tasks else "",
        )


def _task_of(episode: StoredEpisode, path: Path, robot: Robot) -> str:
    for text in (episode.prompt, path.stem, path.name, path.parent.name):
        if task := task_named(text, robot.tasks):
            return task
    said = f"its task is '{episode.prompt}'" if episode.prompt else "nothing names its task"
    raise refusal(
        episode.source,
        f"{said}, and environment.tasks has {', '.join(robot.tasks)}; give its file or its folder "
        "the name of one of those",
    )


def _numbers(episode: StoredEpisode, keys: Sequence[str]) -> tuple[Array, Array]:
    """The states, joined from these features, and the actions."""
    length = len(episode.actions)
    if not length:
        raise refusal(episode.source, "the episode is empty; remove it")
    parts = [np.zeros((length, 0), np.float32)]
    for key in keys:
        values.check_length(len(episode.arrays[key]), key, length, episode.source)
        parts.append(values.finite_rows(episode.arrays[key], key, episode.source)[:length])
    return np.hstack(parts), values.finite_rows(episode.actions, "action", episode.source)


def open_datasets(paths: Sequence[str]) -> list[Dataset]:
    datasets = []
    frames = 0
    for given in paths:
        if not given.strip():
            raise refusal(repr(given), f"the path is empty; {_FORMATS}")
        for dataset in _datasets_at(Path(os.path.expanduser(given)).absolute()):
            frames += dataset.frames
            if frames > MAX_FRAMES:
                raise refusal(
                    dataset.path,
                    f"with it the demonstrations have {frames:,} frames and the limit is "
                    f"{MAX_FRAMES:,}; use fewer episodes",
                )
            datasets.append(dataset)
    return datasets


def _datasets_at(path: Path) -> Iterator[Dataset]:
    with reading(path):
        if not path.exists():
            raise refusal(path, f"there is no such file or folder; {_FORMATS}")
        if (path / "meta" / "info.json").is_file():
            yield LeRobotDataset(path)
        elif path.is_dir():
            files = [file for file in path.iterdir() if _is_known(file) and file.name[0] != "."]
            if not files:
                raise refusal(path, f"the folder holds no demonstrations; {_FORMATS}")
            for file in sorted(files, key=_in_numeric_order):
                yield from _datasets_at(file)
        elif _is_known(path) and path.is_file():
            yield _BY_SUFFIX[path.suffix.lower()](path)
        else:
            raise refusal(path, f"the file is not in a known format; {_FORMATS}")


def _is_known(file: Path) -> bool:
    return file.suffix.lower() in _BY_SUFFIX and not file.is_dir()


def _in_numeric_order(file: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name
