"""Where a run folder was when its config was written, so that a copy of it is a run of its own."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smoothrl.config.settings import Settings
from smoothrl.storage import schemas
from smoothrl.storage.files import read_record, write_record

_FILE = "home.json"
# The keys whose paths a stored config has made absolute.
_PATHS = {
    "model": ("path", "weights", "encoder", "ca_file"),
    "reward_model": ("path",),
    "train": ("start_from", "demos", "init_from"),
    "control": ("tls_cert", "tls_key"),
    "fleet": ("ca_file",),
    "logging": ("log_dir", "checkpoint_dir"),
}


@dataclass(frozen=True)
class Home:
    """A folder that was moved keeps its inode, and one that was restored keeps its path."""

    path: str
    inode: int
    subfolder: str  # its own, in a folder of checkpoints or logs that several runs share

    @classmethod
    def read(cls, folder: Path, run_id: str, read_config: Callable[[], Settings]) -> "Home":
        """The first release wrote none. Its original is then looked for where the config points."""
        with suppress(OSError, ValueError):
            return cls(**read_record(folder / _FILE, schemas.HOME))
        here = folder.resolve()
        stored = read_config()
        tops = [Path(top) for top in _listed(stored.get("python_path")) if isinstance(top, str)]
        places = [top / here.relative_to(parent) for top in tops for parent in here.parents]
        with suppress(OSError, TypeError, LookupError):
            owner = Path(stored["logging"]["checkpoint_dir"], run_id, "run.txt")
            places.insert(0, Path(os.fsdecode(owner.read_bytes())))
        for place in places:
            with suppress(OSError, ValueError):
                if read_record(place / "run.json", schemas.RUN).get("id") == run_id:
                    return cls(str(place.resolve()), place.stat().st_ino, run_id)
        return cls(str(here), here.stat().st_ino, run_id)

    def at(self, folder: Path, run_id: str) -> "Home":
        """The folder's home where it is now. A copy has another path and another inode."""
        path = str(folder.resolve())
        inode = folder.stat().st_ino
        is_copy = path != self.path and inode != self.inode
        return Home(path, inode, f"{run_id}-{inode:x}" if is_copy else Path(self.subfolder).name)

    def write(self, folder: Path) -> None:
        write_record(folder / _FILE, schemas.HOME, vars(self))

    def moved(self, stored: Settings, folder: Path) -> Settings:
        """With each path that has come along with the folder pointing at its new place."""
        here = str(folder.resolve())
        if here == self.path:
            return stored
        # The top module of each `module:attribute` that the config names.
        named = set(re.findall(r"'(\w+)[\w.]*:\w", str(stored)))

        def follow(path: Any, holds_modules: bool = False) -> Any:
            if isinstance(path, list):
                return [follow(item, holds_modules) for item in path]
            if not (isinstance(path, str) and os.path.isabs(path)):
                return path
            new = os.path.normpath(os.path.join(here, os.path.relpath(path, self.path)))
            if holds_modules:
                return new if _modules(new) & (named | _modules(path)) else path
            return new if os.path.exists(new) else path

        for name, keys in _PATHS.items():
            section = stored.get(name)
            if isinstance(section, dict):
                section |= {key: follow(section[key]) for key in keys if key in section}
        return stored | {"python_path": follow(stored.get("python_path", []), holds_modules=True)}


def _modules(folder: str) -> set[str]:
    files = {file.stem for file in Path(folder).glob("*.py")}
    packages = {file.parent.name for file in Path(folder).glob("*/__init__.py")}
    return files | packages


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
