"""Scoring recorded episodes, in order, each within a time limit."""

import concurrent.futures
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError, NewerFormat, SmoothRLError, Unavailable, describe
from smoothrl.records import events
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.events import Emit
from smoothrl.records.score import Score
from smoothrl.rewards.classifier import Classifier
from smoothrl.rewards.models import load_reward_model
from smoothrl.rewards.verdicts import Verdicts
from smoothrl.storage.recordings import Recordings

_MAX_OVERDUE = 4  # calls that ran out of time and have still not returned


class Scorer:
    """It reads recordings and writes scores beside them, so the robot never meets it."""

    def __init__(
        self, config: RewardModelConfig, task: str | None, emit: Emit, episodes: int = 0
    ) -> None:
        """`episodes` is the length of the training in which it may ask for verdicts."""
        self._config = config
        self._emit = emit
        self._model = load_reward_model(config, task)
        self._verdicts: Verdicts | None = None
        if isinstance(self._model, Classifier):
            self._verdicts = Verdicts(self._model, config, episodes, emit)
        self._checked: dict[str, int] = {}
        self._calls: list[threading.Thread] = []

    def catch_up(self, sets: Iterable[Recordings]) -> None:
        for recordings in sets:
            name = recordings.folder.name
            count = len(recordings)
            if self._verdicts:
                self._verdicts.follow_marks(recordings)
            unchecked = range(self._checked.get(name, 0), count)  # their files may be damaged
            for index in sorted({*unchecked, *recordings.without_score()}):
                stored = recordings.score(index)
                score = stored or self._score_recording(recordings, index)
                if self._verdicts:
                    self._verdicts.note(recordings, index, score, is_new=not stored)
            self._checked[name] = count

    def recall(self, training: Recordings) -> None:
        """Trials are judged with the verdicts that were given in training."""
        if not self._verdicts:
            return
        for index in range(len(training)):
            if score := training.score(index):
                self._verdicts.note(training, index, score, is_new=False)
        self._verdicts.follow_marks(training)

    def ask(self, episode: Episode) -> tuple[Score, bool]:
        """The model's word, whatever anybody else has said, and whether it is unsure."""
        score = Score(episode.started_unix_ns, None, truth=episode.success)
        camera = self._config.camera
        pictures = {name: p for name, p in episode.pictures.items() if camera in (None, name)}
        try:
            if not pictures:
                raise Unavailable("it has no picture of its end")
            probability, is_unsure = self._in_time(pictures, episode)
        except SmoothRLError as error:
            return replace(score, note=str(error)), False
        except Exception as error:
            return replace(score, note=describe(error)), False
        success = probability >= self._config.threshold
        return replace(score, success=success, probability=probability), is_unsure

    def _score_recording(self, recordings: Recordings, index: int) -> Score:
        try:
            episode = recordings.read(index, observations=False)
        except NewerFormat:
            raise
        except InputError:  # the learner tells of the damage
            episode = Episode(index, 0, 0, 0)
        is_trial = episode.ending in TRIAL_ENDINGS
        score = Score(episode.started_unix_ns, episode.success, truth=episode.success)
        if self._verdicts:
            self._verdicts.collect()
        if is_trial and not episode.is_marked:  # the operator's word stands
            score, is_unsure = self.ask(episode)
            if self._verdicts:
                score = self._verdicts.consider(recordings, index, score, is_unsure)
        recordings.add_score(index, score)
        if is_trial:
            self._emit(events.EpisodeScored(recordings.folder.name, score))
        if score.note:
            where = f"episode {index} of {recordings.folder.name}"
            self._emit(events.Warning(f"the reward model left {where} unscored: {score.note}"))
        return score

    def _judge(self, pictures: Mapping[str, Any], episode: Episode) -> tuple[Any, bool]:
        model = self._model
        if isinstance(model, Classifier):
            return model.refit.judge(model.see(pictures, episode.last_state()))
        return model(pictures, episode.prompt), False

    def _in_time(self, pictures: Mapping[str, Any], episode: Episode) -> tuple[float, bool]:
        """Each call has its own answer, so one that comes late reaches no other episode."""
        answer: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def work() -> None:
            try:
                answer.set_result(self._judge(pictures, episode))
            except Exception as error:
                answer.set_exception(error)

        self._calls = [call for call in self._calls if call.is_alive()]
        if len(self._calls) > _MAX_OVERDUE:
            raise Unavailable("it is still busy with earlier episodes")
        self._calls.append(threading.Thread(target=work, daemon=True))
        self._calls[-1].start()
        if not concurrent.futures.wait([answer], self._config.timeout_sec).done:
            raise Unavailable(
                f"no answer in {self._config.timeout_sec:g} s (reward_model.timeout_sec)"
            )
        value, is_unsure = answer.result()
        if value is None or isinstance(value, str) or not 0 <= value <= 1:
            raise Unavailable(f"its answer {str(value)[:80]!r} is no probability")
        return float(value), is_unsure
