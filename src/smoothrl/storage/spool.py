"""The episodes in a robot's own folder that the learner has yet to confirm."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from smoothrl.core.errors import InputError
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Mark
from smoothrl.storage.run_folder import RunFolder

_guard = threading.Lock()
_last_key = 0


def new_key() -> int:
    """What a spooled episode has in place of its index, which the learner gives it."""
    global _last_key
    with _guard:
        _last_key = max(_last_key + 1, time.time_ns() // 1000)
        return _last_key


@dataclass(frozen=True)
class SpooledEpisode:
    """A recording that waits to be sent, and the name of the set that it belongs to."""

    recordings: str
    path: Path
    summary: EpisodeSummary


@dataclass(frozen=True)
class SpooledMark:
    """A changed verdict, and the id by which the learner knows its episode."""

    origin: str
    mark: Mark


class Spool:
    """A queue on the disk, so that an episode outlasts a lost connection or a restart."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._id = folder.id[-8:]
        self._known: dict[Path, SpooledEpisode] = {}
        self._guard = threading.Lock()

    def pending(self) -> list[SpooledEpisode]:
        """The oldest first. One that cannot be read at all is set aside as `.damaged`."""
        with self._guard:
            for path in set(self._folder.path.glob("recordings/*/*.mcap")) - self._known.keys():
                name = path.parent.name
                try:
                    summary = self._folder.recordings(name).recorded_summary(int(path.stem))
                except (InputError, ValueError):
                    path.replace(path.with_suffix(".damaged"))
                    continue
                origin = self._origin(path)
                self._known[path] = SpooledEpisode(name, path, replace(summary, origin=origin))
            return sorted(self._known.values(), key=lambda spooled: spooled.summary.index)

    def marks(self) -> list[SpooledMark]:
        """Those whose episodes the learner has, the oldest of each set first."""
        found = []
        for recordings in self._folder.all_recordings():
            for mark in recordings.marks.all():
                path = recordings.file(mark.episode)
                if not path.exists():
                    found.append(SpooledMark(self._origin(path), mark))
        return found

    def _origin(self, path: Path) -> str:
        return f"{self._id}-{path.stem}"

    def remove(self, spooled: SpooledEpisode) -> None:
        with self._guard:
            spooled.path.unlink(missing_ok=True)
            spooled.path.with_suffix(".json").unlink(missing_ok=True)
            del self._known[spooled.path]
