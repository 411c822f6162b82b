"""A set of recorded episodes: one MCAP file and one summary each, and perhaps a score.

What is read here has the operator's latest verdict, and the files keep the first.
"""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from smoothrl.core.errors import InputError
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Verdict, verdict_in
from smoothrl.records.score import Score
from smoothrl.storage.files import (
    atomic,
    dumped,
    open_to_lock,
    read_record,
    settle,
    try_lock,
    write_bytes,
    writing,
)
from smoothrl.storage.marks import Marks
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.schemas import EPISODE_SUMMARY, SCORE

_NUMBERED = re.compile(r"(\d{6,12})\.mcap")


class Recordings:
    """Episodes are numbered from 0 without gaps. One counts once its MCAP file is there."""

    def __init__(self, folder: Path, summarise: Callable[[Episode], EpisodeSummary | None]) -> None:
        """`summarise` makes a summary again if its file is damaged."""
        self.folder = folder
        self.marks = Marks(folder)
        self._summarise = summarise

    def __len__(self) -> int:
        """An agent's spooled episodes do not count. They have a time in place of a number."""
        try:
            names = os.listdir(self.folder)
        except OSError:
            return 0
        matches = filter(None, map(_NUMBERED.fullmatch, names))
        return max((int(match[1]) for match in matches), default=-1) + 1

    def add(self, episode: Episode, summary: EpisodeSummary) -> None:
        """An episode that is over already."""
        self._write_summary(summary)
        write_episode(self._path(episode.index, "mcap"), episode)

    def file(self, index: int) -> Path:
        return self._path(index, "mcap")

    def ended_at(self, index: int) -> int:
        """When it was recorded, in nanoseconds since 1970. Dropping its images does not count."""
        try:
            return self._path(index, "json").stat().st_mtime_ns
        except OSError:
            return 0

    def open_path(self, index: int) -> Path:
        """Where an episode is written while it happens."""
        return self._path(index, "open")

    def close(self, summary: EpisodeSummary) -> None:
        """Make the open episode count."""
        self.adopt(self.open_path(summary.index), summary)

    def adopt(self, file: Path, summary: EpisodeSummary) -> None:
        """Move in a whole recording from the same file system."""
        self._write_summary(summary)
        path = self.file(summary.index)
        with writing(path):
            settle(file, path)

    def recover(self, summarise: Callable[[Episode], EpisodeSummary | None]) -> Episode | None:
        """Close the episode that a kill left open, if there is one and anything ran in it."""
        for path in sorted(self.folder.glob("[0-9]*.open")):
            with writing(path), open_to_lock(path) as file:
                if not try_lock(file.fileno()):
                    continue  # somebody is still writing it
                try:
                    episode = read_episode(path, decode=False)
                except InputError:
                    episode = None
                if episode and episode.frames and not path.with_suffix(".mcap").exists():
                    episode.damage = None  # it is whole, and as long as it got
                    summary = summarise(episode)
                    assert summary is not None
                    self.add(episode, summary)
                    path.unlink()
                    return episode
                path.unlink()
        return None

    def read(
        self, index: int, *, observations: bool = True, decode: bool = True, reduced: bool = False
    ) -> Episode:
        """Its place here is its index, whatever a robot of a fleet called it."""
        episode = read_episode(self.file(index), observations, decode, reduced)
        return self.as_marked(replace(episode, index=index))

    def as_marked(self, episode: Episode) -> Episode:
        mark = self.marks.of(episode.index)
        return mark.on_episode(episode) if mark else episode

    def first_verdict(self, index: int) -> Verdict | None:
        """The one that it had before any later mark."""
        summary = self.recorded_summary(index)
        score = self._recorded_score(index)
        if score and not (summary.is_judged or summary.is_marked):
            summary = _with_score(summary, score)
        return verdict_in(summary)

    def changed_verdicts(self, count: int) -> dict[int, Verdict]:
        """Of the first so many episodes, those that a learner reads otherwise than at first."""
        standing = {mark.episode: mark.verdict for mark in self.marks.all() if mark.episode < count}
        return {
            index: verdict
            for index, verdict in sorted(standing.items())
            if verdict != self.first_verdict(index) or self._recorded_score(index)
        }

    def read_as_judged(self, index: int) -> Episode:
        """To show or export: with its images encoded, and a reward model's word if no other."""
        episode = self.read(index, decode=False)
        score = self.score(index)
        if score and episode.success is None and not episode.is_marked:
            episode.success = score.success
        return episode

    def signature(self, count: int) -> str:
        """It changes if one of the first so many recordings is cut or replaced, or scored again."""
        digest = hashlib.sha256()
        for entry in sorted(os.scandir(self.folder), key=lambda entry: entry.name):
            stem, _, suffix = entry.name.partition(".")
            if suffix in ("mcap", "score") and stem.isdecimal() and int(stem) < count:
                mark = Path(entry).read_bytes() if suffix == "score" else entry.stat().st_size
                digest.update(f"{entry.name} {mark!r}".encode())
        return digest.hexdigest()

    def without_score(self) -> set[int]:
        scored = (path.stem for path in self.folder.glob("*.score"))
        return set(range(len(self))) - {int(stem) for stem in scored if stem.isdecimal()}

    def summaries(self) -> list[EpisodeSummary]:
        return [self.summary_as_judged(index) for index in range(len(self))]

    def summary_as_judged(self, index: int) -> EpisodeSummary:
        """A reward model's word counts where nobody else said how the episode ended."""
        summary = self.summary(index)
        if summary.is_judged or summary.is_marked:
            return summary
        return self.as_scored(summary) or summary

    def as_scored(self, summary: EpisodeSummary) -> EpisodeSummary | None:
        """With the reward model's word for its success. None until that has been asked."""
        score = self.score(summary.index)
        if score is None:
            return None
        return summary if summary.is_marked else _with_score(summary, score)

    def add_score(self, index: int, score: Score) -> None:
        write_bytes(self._path(index, "score"), dumped(SCORE, SCORE.of(score)))

    def score(self, index: int) -> Score | None:
        """None if it is missing or damaged, and so has to be asked for."""
        score = self._recorded_score(index)
        mark = self.marks.of(index)
        return mark.on_score(score) if score and mark else score

    def _recorded_score(self, index: int) -> Score | None:
        try:
            return Score(**read_record(self._path(index, "score"), SCORE))
        except (OSError, ValueError):
            return None

    def _write_summary(self, summary: EpisodeSummary) -> None:
        """This goes first, so that no recording is ever without one. That syncs the folder."""
        record = EPISODE_SUMMARY.of(summary)
        with atomic(self._path(summary.index, "json"), syncs_folder=False) as file:
            file.write(dumped(EPISODE_SUMMARY, record))

    def summary(self, index: int) -> EpisodeSummary:
        return self.summary_as_marked(self.recorded_summary(index))

    def summary_as_marked(self, summary: EpisodeSummary) -> EpisodeSummary:
        mark = self.marks.of(summary.index)
        return mark.on_summary(summary) if mark else summary

    def recorded_summary(self, index: int) -> EpisodeSummary:
        path = f"{self.folder}/{index:06d}.json"
        try:
            with open(path, "rb") as file:
                return _parsed_summary(path, file.read())
        except (OSError, ValueError) as error:
            episode = replace(read_episode(self.file(index), observations=False), index=index)
            if summary := self._summarise(episode):
                return summary
            raise InputError(f"{path} is not a readable episode summary: {error}") from None

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{index:06d}.{suffix}"


def _with_score(summary: EpisodeSummary, score: Score) -> EpisodeSummary:
    return replace(summary, success=bool(score.success), is_unscored=score.success is None)


@lru_cache(10_000)  # a resume and its report go through all of them several times
def _parsed_summary(path: str, data: bytes) -> EpisodeSummary:
    return EpisodeSummary(**read_record(Path(path), EPISODE_SUMMARY, data))
