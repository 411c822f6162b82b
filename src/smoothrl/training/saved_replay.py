"""The replay buffer as of the newest checkpoint, so that a resume need not read every recording.

The recordings stay the one record. If this file is missing, damaged or out of date, they are read.
"""

from collections.abc import Mapping
from contextlib import suppress

from smoothrl.algorithms.learner import Learner
from smoothrl.config.schema import TrainConfig
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import redact
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import REPLAY

_SETTINGS = ("gamma", "replay_size", "kwargs")  # that its rows depend on


class SavedReplay:
    """The file of one run's replay buffer, which is valid for these recordings and settings."""

    def __init__(
        self, run: RunFolder, train: TrainConfig, recordings: int, changed: Mapping[int, str]
    ) -> None:
        """`changed` are the changed verdicts that its rows have."""
        self._path = run.replay_file
        self._made_from = {key: redact(str(getattr(train, key))) for key in _SETTINGS}
        self._made_from |= {"format": str(REPLAY.version), "run": run.id}
        self._made_from |= {"recordings": run.training.signature(recordings)}
        if changed:
            self._made_from["changed"] = str(changed)

    def save(self, learner: Learner, progress: Message) -> None:
        """`progress` is the publisher's. Where there is no room, there is no file."""
        with suppress(MemoryError, SmoothRLError):
            arrays = learner.saved_replay()
            if arrays is not None:
                about = {"made_from": self._made_from, "progress": progress}
                write_tensors(self._path, REPLAY, arrays, about)

    def load(self, learner: Learner) -> Message | None:
        """The publisher's progress, or None if the recordings have to be read."""
        try:
            arrays, about = read_tensors(self._path, REPLAY)
        except InputError:
            return None
        if about["made_from"] != self._made_from:
            return None
        learner.load_replay(arrays)
        return dict(about["progress"])
