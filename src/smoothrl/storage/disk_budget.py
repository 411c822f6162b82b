"""`logging.max_disk_gb`: the oldest recordings lose what the learner does not read.

That is their images, and all of their embeddings but the part that gives the RL token.
"""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.perception import token
from smoothrl.perception.encoded_images import EncodedImage
from smoothrl.perception.head_inputs import is_stacked
from smoothrl.perception.observation import is_image
from smoothrl.records import events
from smoothrl.records.assignment import LATE
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadVersion
from smoothrl.storage.files import open_to_lock, try_lock
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import SpooledEpisode

_SPARE_TOKEN_SIZE = 16  # the default, which is kept for relearning if the run itself has no token


class _Shrinker:
    """It rewrites one recording at a time, and tells of each kind of loss once."""

    def __init__(self, run: RunFolder, emit: events.Emit, keeps_ending: bool) -> None:
        self._run = run
        self._emit = emit
        self._keeps_ending = keeps_ending
        self._said: set[str] = set()
        self._head: HeadVersion | None = None  # any will do, since a run's token never changes
        self._awaiting_head: set[Path] = set()

    def shrink(self, path: Path) -> bool:
        """False if there is more to do later: its recorder has it, or no token is fitted yet."""
        if path in self._awaiting_head and not self._has_head():
            return False
        with contextlib.suppress(InputError, FileNotFoundError), open_to_lock(path) as file:
            if not try_lock(file.fileno()):
                return False
            episode = read_episode(path, decode=False)
            if not episode.damage:
                return self._rewrite(path, episode)
        return True

    def say(self, event: events.Text) -> None:
        if event.text not in self._said:
            self._said.add(event.text)
            self._emit(event)

    def _rewrite(self, path: Path, episode: Episode) -> bool:
        losses = []
        is_learned_from = path.parent == self._run.training.folder
        if without_images(episode, is_learned_from, self._keeps_ending):
            losses.append("lose their images")
        is_done = True
        if _has_whole_embeddings(episode):
            is_done = self._has_head()
            if not is_done:
                self._awaiting_head.add(path)
            elif self._condense(episode):
                losses.append("keep only the RL token's part of their embeddings")
        if losses:
            write_episode(path, episode)
        for loss in losses:
            text = "the recordings have reached logging.max_disk_gb"
            self.say(events.Notice(f"{text}, so the oldest episodes {loss}"))
        return is_done

    def _has_head(self) -> bool:
        if self._head is None:
            registry = self._run.registry()
            self._head = registry.load(registry.latest)
        return self._head is not None

    def _condense(self, episode: Episode) -> bool:
        """Unless the episode is so short that this would take more room."""
        assert self._head
        samples = [decision.embeddings for decision in episode.decisions]
        encoder = self._head.tensors
        if not self._head.spec.token_size:
            encoder = token.fit(samples, _SPARE_TOKEN_SIZE)
        condensed = token.condense(encoder, samples)
        if sum(part.nbytes for part in condensed.values()) >= sum(s.nbytes for s in samples):
            return False
        episode.condensed = condensed
        return True


class DiskBudget(events.Logger):
    """It works in a thread of the run's own process, after each episode."""

    def __init__(self, run: RunFolder, limit_gb: float, is_scored: bool, emit: events.Emit) -> None:
        self._run = run
        self._limit_gb = limit_gb
        self._is_scored = is_scored
        self._shrinker = _Shrinker(run, emit, keeps_ending=False)
        self._counts: dict[Path, int] = {}  # the recordings of each set that have been measured
        self._untried: list[tuple[int, Path]] = []  # with when they ended
        self._bytes = 0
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
                self._shrinker.say(_failed(error))
            if is_last:
                return

    def enforce(self) -> None:
        self._measure()
        waiting = []
        while self._untried and self._bytes > self._limit_gb * 1e9:
            ended_at, path = self._untried.pop(0)
            if not self._shrink(path):
                waiting.append((ended_at, path))
        self._untried = waiting + self._untried
        if self._bytes > self._limit_gb * 1e9 and not waiting:
            self._shrinker.say(_exceeded())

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

    def _shrink(self, path: Path) -> bool:
        """False if it has to wait, perhaps for the reward model to look at it."""
        is_awaited = self._is_scored and not path.parent.name.startswith((LATE, "shadow"))
        if is_awaited and not path.with_suffix(".score").exists():
            return False
        before = _size_of(path)
        is_done = self._shrinker.shrink(path)
        self._bytes += _size_of(path) - before
        return is_done


class SpoolBudget:
    """The same limit on an agent's spool. The last pictures stay, for the learner's reward model.

    The thread that uploads calls it, so that no file changes in the middle of a transfer.
    """

    def __init__(self, folder: RunFolder, limit_gb: float, emit: events.Emit) -> None:
        self._limit_gb = limit_gb
        self._shrinker = _Shrinker(folder, emit, keeps_ending=True)
        self._tried: set[Path] = set()

    def enforce(self, pending: Sequence[SpooledEpisode]) -> None:
        paths = [spooled.path for spooled in pending]
        self._tried.intersection_update(paths)
        if len(self._tried) == len(paths):
            return
        excess = sum(map(_size_of, paths)) - self._limit_gb * 1e9
        for path in paths:
            if excess <= 0:
                return
            if path not in self._tried:
                before = _size_of(path)
                self._shrink(path)
                excess -= before - _size_of(path)
        if excess > 0 and len(self._tried) == len(paths):
            self._shrinker.say(_exceeded())

    def _shrink(self, path: Path) -> None:
        """A failure must not hold up the uploads, which are what frees a full disk."""
        try:
            if self._shrinker.shrink(path):
                self._tried.add(path)
        except (SmoothRLError, OSError) as error:
            self._tried.add(path)
            self._shrinker.say(_failed(error))


def _failed(error: Exception) -> events.Warning:
    return events.Warning(f"logging.max_disk_gb cannot drop images: {error}")


def _exceeded() -> events.Warning:
    text = "with no image left to drop; outcomes, and all that the learner reads, are kept"
    return events.Warning(f"the recordings exceed logging.max_disk_gb {text}")


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _has_whole_embeddings(episode: Episode) -> bool:
    sizes = [decision.embeddings.size for decision in episode.decisions]
    return bool(sizes) and all(sizes) and not episode.condensed


def without_images(episode: Episode, keeps_reduced: bool, keeps_ending: bool) -> bool:
    """Take them out of it. Returns whether there were any."""
    dropped: list[str] = []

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
    if not keeps_ending:
        dropped.extend(episode.pictures)
        episode.pictures = {}
    episode.has_lost_images |= bool(dropped)
    return bool(dropped)


def _is_large(value: Any) -> bool:
    """Cameras, depth maps and point clouds, but not a few long vectors that are part of a state."""
    return isinstance(value, EncodedImage) or (is_image(value) and not is_stacked(value))
