"""Head versions: one safetensors file each, weights and normalisation together."""

from pathlib import Path

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.head_version import HeadVersion
from smoothrl.store.files import read_tensors, write_tensors

FORMAT = 1


class Heads:
    """A folder of versions, numbered from 1. Version 0 is the base alone, and has no file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def latest(self) -> int:
        names = [path.stem[1:] for path in self._folder.glob("v*.safetensors")]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def save(self, head: HeadVersion) -> None:
        about = head.to_message()
        write_tensors(self._path(head.version), "head", FORMAT, about.pop("tensors"), about)

    def load(self, version: int) -> HeadVersion | None:
        if version == 0:
            return None
        path = self._path(version)
        if not path.exists():
            have = f"1 to {self.latest()}, or base" if self.latest() else "base: none was learned"
            raise InputError(f"there is no head version {version} in {self._folder}; use {have}")
        tensors, about = read_tensors(path, "head", FORMAT)
        try:
            return HeadVersion.from_message({**about, "tensors": tensors})
        except (SmoothRLError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}); use another version") from None

    def _path(self, version: int) -> Path:
        return self._folder / f"v{version:06d}.safetensors"
