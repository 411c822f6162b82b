"""An agent's copy of the heads that it needs."""

from collections.abc import Iterable

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Message
from smoothrl.fleet.file_transfer import add_piece, arrived
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.calls import Caller

_KEPT = 8  # besides those in use


class RegistryMirror:
    def __init__(self, folder: RunFolder) -> None:
        self._registry, self._incoming = folder.registry(), folder.path / "incoming"
        self._followed: Message | None = None
        self._unfinished: Message | None = None

    def has(self, version: int | None) -> bool:
        return self._registry.has(version or 0)

    def is_at(self, slots: Message) -> bool:
        return _followed_part(slots) == self._followed

    def update(self, caller: Caller, slots: Message, others: Iterable[int]) -> None:
        """Fetch these versions, and only then give the robot the learner's slots.

        Slots whose transfer was cut are finished first, or a slow link would never get a head.
        """
        wanted, self._unfinished = self._unfinished or _followed_part(slots), None
        needed = {wanted["current"], wanted["last_good"], *others}
        try:
            for version in sorted(needed, reverse=True):
                if not self.has(version):
                    self._fetch(caller, version)
        except ChannelClosed:
            self._unfinished = wanted
            raise
        if wanted != self._followed:
            self._registry.follow(**wanted)
            self._registry.prune(needed, _KEPT)
            for stale in self._incoming.glob("*.partial"):
                stale.unlink()
        self._followed = wanted

    def _fetch(self, caller: Caller, version: int) -> None:
        partial = self._incoming / f"v{int(version):06d}.partial"
        while True:
            piece = caller.call("get", version=version, offset=arrived(partial))
            if add_piece(partial, piece):
                self._registry.adopt(version, partial, piece["sha256"], piece["episodes"])
                return


def _followed_part(slots: Message) -> Message:
    return {key: slots[key] for key in ("current", "last_good", "pinned")}
