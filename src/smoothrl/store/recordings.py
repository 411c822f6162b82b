"""A set of recorded episodes: one MCAP file and one digest each."""

import json
from pathlib import Path

from smoothrl.core.digest import Digest
from smoothrl.core.errors import InputError
from smoothrl.core.ledger import Episode
from smoothrl.store.files import check_format, write_bytes
from smoothrl.store.mcap_episode import FORMAT, read_episode, write_episode


class Recordings:
    """Episodes are numbered from 0 without gaps. One counts once its MCAP file is there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __len__(self) -> int:
        return sum(1 for _ in self.folder.glob("[0-9]*.mcap"))

    def add(self, episode: Episode, digest: Digest) -> None:
        # The digest goes first, so that no recording is ever without one.
        text = json.dumps({"format": FORMAT, **vars(digest)})
        write_bytes(self._path(episode.index, "json"), text.encode())
        write_episode(self._path(episode.index, "mcap"), episode)

    def read(self, index: int, *, observations: bool = True) -> Episode:
        episode = read_episode(self._path(index, "mcap"))
        if not observations:  # with images, they are nearly all of its size
            for decision in episode.decisions:
                decision.observation = {}
        return episode

    def digests(self) -> list[Digest]:
        return [self._digest(self._path(index, "json")) for index in range(len(self))]

    def _digest(self, path: Path) -> Digest:
        try:
            record = json.loads(path.read_bytes())
            check_format(path, record.pop("format"), FORMAT)
            return Digest(**record)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a readable digest: {error}") from None

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{index:06d}.{suffix}"
