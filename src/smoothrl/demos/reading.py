"""From the paths in `train.demos` to checked demonstrations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.core.text import printable
from smoothrl.demos import cameras, resampling, success, values
from smoothrl.demos.columns import Match
from smoothrl.demos.dataset import Dataset, Source, StoredEpisode, listed, refusal
from smoothrl.demos.forms import Form, are_pictures_turned, form_of
from smoothrl.demos.locating import open_sources
from smoothrl.demos.records import Demonstration, Robot
from smoothrl.demos.seeing import with_shared_cameras
from smoothrl.perception.head_inputs import task_named
from smoothrl.records.calibration import other_unit
from smoothrl.records.spec import HeadSpec

_CHECKED_EARLY = 5_000_000  # numbers; a dataset with more is first compared with the robot


def read_for(spec: HeadSpec, paths: Sequence[str]) -> list[Demonstration]:
    """The base needs every camera. A head's own encoder makes do with those that are there."""
    robot = robot_of(spec)
    if spec.reads_base or not spec.visual_size:
        return read(paths, robot, images=spec.reads_base)
    sources = open_sources(paths)
    datasets = [dataset for source in sources for dataset in source.datasets]
    wanted = [key for key in robot.camera_shapes if spec.reads.sees_key(key)]
    robot = with_shared_cameras(robot, datasets, wanted)
    return _read(sources, robot, images=True)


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
        modes=spec.space.modes,
        quaternions=spec.space.quaternions,
        named_speeds=spec.space.named_speeds,
        mapping=spec.base.mapping,
    )


def head_states(shown: Demonstration, spec: HeadSpec) -> Array:
    """(T, state_size): its states without what the head ignores, and with its task."""
    kept = replace(spec.reads, tasks={}).state(robot_of(spec).numbered()).astype(int)
    task = np.tile(spec.reads.one_hot(shown.task), (len(shown.states), 1))
    return np.hstack([shown.states[:, kept], task])


def read(paths: Sequence[str], robot: Robot, images: bool) -> list[Demonstration]:
    """Without `images`, cameras are neither required nor checked."""
    return _read(open_sources(paths), robot, images)


def check_files(paths: Sequence[str]) -> None:
    """What needs no robot. Cameras, and keys that a robot may not have, are left to `read`."""
    for source in open_sources(paths):
        for dataset in source.datasets:
            keys = [key for key, feature in dataset.features.items() if not feature.is_camera]
            if len(keys) > 1:
                keys = [key for key in keys if key in ("state", "observation.state", "qpos")]
            if values.check_numbers(dataset, keys, 0) > _CHECKED_EARLY:
                continue
            for episode in dataset.episodes(keys, []):
                values.numbers_of(episode, keys)
                success.outcome_of(episode)


def _read(sources: Sequence[Source], robot: Robot, images: bool) -> list[Demonstration]:
    forms = [form_of(source, robot) for source in sources]
    count = 0
    for source, form in zip(sources, forms, strict=True):
        for dataset, match in zip(source.datasets, form.matches, strict=True):
            count = values.check_numbers(dataset, match.keys, match.layout, count)
    shown = []
    for source, form in zip(sources, forms, strict=True):
        shown += _read_source(source, form, robot, images)
    return shown


def _read_source(source: Source, form: Form, robot: Robot, images: bool) -> list[Demonstration]:
    """Success and doubts are settled last, since they take all of its episodes."""
    shown = []
    outcomes = []
    prompts = []
    seen = list(robot.camera_shapes) if images else []
    are_turned = partial(are_pictures_turned, source, form, robot)
    for dataset, match in zip(source.datasets, form.matches, strict=True):
        found = cameras.cameras_in(dataset, robot, seen, are_turned)
        for episode, demo in _demonstrations(dataset, match, found, robot):
            shown.append(demo)
            outcomes.append(success.outcome_of(episode))
            prompts.append(episode.prompt)
    successes, of_rewards = success.judged(outcomes, source.datasets[0].has_shaped_rewards)
    of_files = [doubt for dataset in source.datasets for doubt in dataset.doubts]
    texts = dict.fromkeys([form.doubt, *of_files, of_rewards, _of_prompts(prompts, robot)])
    doubts = [printable(f"{source.path}: {text}") for text in texts if text]
    changes = [] if form.is_the_robots else [f"read {form.name}"]
    return [
        replace(demo, success=succeeded, changes=[*changes, *demo.changes], doubts=doubts)
        for demo, succeeded in zip(shown, successes, strict=True)
    ]


def _demonstrations(
    dataset: Dataset, match: Match, found: dict[str, cameras.Camera], robot: Robot
) -> Iterator[tuple[StoredEpisode, Demonstration]]:
    changes = [printable(camera.change) for camera in found.values() if camera.change]
    ratio = resampling.frames_per_step(dataset, robot)
    if ratio != 1:
        changes.append(f"resampled from {dataset.rate:g} Hz")
    if dataset.layouts[match.layout].doubt:
        dataset.doubt(dataset.layouts[match.layout].doubt)

    names = [camera.name for camera in found.values()]
    for episode in dataset.episodes(match.keys, names, match.layout):
        states, actions = match.numbers(episode)
        if mismatch := other_unit(states, robot.declared):
            raise refusal(episode.source, f"it was {mismatch}")
        values.check_bounds(actions, robot, episode.source)
        decoders = {
            key: cameras.as_robots(episode.cameras[camera.name], camera, robot, episode.source)
            for key, camera in found.items()
        }
        held = np.zeros(len(actions), bool) if episode.held is None else episode.held
        task = _task_of(episode, dataset.path, robot) if robot.tasks else ""
        demo = Demonstration(
            episode.source, states, actions, True, held, robot, decoders, task, changes
        )
        if ratio != 1:
            demo = resampling.resampled(demo, ratio, robot)
        yield episode, demo


def _of_prompts(prompts: Sequence[str | None], robot: Robot) -> str | None:
    """A doubt, if a robot with one task is given demonstrations that name others."""
    if robot.tasks:
        return None
    said = {_plain(prompt): prompt for prompt in prompts if prompt}
    own = robot.observation.get("prompt")
    if len(said) > 1:
        return (
            f"it has {len(said)} tasks, {listed(list(said.values())[:3])} among them, and all are "
            "taken for the robot's one; if they differ, name them in environment.tasks"
        )
    if said and isinstance(own, str) and _plain(own) not in said:
        return (
            f"its task is {listed(list(said.values()))} and the robot's prompt is '{own}', which "
            "is the one that is used; if the base was trained on the file's, set environment.prompt"
        )
    return None


def _plain(prompt: str) -> str:
    return prompt.casefold().strip(' ."\n')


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
