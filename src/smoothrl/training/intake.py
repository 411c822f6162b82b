"""Handing demonstrations and episodes to the learner, through the encoders that they need."""

import math
from collections.abc import Callable
from dataclasses import replace

from smoothrl.algorithms.learner import Counters, Learner
from smoothrl.core.memory import release_heap
from smoothrl.perception import token
from smoothrl.records import events
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.spec import HeadSpec
from smoothrl.training.demonstrations import Demonstrations
from smoothrl.training.vision.clips import Clip, clip_of
from smoothrl.training.vision.vision import Vision, spacing, verdict

_TOKEN_SAMPLES = 1000  # decisions, the most that the token is fitted to
_TOKEN_NUMBERS = 2**26  # the most that those may hold, which bounds the memory of the fit
_TOKEN_EPISODES = 20  # that it is fitted to where there is no warm-up
_REFIT_EPISODES = 160  # the newest, of each task, that the picture encoder is fitted to


class Intake:
    """Episodes wait in their recordings until the RL token and the picture encoder are fitted.

    The picture encoder is frozen between its fits, so replay holds features and no pictures.
    """

    def __init__(
        self,
        learner: Learner,
        demos: Demonstrations | None,
        read: Callable[[int], Episode],
        emit: events.Emit,
    ) -> None:
        self._learner = learner
        self._spec = learner.spec
        self._demos = demos
        self._read = read
        self._emit = emit
        self._shown = demos.clips if demos else []
        self._vision = vision_of(learner)

    @property
    def is_open(self) -> bool:
        return self._has_token and (self._vision is None or self._vision.is_fitted)

    def start(self) -> None:
        """Before the robot moves: fit what the demonstrations allow, and add them if it can."""
        if self._vision and not self._vision.is_fitted and self._shown:
            self._emit(events.Notice("fitting the head's encoder to the demonstrations' pictures"))
            self._fit_vision(self._vision, self._shown, 0)
        if self.is_open:
            self._add_demos()

    def add(self, episode: Episode) -> None:
        if self.is_open:
            self._learner.add_episode(self.as_learned(episode))

    def as_learned(self, episode: Episode) -> Episode:
        return as_learned(episode, self._spec, self._vision)

    def fit_if_due(self, counters: Counters, warmup: int) -> bool:
        """After the warm-up's last episode and each later one. Says if the replay is now new."""
        vision = self._vision
        was_open = self.is_open
        if not self._has_token:
            if counters.episodes < (warmup or _TOKEN_EPISODES):
                return False
            self._fit_token(counters.recordings)
        if vision and (vision.is_refit_due(counters.episodes) or not vision.is_fitted):
            self._fit_vision(vision, self._clips(counters), counters.episodes)
        elif was_open:
            return False
        if was_open:
            self._learner.clear_replay()
        self._add_demos()
        for index in range(counters.recordings):
            self.add(self._read(index))
        release_heap()
        return True

    @property
    def _has_token(self) -> bool:
        return not self._spec.token_size or "token.weight" in self._learner.encoder

    def _add_demos(self) -> None:
        if self._demos:
            self._learner.add_demos(self._demos.episodes(self._vision))

    def _fit_vision(self, vision: Vision, clips: list[Clip], episodes: int) -> None:
        was_fitted = vision.is_fitted
        had_cameras = bool(vision.cameras)
        vision.fit(clips, episodes, has_demos=bool(self._shown))
        self._learner.encoder = {**self._learner.encoder, **vision.arrays()}
        has_begun_to_see = bool(vision.cameras) and not had_cameras
        is_first_refusal = not (vision.cameras or had_cameras or was_fitted)
        if clips and (has_begun_to_see or is_first_refusal):
            text = verdict(vision.explained, list(clips[0].pictures))
            self._emit(events.Notice(text) if vision.cameras else events.Warning(text))

    def _clips(self, counters: Counters) -> list[Clip]:
        most = _REFIT_EPISODES * max(1, len(self._spec.reads.tasks))
        indices = range(counters.recordings)[-most:]
        clips = list(self._shown)
        for index in indices:
            episode = self._read(index)
            if episode.ending in TRIAL_ENDINGS:
                every = spacing(len(episode.frames) * len(indices), self._spec)
                if clip := clip_of(episode, every):
                    clips.append(clip)
        return clips

    def _fit_token(self, recordings: int) -> None:
        most = min(_TOKEN_SAMPLES, _TOKEN_NUMBERS // math.prod(self._spec.embedding_shape))
        samples = []
        for index in range(recordings):
            episode = self._read(index)
            fixed_at = next((f.seq for f in episode.frames if f.outcome_fixed), len(episode.frames))
            useful = [d.embeddings for d in episode.decisions if d.frame <= fixed_at]
            every = 1 + len(useful) * recordings // most
            samples += useful[::every]
        fitted = token.fit(samples, self._spec.token_size)
        self._learner.encoder = {**self._learner.encoder, **fitted}


def vision_of(learner: Learner) -> Vision | None:
    """With what its checkpoint had, if its head sees."""
    if not learner.spec.visual_size:
        return None
    vision = Vision(
        learner.spec, learner.config.seed, learner.config.device, learner.encoder_recipe
    )
    vision.load(learner.encoder)
    return vision


def as_learned(episode: Episode, spec: HeadSpec, vision: Vision | None) -> Episode:
    """With its visual features, and with `executed - reference` as the correction that ran."""
    if vision:
        vision.encode(episode)
    space = spec.space
    if space.is_linear:
        return episode
    frames = [
        replace(f, executed=space.as_proposed(f.executed, f.proposed)) for f in episode.frames
    ]
    return replace(episode, frames=frames)
