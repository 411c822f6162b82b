"""Scoring recorded episodes, in order, each within a time limit."""

import concurrent.futures
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from smoothrl.core import events
from smoothrl.core.config import RewardModelConfig
from smoothrl.core.episode import TRIAL_ENDINGS, Episode
from smoothrl.core.errors import InputError, NewerFormat, SmoothRLError, Unavailable, describe
from smoothrl.core.events import Emit
from smoothrl.core.score import Score
from smoothrl.rewards.models import load_reward_model
from smoothrl.storage.recordings import Recordings

_MAX_OVERDUE = 4  # calls that ran out of time and have still not returned


class Scorer:
    """It reads recordings and writes scores beside them, so the robot never meets it."""

    def __init__(self, config: RewardModelConfig, task: str | None, emit: Emit) -> None:
        self._config, self._emit = config, emit
        self._model = load_reward_model(config, task)
        self._checked: dict[str, int] = {}
        self._calls: list[threading.Thread] = []

    def catch_up(self, sets: Iterable[Recordings]) -> None:
        for recordings in sets:
            name, count = recordings.folder.name, len(recordings)
            unchecked = range(self._checked.get(name, 0), count)  # their files may be damaged
            for index in sorted({*unchecked, *recordings.without_score()}):
                if recordings.score(index) is None:
                    self._score_recording(recordings, index)
            self._checked[name] = count

    def ask(self, episode: Episode) -> Score:
        """The model's word, whatever anybody else has said."""
        score = Score(episode.started_unix_ns, None, truth=episode.success)
        camera = self._config.camera
        pictures = {name: p for name, p in episode.pictures.items() if camera in (None, name)}
        try:
            if not pictures:
                raise Unavailable("it has no picture of its end")
            probability = self._in_time(pictures, episode.prompt)
        except SmoothRLError as error:
            return replace(score, note=str(error))
        except Exception as error:
            return replace(score, note=describe(error))
        success = probability >= self._config.threshold
        return replace(score, success=success, probability=probability)

    def _score_recording(self, recordings: Recordings, index: int) -> None:
        try:
            episode = recordings.read(index, observations=False)
        except NewerFormat:
            raise
        except InputError:  # the learner tells of the damage
            episode = Episode(index, 0, 0, 0)
        is_trial = episode.ending in TRIAL_ENDINGS
        score = Score(episode.started_unix_ns, episode.success, truth=episode.success)
        if is_trial and not episode.is_marked:  # the operator's word stands
            score = self.ask(episode)
        recordings.add_score(index, score)
        if is_trial:
            self._emit(events.EpisodeScored(recordings.folder.name, score))
        if score.note:
            where = f"episode {index} of {recordings.folder.name}"
            self._emit(events.Warning(f"the reward model left {where} unscored: {score.note}"))

    def _in_time(self, pictures: Mapping[str, Any], prompt: str) -> float:
        """Each call has its own answer, so one that comes late reaches no other episode."""
        answer: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def work() -> None:
            try:
                answer.set_result(self._model(pictures, prompt))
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
        if (value := answer.result()) is None or isinstance(value, str) or not 0 <= value <= 1:
            raise Unavailable(f"its answer {str(value)[:80]!r} is no probability")
        return float(value)
