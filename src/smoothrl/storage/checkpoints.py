"""Where a run's checkpoints are. training/checkpoint.py knows what is in them."""

import os
from contextlib import suppress
from pathlib import Path

from smoothrl.storage.files import write_bytes

_OWNER = "run.txt"  # in a folder of checkpoints that lies outside its run


class Checkpoints:
    """Each is named after the number of recordings that it has taken in."""

    def __init__(self, folder: Path, run: Path) -> None:
        self.folder = folder
        self._run = run

    def all(self) -> list[Path]:
        """From the oldest to the newest."""
        return sorted(self.folder.glob(f"episode-{'[0-9]' * 9}.safetensors"))

    def path_for(self, recordings: int) -> Path:
        if self.folder.parent != self._run:
            write_bytes(self.folder / _OWNER, os.fsencode(self._run.resolve()))
        return self.folder / f"episode-{recordings:09d}.safetensors"

    def copy_from(self, other: "Checkpoints", recordings: int) -> None:
        """Those that have taken in no more than so many recordings."""
        for path in other.all():
            count = int(path.stem.removeprefix("episode-"))
            if count <= recordings:
                with suppress(OSError):  # its run may just have pruned it
                    write_bytes(self.path_for(count), path.read_bytes())

    def prune(self, keep: int) -> None:
        for path in [*self.all()[:-keep], *self.folder.glob(".*.partial")]:
            with suppress(OSError):
                path.unlink()


def run_of(checkpoint: Path) -> Path:
    """The run folder that a checkpoint belongs to."""
    try:
        return Path(os.fsdecode((checkpoint.parent / _OWNER).read_bytes()))
    except OSError:
        return Path(os.path.normpath(checkpoint.parent / ".."))
