"""`logging.max_disk_gb`: the oldest recordings lose their images, and nothing else."""

import contextlib
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.perception.encoded_images import EncodedImage
from smoothrl.perception.head_inputs import is_stacked
from smoothrl.perception.observation import is_image
from smoothrl.records import events
from smoothrl.records.assignment import LATE
from smoothrl.records.episode import Episode
from smoothrl.storage.files import open_to_lock, try_lock
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.run_folder import RunFolder


class DiskBudget(events.Logger):
    """It works in a thread of the run's own process, after each episode."""

    def __init__(self, run: RunFolder, limit_gb: float, is_scored: bool, emit: events.Emit) -> None:
        self._run = run
        self._limit_gb = limit_gb
        self._is_scored = is_scored
        self._emit = emit
        self._counts: dict[Path, int] = {}  # the recordings of each set that have been measured
        self._untried: list[tuple[int, Path]] = []  # with when they ended
        self._bytes = 0
        self._said: set[str] = set()
        self._is_due = threading.Event()
        self._is_closed = False
        self._has_episodes = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def log(self, event: events.Event) -> None:
        if isinstance(event, events.EpisodeEnded | events.EpisodeScored):
            self._has_episodes = True
            self._is_due.set()

    def __exit__(self, *raised: Any) -> None:
        """A run that fails or is interrupted does not wait for it."""
        self._is_closed = True
        self._is_due.set()
        self._thread.join(None if raised[0] is None else 1.0)

    def _work(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            is_last = self._is_closed
            try:
                if self._has_episodes:  # a run that is refused changes nothing
                    self.enforce()
            except (SmoothRLError, OSError) as error:
                self._say(events.Warning(f"logging.max_disk_gb cannot drop images: {error}"))
            if is_last:
                return

    def enforce(self) -> None:
        self._measure()
        waiting = []
        while self._untried and self._bytes > self._limit_gb * 1e9:
            ended_at, path = self._untried.pop(0)
            if not self._drop_images(path):
                waiting.append((ended_at, path))
        self._untried = waiting + self._untried
        if self._bytes > self._limit_gb * 1e9 and not waiting:
            text = "with no image left to drop; outcomes, and all that the learner reads, are kept"
            self._say(events.Warning(f"the recordings exceed logging.max_disk_gb {text}"))

    def _measure(self) -> None:
        for recordings in self._run.all_recordings():
            count = len(recordings)
            for index in range(self._counts.get(recordings.folder, 0), count):
                with contextlib.suppress(FileNotFoundError):
                    path = recordings.file(index)
                    self._bytes += path.stat().st_size + path.with_suffix(".json").stat().st_size
                    self._untried.append((recordings.ended_at(index), path))
            self._counts[recordings.folder] = count
        self._untried.sort()

    def _drop_images(self, path: Path) -> bool:
        """False if it has to wait: for its recorder, or for the reward model to look at it."""
        is_awaited = self._is_scored and not path.parent.name.startswith((LATE, "shadow"))
        if is_awaited and not path.with_suffix(".score").exists():
            return False
        with contextlib.suppress(InputError, FileNotFoundError), open_to_lock(path) as file:
            if not try_lock(file.fileno()):
                return False
            size = path.stat().st_size
            episode = read_episode(path, decode=False)
            is_learned_from = path.parent == self._run.training.folder
            if not episode.damage and without_images(episode, keeps_reduced=is_learned_from):
                write_episode(path, episode)
                self._bytes += path.stat().st_size - size
                text = "the recordings have reached logging.max_disk_gb"
                self._say(events.Notice(f"{text}, so the oldest episodes lose their images"))
        return True

    def _say(self, event: events.Text) -> None:
        if event.text not in self._said:
            self._said.add(event.text)
            self._emit(event)


def without_images(episode: Episode, keeps_reduced: bool = False) -> bool:
    """Take them out of it. Returns whether there were any."""
    dropped = [*episode.pictures]

    def kept(seen: Mapping[str, Any]) -> dict[str, Any]:
        large = [key for key, value in seen.items() if _is_large(value)]
        dropped.extend(large)
        rest = {key: value for key, value in seen.items() if key not in large}
        return {k: kept(v) if isinstance(v, Mapping) else v for k, v in rest.items()}

    for frame in episode.frames:
        frame.observation = kept(frame.observation)
        if not keeps_reduced:
            dropped.extend(frame.reduced)
            frame.reduced = {}
    for decision in episode.decisions:
        decision.observation = kept(decision.observation)
    episode.pictures = {}
    episode.has_lost_images |= bool(dropped)
    return bool(dropped)


def _is_large(value: Any) -> bool:
    """Cameras, depth maps and point clouds, but not a few long vectors that are part of a state."""
    return isinstance(value, EncodedImage) or (is_image(value) and not is_stacked(value))
