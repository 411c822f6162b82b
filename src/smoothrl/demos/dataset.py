"""What the reader of each format provides, in the file's own keys, and how it refuses a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import optional
from smoothrl.core.text import printable
from smoothrl.demos.records import Decoder, Shape

SUCCESS_KEYS = ("success", "successes", "is_success", "next.success", "next.is_success")


@dataclass(frozen=True)
class Feature:
    """One column of a dataset, as its metadata describes it."""

    shape: Shape  # of one frame
    is_camera: bool = False
    names: list[str] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class StoredEpisode:
    """An episode as its file has it, before it is checked and matched to the robot."""

    source: str
    actions: NDArray[Any]
    arrays: dict[str, NDArray[Any]]
    success_flags: dict[str, Any]  # each is one value for the episode, or one for each frame
    cameras: dict[str, Decoder] = field(default_factory=dict)
    held: NDArray[Any] | None = None
    prompt: str | None = None


class Dataset(ABC):
    """Opening one reads only its metadata, and leaves no file open."""

    path: Path
    frames: int
    rate: float | None
    action: Feature
    features: dict[str, Feature]  # of the observation
    whole_state: str | None = None  # the feature that holds all of the state, as `state_of` does
    is_export = False  # from `smoothrl export`, which rounds the rate and stores grey as RGB

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        """Features that, joined, may be a robot's one flat state. An earlier list goes first."""
        return []

    @abstractmethod
    def episodes(self, keys: Sequence[str], cameras: Sequence[str]) -> Iterator[StoredEpisode]:
        """With these features loaded, and these cameras checked but not decoded."""


def refusal(where: Path | str, problem: str) -> InputError:
    return InputError(printable(f"train.demos: {where}: {problem}"))


def library(module: str, path: Path) -> Any:
    return optional(module, f"train.demos: reading {path}", module.partition(".")[0])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SmoothRLError:
        raise
    except PermissionError:
        raise refusal(path, "this user may not read it; change its permissions") from None
    except Exception as error:  # each library has many kinds of error for a damaged file
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise refusal(
            path, f"it is truncated or damaged ({cause}); copy or write it again"
        ) from error
