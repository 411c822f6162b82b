"""What a base is fine-tuned on: recorded observations, each with the actions that then ran."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smoothrl import demos
from smoothrl.config import settings
from smoothrl.core.errors import InputError, NewerFormat
from smoothrl.core.protocols import Array, Mask
from smoothrl.perception.encoded_images import ImageEncoder
from smoothrl.perception.observation import Observation, is_image
from smoothrl.records import events
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.spec import HeadSpec
from smoothrl.records.takeovers import Takeovers, takeovers_in
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.checkpoint import load_checkpoint
from smoothrl.training.intake import as_learned, vision_of
from smoothrl.training.trainer import make_learner

_MAX_WEIGHT = 5.0  # where an example of average advantage has 1. A person's all have this.
_DEMO_SHARE = 0.2  # of the draws
_MOST_BYTES = 2e9  # of recorded pictures in memory, where an afternoon records 5 to 10 GB


@dataclass(frozen=True)
class Example:
    """One observation to imitate from, and where it lies in its episode."""

    observation: Observation  # with its images still encoded
    history: list[Observation]  # at the ages that the base reads
    frame: int
    executed: Array  # (T, A), of its whole episode

    def actions(self, offsets: Sequence[int], space: ActionSpace) -> Array:
        """Beyond its episode's ends, the robot holds still."""
        rows = self.executed.take(np.add(offsets, self.frame), axis=0, mode="clip")
        return np.where(self.is_pad(offsets)[:, None], space.held(rows), rows)

    def is_pad(self, offsets: Sequence[int]) -> Mask:
        """Which of these rows lie beyond its episode's ends."""
        frames = np.add(offsets, self.frame)
        return np.asarray((frames < 0) | (frames >= len(self.executed)))


def examples_of(
    runs: Sequence[RunFolder], spec: HeadSpec, shown: Sequence[str], emit: events.Emit
) -> tuple[list[Example], Array]:
    """All examples, and the share of the draws that each is to get."""
    every = _spacing(runs)
    found = [pair for run in runs for pair in _recorded(run, every, emit)]
    if not found:
        raise InputError(
            "no training episode is a success with its observations intact, or has a takeover, so "
            "there is nothing to imitate; give a run that has some"
        )
    examples = [example for example, _ in found]
    shares = np.array([weight for _, weight in found])
    shares /= shares.sum()
    if demonstrated := list(_demonstrated(shown, spec)):
        each = np.full(len(demonstrated), _DEMO_SHARE / len(demonstrated))
        shares = np.concatenate([shares * (1 - _DEMO_SHARE), each])
    return [*examples, *demonstrated], shares


def weights_for(advantages: Array) -> Array:
    """Advantage-weighted regression's, whatever the reward's scale."""
    spread = float(advantages.std()) or 1.0
    exponents = (advantages - advantages.mean()) / spread
    weights: Array = np.exp(np.minimum(exponents, np.log(_MAX_WEIGHT)))
    return weights


def _spacing(runs: Sequence[RunFolder]) -> int:
    """Of so many frames, one is an example. Its neighbours would teach much the same."""
    files = [file for run in runs for file in run.training.folder.glob("*.mcap")]
    return max(1, math.ceil(sum(file.stat().st_size for file in files) / _MOST_BYTES))


def _recorded(run: RunFolder, every: int, emit: events.Emit) -> list[tuple[Example, float]]:
    config = settings.validate(run.read_settings())
    spec = run.spec()
    assert spec
    advantages_in = _critic(run, spec)
    examples = []
    advantages = []
    rescues = []
    for episode in _episodes(run, bool(config.reward_model.path), emit):
        takeovers = takeovers_in(episode, spec.space, spec.control_hz)
        is_imitated = config.train.reward != "success" or episode.success
        if not (is_imitated or takeovers.shown.any()):
            continue
        own = advantages_in(episode) if advantages_in else np.zeros(0)
        if not len(own):  # the whole episode's return stands in
            gain = sum(f.reward for f in episode.frames) if config.train.reward == "env" else 0.0
            own = np.full(len(episode.frames), gain)
        for frame, example in _in_episode(episode, takeovers, spec, run, every):
            if takeovers.shown[frame]:
                rescues.append((example, _MAX_WEIGHT))
            elif is_imitated and frame < len(own) and not takeovers.mistaken[frame]:
                examples.append(example)
                advantages.append(own[min(frame + spec.budget, len(own) - 1)])
    weights = weights_for(np.array(advantages)).tolist() if examples else []
    return [*zip(examples, weights, strict=True), *rescues]


def _in_episode(
    episode: Episode, takeovers: Takeovers, spec: HeadSpec, run: RunFolder, every: int
) -> Iterator[tuple[int, Example]]:
    """Each with its frame. The waits around a takeover are cut out, or the base would stall."""
    ages = spec.base.history_ages
    is_kept = ~takeovers.waiting
    executed = np.stack([frame.executed for frame in episode.frames])
    executed = spec.space.canonical(executed[is_kept])
    rows = is_kept.cumsum() - 1
    seen = dict(episode.observations())
    is_whole = any(frame.observation for frame in episode.frames)
    for frame in list(seen)[::every]:
        if frame >= len(is_kept) or not is_kept[frame]:
            continue
        if any(max(0, frame - age) not in seen for age in ages):
            if is_whole:  # but for where its recorder fell behind
                continue
            raise InputError(
                f"the base reads earlier frames, and {run.path} did not record them; record a "
                "run with logging.all_observations=true"
            )
        history = [seen[max(0, frame - age)] for age in ages]
        yield frame, Example(seen[frame], history, int(rows[frame]), executed)


def _critic(run: RunFolder, spec: HeadSpec) -> Callable[[Episode], Array] | None:
    """What gives an episode's advantages, by the run's last checkpoint."""
    config = settings.validate(run.read_settings())
    saved = run.checkpoints(config.logging).all()
    if not saved:
        return None
    learner = make_learner(spec, config.train.model_copy(update={"device": "cpu"}))
    if not load_checkpoint(saved[-1], learner, run.id).updates:
        return None
    vision = vision_of(learner)
    return lambda episode: learner.advantages(as_learned(episode, spec, vision))


def _episodes(run: RunFolder, is_scored: bool, emit: events.Emit) -> Iterator[Episode]:
    """With the verdicts that the learner had."""
    left_out = 0
    for index in range(len(run.training)):
        try:
            episode = run.training.read_as_judged(index)
        except NewerFormat:
            raise
        except InputError:
            left_out += 1
            continue
        score = run.training.score(index) if is_scored else None
        if score and not episode.is_marked:
            episode = replace(episode, success=score.success)
        if episode.damage or episode.has_lost_images:
            left_out += 1
        elif episode.ending in TRIAL_ENDINGS and episode.frames:
            yield episode
    if left_out:
        text = f"{left_out} episodes of {run.path} are damaged or have lost their images"
        emit(events.Warning(f"{text}, and are left out"))


def _demonstrated(paths: Sequence[str], spec: HeadSpec) -> Iterator[Example]:
    """Their images are encoded as a recording's are, so that they fit in memory."""
    if not paths:
        return
    ages = list(spec.base.history_ages)
    is_bgr = spec.robot.declared.get("color_order") == "bgr"
    for shown in demos.read(paths, demos.robot_of(spec), images=True):
        if not shown.success:
            continue
        encoder = ImageEncoder(is_lossless=False, is_bgr=is_bgr)
        frames = range(len(shown.actions))
        seen = [_encoded(each, encoder) for each in shown.observations(frames)]
        executed = spec.space.canonical(shown.actions)
        for frame in frames:
            if not shown.held[frame]:
                history = [seen[max(0, frame - age)] for age in ages]
                yield Example(seen[frame], history, frame, executed)


def _encoded(seen: Observation, encoder: ImageEncoder) -> Observation:
    def encode(key: str, value: object) -> object:
        if isinstance(value, dict):
            return _encoded(value, encoder)
        encoded = encoder.encode(key, np.asarray(value)) if is_image(value) else None
        return value if encoded is None else encoded

    return {key: encode(key, value) for key, value in seen.items()}
