"""Recording one episode while it happens, without holding up a tick."""

import contextlib
import copy
import io
import os
import queue
import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, cast

from smoothrl.core import interrupts
from smoothrl.core.errors import DiskFull, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.perception.observation import images_of
from smoothrl.records.episode import Decision, Episode, Frame
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.files import make_folder, try_lock, writing
from smoothrl.storage.mcap_writer import EpisodeWriter, Lossless, in_order
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.schemas import EPISODE

# What a kill may cost a simulation that is not synced at every frame.
_MOST_FRAMES = 256
_MOST_SEC = 2.0  # of real time

_MOST_WAITING_BYTES = 500e6  # of pictures not yet written: six seconds of three 480 x 640 cameras


class _BufferedFile:
    """A file that keeps what the disk will not take, and offers it again with each flush."""

    def __init__(self, recordings: Recordings, index: int) -> None:
        self.path = recordings.open_path(index)
        self.failure: SmoothRLError | None = None
        self.file: io.FileIO | None = None
        self._pending = bytearray()
        self._size = 0
        self._folder: int | None = None
        with contextlib.suppress(DiskFull), writing(self.path):  # which the first flush reports
            self._open_folder()

    def _open_folder(self) -> None:
        """Before the robot moves, so that the episode follows a folder that is then renamed."""
        if self._folder is None:
            make_folder(self.path.parent)
            self._folder = os.open(self.path.parent, os.O_RDONLY)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if self._folder is not None:
                os.close(self._folder)
            if self.file:
                self.file.close()

    def write(self, data: bytes) -> None:
        self._pending += data
        self._size += len(data)

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        try:
            with writing(self.path):
                if self.file is None:
                    self.file = self._create()
                while self._pending:
                    written = os.write(self.file.fileno(), self._pending)
                    del self._pending[:written]
            self.failure = None
        except SmoothRLError as error:
            self.failure = error

    def _create(self) -> io.FileIO:
        """Its lock tells recovery that somebody is still writing it."""
        self._open_folder()
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        file = io.FileIO(os.open(self.path.name, flags, 0o666, dir_fd=self._folder), "w")
        try_lock(file.fileno())
        return file


class Recorder:
    """Takes over each decision's observation, so that a long episode's images are not in memory.

    All that has happened is on file after each decision. The exception is a simulation without
    cameras that is not `threaded`, as on the virtual clock, where that would take most of its time.
    """

    def __init__(
        self,
        recordings: Recordings,
        episode: Episode,
        *,
        threaded: bool,
        embeddings: bool,
        lossless: Lossless,
    ) -> None:
        self._recordings = recordings
        self._episode = episode
        self._embeddings = embeddings
        self._lossless: Lossless = lossless
        self._file = _BufferedFile(recordings, episode.index)
        self._writer: EpisodeWriter | None = None
        self._synced_frames = 0
        self._synced_decisions = 0
        self._ending: str | None = None
        self._is_threaded = threaded
        self._is_finished = False
        self._synced_at = time.monotonic()
        self._crash: Exception | None = None
        self.frames_left_out = 0  # whose own observation the writer had no time for
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True) if threaded else None
        if self._thread:
            self._thread.start()

    @property
    def failure(self) -> Exception | None:
        return self._crash or self._file.failure

    @cached_property
    def _is_prompt(self) -> bool:
        """It is first asked after the first frame."""
        items = in_order(self._episode.decisions, self._episode.frames)
        return self._is_threaded or any(images_of(item.observation) for item in items)

    @property
    def is_due(self) -> bool:
        """Whether to `sync` after this frame."""
        episode = self._episode
        return (
            self._is_prompt
            or episode.ending != "cut_short"
            or len(episode.frames) - self._synced_frames >= _MOST_FRAMES
            or time.monotonic() - self._synced_at >= _MOST_SEC
        )

    @interrupts.held()
    def sync(self, ending: str | None = None) -> None:
        """Record what the episode has gained. `ending` stands in for one that is not final."""
        episode = self._episode
        if not episode.frames:
            return
        is_prompt = self._is_prompt  # before any observation is taken over
        if self._ending is None:
            self._put(EPISODE.of(episode) | {"ending": "cut_short"})
            self._ending = "cut_short"
        decisions = episode.decisions[self._synced_decisions :]
        frames = episode.frames[self._synced_frames :]
        for item in in_order(decisions, frames):
            if isinstance(item, Frame):
                self._put(self._take_frame(item))
            else:
                self._put(self._take_decision(item))
        self._synced_frames = len(episode.frames)
        self._synced_decisions = len(episode.decisions)
        ending = ending or episode.ending
        if ending != self._ending:
            self._ending = ending
            self._put(EPISODE.of(episode) | {"ending": ending})
        if self._writer and not is_prompt:
            self._writer.flush()
        self._synced_at = time.monotonic()

    @interrupts.held()
    def close(self, summary: EpisodeSummary) -> None:
        """Wait until all of it is on the disk. After a DiskFull, call this again."""
        if not self._is_finished:
            self.sync()
            self._put(EPISODE.of(self._episode))
            self._drain()
            self._is_finished = True
            if self._writer and not self._crash:
                self._writer.finish(self._episode.pictures)
        self._file.flush()
        if self.failure:
            raise self.failure
        assert self._file.file is not None
        with writing(self._file.path):
            os.fsync(self._file.file.fileno())
        self._recordings.close(summary)

    def release(self) -> None:
        """Let go of the file. Unless it was closed, the next run in this folder recovers it."""
        self._drain()
        self._file.release()

    def _take_decision(self, decision: Decision) -> Decision:
        """A decision to write. The episode's own is left without its observation and candidates."""
        whole = copy.copy(decision)
        if decision.embeddings.size and not self._embeddings:
            whole.embeddings = decision.embeddings[:0, :0]
        decision.observation = {}
        decision.candidates = None
        return whole

    def _take_frame(self, frame: Frame) -> Frame:
        """A frame to write, which has the pictures. The episode's own is left without them."""
        if not (frame.observation or frame.reduced):
            return frame
        whole = replace(frame)
        if self._is_behind(frame):
            whole.observation = {}
            self.frames_left_out += 1
        frame.observation = {}
        frame.reduced = {}
        return whole

    def _is_behind(self, frame: Frame) -> bool:
        """On a computer or a disk that cannot keep up, the pictures would fill the memory."""
        waiting = self._queue.qsize()
        if not waiting:
            return False
        size = sum(picture.nbytes for picture in images_of(frame.observation).values())
        return bool(waiting * size > _MOST_WAITING_BYTES)

    def _put(self, item: Frame | Decision | Message) -> None:
        if self._thread:
            self._queue.put(item)
        else:
            self._write(item)

    def _write(self, item: Frame | Decision | Message) -> None:
        if self._writer is None:
            file = cast(IO[bytes], self._file)
            self._writer = EpisodeWriter(file, self._episode, self._lossless)
        self._writer.add(item)
        if self._is_prompt and not isinstance(item, Frame):
            self._writer.flush()

    def _work(self) -> None:
        try:
            while item := self._queue.get():
                self._write(item)
        except Exception as error:
            self._crash = error

    def _drain(self) -> None:
        if self._thread:
            self._queue.put(None)
            self._thread.join()
            self._thread = None
