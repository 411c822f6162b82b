"""The detector of one training run: what it learns from, and what it says of each episode."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from smoothrl import demos
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.perception.reduced_pictures import cameras_in, is_blank, reduced
from smoothrl.records.detection import Detection, DetectorState
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.detector import trust
from smoothrl.robot.detector.appearance import SIZE, Appearance, appearance_of
from smoothrl.robot.detector.model import Example, Model
from smoothrl.storage.recordings import Recordings

_MOST_SHOWN = 100  # demonstrations of each task, since each one's video has to be decoded
_MOST_MARKED = 300  # episodes of each task, the newest, so that a fit stays well under a second
_FEWEST_SUCCESSES = 2  # that have a spread


class Detector:
    """It learns from the demonstrations' endings and the operator's marks, never from itself.

    It goes by the recordings, so it follows any verdict that is changed, and a resume.
    """

    def __init__(self, training: Recordings, spec: HeadSpec, paths: Sequence[str]) -> None:
        """`paths` are those of the demonstrations."""
        self._training = training
        self._first_of_sitting = len(training)
        self._cameras: list[str] = []  # those of the first ending that it sees
        self._shown: defaultdict[str, list[Example]] = defaultdict(list)  # by task
        self._recorded: dict[int, Appearance | None] = {}  # by episode
        self._models: dict[str, tuple[dict[int, bool], Model | None]] = {}  # each with its marks
        if paths:
            self._add_shown(spec, paths)

    def detect(self, episode: Episode) -> Detection | None:
        """None if it has nothing to go by."""
        rows = self._rows_by_task()[episode.task]
        model = self._model(episode.task, rows)
        appearance = self._appearance(episode.pictures, episode.last_state())
        if model is None or appearance is None:
            return None
        chance = model.chance(appearance)
        return Detection(chance, trust.question_for(chance, rows, self._first_of_sitting))

    def review(self) -> DetectorState:
        """Take in the marks so far."""
        tasks = self._rows_by_task()
        doubts: dict[int, float] = {}
        for task, rows in tasks.items():
            if model := self._model(task, rows):
                doubts |= model.doubts
        return DetectorState(any(map(trust.is_trusted, tasks.values())), doubts)

    def _add_shown(self, spec: HeadSpec, paths: Sequence[str]) -> None:
        for shown in demos.read_for(spec, paths):
            examples = self._shown[shown.task]
            if len(examples) == _MOST_SHOWN:
                continue
            last = int((~shown.held).nonzero()[0][-1])
            (seen,) = shown.observations([last])
            if appearance := self._appearance(seen, demos.head_states(shown, spec)[last]):
                examples.append(Example(appearance, shown.success))

    def _rows_by_task(self) -> defaultdict[str, list[EpisodeSummary]]:
        tasks = defaultdict(list)
        for index in range(len(self._training)):
            with contextlib.suppress(InputError):  # the learner tells of a damaged recording
                row = self._training.summary(index)
                tasks[row.task].append(row)
        return tasks

    def _model(self, task: str, rows: trust.Rows) -> Model | None:
        marked = [row for row in rows if row.is_marked and row.is_trial][-_MOST_MARKED:]
        marks = {row.index: row.success for row in marked}
        if task not in self._models or self._models[task][0] != marks:
            self._models[task] = marks, self._fit(task, marks)
        return self._models[task][1]

    def _fit(self, task: str, marks: Mapping[int, bool]) -> Model | None:
        examples = list(self._shown[task])
        for index, success in marks.items():
            if appearance := self._appearance_in_recording(index):
                examples.append(Example(appearance, success, index))
        if sum(example.success for example in examples) < _FEWEST_SUCCESSES:
            return None
        return Model(examples)

    def _appearance_in_recording(self, index: int) -> Appearance | None:
        if index not in self._recorded:
            self._recorded[index] = None
            with contextlib.suppress(InputError):
                episode = self._training.read(index, observations=False)
                if not (episode.damage or episode.has_lost_images):
                    self._recorded[index] = self._appearance(episode.pictures, episode.last_state())
        return self._recorded[index]

    def _appearance(self, seen: Mapping[str, Any], state: Array) -> Appearance | None:
        """None without a picture from each of its cameras, since joints seldom show a success."""
        pictures = {name: reduced(view, SIZE) for name, view in cameras_in(seen).items()}
        working = sorted(name for name, picture in pictures.items() if not is_blank(picture))
        self._cameras = self._cameras or working
        if not working or not set(self._cameras) <= set(working):
            return None
        return appearance_of([pictures[name] for name in self._cameras], state)
