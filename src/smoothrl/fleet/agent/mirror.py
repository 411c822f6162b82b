"""An agent's copy of the heads that it needs."""

from collections.abc import Iterable

from smoothrl.core.errors import ChannelClosed
from smoothrl.fleet.file_transfer import add_piece, arrived
from smoothrl.fleet.protocol import Get, Slots
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.calls import Caller

_KEPT_VERSIONS = 8  # besides those in use, which episodes under way may still name


class RegistryMirror:
    """It writes the registry in the agent's folder, which the robot reads as it would a run's."""

    def __init__(self, folder: RunFolder) -> None:
        self._registry = folder.registry()
        self._incoming = folder.path / "incoming"
        self._followed: Slots | None = None
        self._unfinished: Slots | None = None

    def has(self, version: int | None) -> bool:
        return self._registry.has(version or 0)

    def is_at(self, slots: Slots) -> bool:
        return slots == self._followed

    def update(self, caller: Caller, slots: Slots, others: Iterable[int]) -> None:
        """Fetch these versions, and only then give the robot the learner's slots.

        Slots whose transfer was cut are finished first, or a slow link would never get a head.
        """
        wanted = self._unfinished or slots
        self._unfinished = None
        needed = {wanted.current, wanted.last_good, *others}
        try:
            for version in sorted(needed, reverse=True):
                if not self.has(version):
                    self._fetch(caller, version)
        except ChannelClosed:
            self._unfinished = wanted
            raise
        if wanted != self._followed:
            self._registry.follow(wanted.current, wanted.last_good, wanted.pinned)
            self._registry.prune(needed, _KEPT_VERSIONS)
            for stale in self._incoming.glob("*.partial"):
                stale.unlink()
        self._followed = wanted

    def _fetch(self, caller: Caller, version: int) -> None:
        partial = self._incoming / f"v{version:06d}.partial"
        while True:
            reply = caller.call(Get(version, arrived(partial)))
            if add_piece(partial, reply.piece):
                self._registry.adopt(version, partial, reply.piece.sha256, reply.episodes)
                return
