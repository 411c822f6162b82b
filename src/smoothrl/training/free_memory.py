"""The memory that this process may still take."""

from contextlib import suppress
from pathlib import Path

import psutil


def free_bytes(own: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's, or less under the cgroup v2 limit of a container or a cluster's job."""
    room = [psutil.virtual_memory().available]
    with suppress(OSError):
        group = Path(own.read_text().rpartition("0::/")[2].strip())
        for folder in (root / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # it has no limit
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room.append(int((folder / "memory.max").read_text()) - int(usage["anon"]))
    return int(min(room))
