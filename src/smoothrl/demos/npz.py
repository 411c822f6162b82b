"""One episode in a NumPy .npz file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from numpy.lib import format as npy
from numpy.typing import NDArray

from smoothrl.demos.dataset import SUCCESS_KEYS, Dataset, Feature, StoredEpisode, reading, refusal
from smoothrl.demos.records import Shape, is_image_shape
from smoothrl.demos.values import check_length, rate_of

_LAYOUT = "save 'observations' as (T + 1, S) and 'actions' as (T, A)"


class NpzFile(Dataset):
    whole_state = "observations"

    def __init__(self, path: Path) -> None:
        self.path = path
        with ZipFile(path) as archive:
            self._keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            observations = self._shape(archive, "observations")
            actions = self._shape(archive, "actions")
            rates = {
                rate_of(self._load(archive, key), key, str(path))
                for key in ("fps", "control_hz")
                if key in self._keys
            }
        for key, shape in (("observations", observations), ("actions", actions)):
            if not shape or is_image_shape(shape[1:]):
                raise refusal(path, f"'{key}' has shape {shape}; {_LAYOUT}")
        if len(rates) > 1:
            both = " and ".join(f"{rate:g}" for rate in sorted(rates))
            raise refusal(path, f"'fps' and 'control_hz' differ, at {both}; keep only one")
        check_length(observations[0], "observations", actions[0], str(path))
        self.frames, self.rate = actions[0], min(rates, default=None)
        self.action = Feature(actions[1:])
        self.features = {"observations": Feature(observations[1:])}

    def episodes(self, keys: Sequence[str], cameras: Sequence[str]) -> Iterator[StoredEpisode]:
        with reading(self.path), ZipFile(self.path) as archive:
            episode = StoredEpisode(
                str(self.path),
                self._load(archive, "actions"),
                {key: self._load(archive, key) for key in keys},
                {key: self._load(archive, key) for key in SUCCESS_KEYS if key in self._keys},
            )
        yield episode

    def _shape(self, archive: ZipFile, key: str) -> Shape:
        if key not in self._keys:
            held = ", ".join(f"'{key}'" for key in self._keys[:16]) or "no arrays"
            raise refusal(self.path, f"it has no '{key}', but {held}; {_LAYOUT}")
        with archive.open(f"{key}.npy") as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = header(file)
        if dtype.hasobject:
            raise refusal(
                self.path,
                f"'{key}' holds pickled Python objects, which are never loaded; "
                "save it as an array of numbers",
            )
        return shape

    def _load(self, archive: ZipFile, key: str) -> NDArray[Any]:
        self._shape(archive, key)
        with archive.open(f"{key}.npy") as file:
            return npy.read_array(file, allow_pickle=False)
