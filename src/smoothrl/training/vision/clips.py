"""What the encoder learns from: some of an episode's pictures, and what the robot did next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec

_COMMAND_WEIGHT = 4.0  # the clone has to give it, and the rest only helps
_FAILURE_WEIGHT = 0.3  # without demonstrations: most failures went toward the right things too
_HORIZONS = 4  # at which the motion is foreseen
_FAINTEST = 0.05  # of the most varied target, under which a target is not magnified further
_OUTCOME_WEIGHT = 2.0  # it is one number among many


@dataclass(frozen=True)
class Clip:
    """N of an episode's T frames have their pictures here."""

    pictures: dict[str, NDArray[np.uint8]]  # by camera, (N, h, w, 3)
    frames: NDArray[np.intp]  # (N,)
    states: Array  # (T, S), which end with the task
    actions: Array  # (T, A)
    success: bool


@dataclass(frozen=True)
class Targets:
    """For all pictures of some clips, in order."""

    values: Array  # (N, K), standardised
    weights: Array  # (N, K)
    states: Array  # (N, S), standardised
    tasks: Array  # (N, tasks), one-hot
    clip: NDArray[np.intp]  # (N,)
    of_motion: slice  # the columns that say where the robot went next


def clip_of(episode: Episode, every: int) -> Clip | None:
    """Every so many of the frames that could change the outcome. None if none has pictures."""
    frames = episode.frames
    fixed_at = next((frame.seq + 1 for frame in frames if frame.outcome_fixed), len(frames))
    usable = [f for f in frames[:fixed_at] if f.reduced and f.state is not None]
    usable = [frame for frame in usable if not frame.missing_cameras][::every]
    if not usable:
        return None
    states = []
    latest = usable[0].state
    for frame in frames:
        if frame.state is not None:
            latest = frame.state
        states.append(latest)
    return Clip(
        pictures={name: np.stack([f.reduced[name] for f in usable]) for name in usable[0].reduced},
        frames=np.array([frame.seq for frame in usable]),
        states=np.array(states, np.float32),
        actions=np.array([frame.executed for frame in frames]),
        success=bool(episode.success),
    )


def targets_of(clips: Sequence[Clip], spec: HeadSpec, has_demos: bool = True) -> Targets:
    """The command, where the robot went next and ended, where it is, and how near a success is.

    To say where a success went next, the encoder has to find the things that it went to. A
    failure may have gone anywhere, so beside demonstrations it teaches only the last two.
    """
    poses = [_poses(clip, spec) for clip in clips]
    spread = np.concatenate(poses).std(axis=0)
    spread[spread < 1e-6] = 1
    poses = [np.asarray(pose / spread, np.float32) for pose in poses]
    length = float(np.median([len(clip.states) for clip in clips]))
    nearest = max(1, spec.stride / 2)
    furthest = max(4 * spec.stride, length / 3)
    horizons = np.geomspace(nearest, furthest, _HORIZONS).round().astype(int)

    def gathered(rows: Sequence[Array]) -> Array:
        return np.concatenate([row[clip.frames] for row, clip in zip(rows, clips, strict=True)])

    now = gathered(poses)
    motion = [gathered([_later(pose, steps) for pose in poses]) - now for steps in horizons]
    end = gathered([_later(pose, len(pose)) for pose in poses])
    commands = gathered([_commands(clip, spec) for clip in clips])
    parts = (commands, *motion, end - now, end)
    future = np.hstack([_standardised(part) for part in parts])
    outcome = gathered([_nearness(clip, length) for clip in clips])
    values = np.hstack([future, _standardised(now), _standardised(outcome)])

    number = np.repeat(np.arange(len(clips)), [len(clip.frames) for clip in clips])
    weights = np.ones_like(values)
    weights[:, -1] = _OUTCOME_WEIGHT
    weights[:, : commands.shape[1]] = _COMMAND_WEIGHT
    is_success = np.array([clip.success for clip in clips])
    if is_success.any():  # without any, the base's own motion is the best sign of what matters
        failure_weight = 0 if has_demos else _FAILURE_WEIGHT
        of_clips = np.where(is_success, 1, failure_weight)
        weights[:, : future.shape[1]] *= of_clips[number, None]
    states = gathered([clip.states for clip in clips])
    tasks = states[:, states.shape[1] - len(spec.reads.tasks) :]
    return Targets(
        values=values,
        weights=weights,
        states=np.hstack([_standardised(now), tasks]),
        tasks=tasks,
        clip=number,
        of_motion=slice(future.shape[1]),
    )


def pose_size(spec: HeadSpec) -> int:
    return spec.state_size - len(spec.reads.tasks) or len(spec.residual_bound)


def target_size(spec: HeadSpec) -> int:
    return (_HORIZONS + 3) * pose_size(spec) + len(spec.residual_bound) + 1


def _poses(clip: Clip, spec: HeadSpec) -> Array:
    """(T, pose_size). A robot that reports only pictures is where its commands took it."""
    size = spec.state_size - len(spec.reads.tasks)
    if size:
        return clip.states[:, :size]
    return np.where(spec.space.is_delta, clip.actions.cumsum(axis=0), clip.actions)


def _commands(clip: Clip, spec: HeadSpec) -> Array:
    """(T, A). A target position counts by how it changed."""
    change = np.diff(clip.actions, axis=0, prepend=clip.actions[:1])
    return np.where(spec.space.accumulates, change, clip.actions)


def _later(rows: Array, steps: int) -> Array:
    return rows[np.minimum(np.arange(len(rows)) + steps, len(rows) - 1)]


def _nearness(clip: Clip, length: float) -> Array:
    """(T, 1): 1 at a success, less before it, and 0 throughout a failure."""
    left = np.arange(len(clip.states))[::-1, None]
    if not clip.success:
        return np.zeros(left.shape, np.float32)
    return np.asarray(np.exp(-left / length), np.float32)


def _standardised(rows: Array) -> Array:
    spread = rows.std(axis=0)
    scale = spread + _FAINTEST * spread.max() + 1e-6
    return np.asarray((rows - rows.mean(axis=0)) / scale, np.float32)
