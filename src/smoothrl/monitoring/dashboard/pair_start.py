"""How the scene stood when a pair's first trial began, so that it can be set the same again."""

import base64
import contextlib

import numpy as np

from smoothrl.core.errors import SmoothRLError
from smoothrl.monitoring.analysis.history import History
from smoothrl.perception import images
from smoothrl.records.assignment import is_pairs_set
from smoothrl.run.pairs import open_trial
from smoothrl.storage.run_folder import RunFolder

_SIDE = 320  # pixels, as the live pictures that it is laid over


class PairStart:
    """Reads the first pictures of the open pair's recording, once for each pair."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._trial: tuple[str, int] | None = None  # the set and the index that were read
        self._pictures: dict[str, str] = {}

    def pictures(self, history: History, robot: str = "") -> dict[str, str]:
        """A JPEG in base64 for each camera. It is empty unless a pair awaits its second trial."""
        with history.guard:
            name = history.newest or ""
            trial = open_trial(history.sets[name], robot) if is_pairs_set(name) else None
            if trial is None:
                return {}
            if self._trial != (name, trial.index):
                self._trial = (name, trial.index)
                self._pictures = self._read(name, trial.index)
            return self._pictures

    def _read(self, name: str, index: int) -> dict[str, str]:
        pictures = {}
        with contextlib.suppress(SmoothRLError):
            is_bgr = self._run.declared().get("color_order") == "bgr"
            episode = self._run.recordings(name).read(index, decode=False)
            for camera, seen in episode.views().items():
                _, first = seen[0]
                jpeg = images.thumbnail(np.asarray(first), _SIDE, is_bgr)
                pictures[camera] = base64.b64encode(jpeg).decode()
        return pictures
