"""What the reader of each format provides, in the file's own keys, and how it refuses a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import optional
from smoothrl.core.text import printable
from smoothrl.demos.records import Decoder, Shape

SUCCESS_KEYS = ("success", "successes", "is_success", "next.success", "next.is_success")
REWARD_KEYS = ("rewards", "reward", "next.reward")
PROMPT_KEYS = ("prompt", "task", "language_instruction", "instruction")

_MOST_LISTED = 32  # names in one error message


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
class Part:
    """A camera, or some of a feature's columns, that a file also knows by another name."""

    key: str
    columns: range | None = None  # or all of it


@dataclass(frozen=True)
class Controller:
    """What a file says that its actions are."""

    mode: Literal["position", "delta", "velocity"]
    said: str  # in the file's own words


@dataclass(frozen=True)
class Actions:
    """One way in which a file has its actions: as these arrays, joined."""

    keys: tuple[str, ...]
    feature: Feature
    controller: Controller | None = None
    parts: dict[str, range] = field(default_factory=dict)  # GR00T's modalities
    doubt: str = ""  # for the user, if it is this one that is read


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
    rewards: NDArray[Any] | None = None


class Dataset(ABC):
    """Opening one reads only its metadata."""

    frames: int
    layouts: list[Actions]  # an earlier one goes first
    features: dict[str, Feature]  # of the observation
    rate: float | None = None
    usual_rate: float | None = None  # of the recorder whose layout it has
    whole_state: str | None = None  # the feature that holds all of the state, as `state_of` does
    is_export = False  # from `smoothrl export`, which rounds the rate and stores grey as RGB
    is_one_episode = False  # so the files beside it belong with it
    has_shaped_rewards = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts: dict[str, Part] = {}
        self.state_parts: dict[str, Part] = {}  # of `whole_state`, by the robot's key
        self.doubts: list[str] = []  # what it says of itself that is not followed

    @property
    def action(self) -> Feature:
        return self.layouts[0].feature

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        """Features that, joined, may be a robot's one flat state. An earlier list goes first."""
        keys = [key for key, feature in self.features.items() if not feature.is_camera]
        if "state" in keys:
            return [[("state",)]]
        return [[(key,) for key in keys]] if keys else []

    def doubt(self, text: str) -> None:
        if text not in self.doubts:
            self.doubts.append(text)

    @abstractmethod
    def episodes(
        self, keys: Sequence[str], cameras: Sequence[str], layout: int = 0
    ) -> Iterator[StoredEpisode]:
        """With these features loaded, and these cameras checked but not decoded."""


@dataclass(frozen=True)
class Source:
    """Episodes that were recorded together: one dataset, or a folder with a file for each."""

    path: Path
    datasets: list[Dataset]


def joined_feature(features: Sequence[Feature]) -> Feature:
    """Its dimensions have names only if all of theirs have."""
    if len(features) == 1:
        return features[0]
    size = sum(feature.size for feature in features)
    names = [name for feature in features for name in feature.names or ()]
    return Feature((size,), names=names if len(names) == size else None)


def listed(names: Sequence[str]) -> str:
    text = ", ".join(f"'{name}'" for name in names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        text += ", ..."
    return text


def refusal(where: Path | str, problem: str) -> InputError:
    return InputError(printable(f"train.demos: {where}: {problem}"))


def library(module: str, path: Path | str) -> Any:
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
