"""A run's picture encoder: when it is fitted, on what, and the features that it gives."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.core import seeds
from smoothrl.core.protocols import Array
from smoothrl.perception.encoder import cameras_of, keypoint_size
from smoothrl.records.episode import Episode, Frame
from smoothrl.records.spec import HeadSpec
from smoothrl.training.vision.clips import Clip, target_size, targets_of
from smoothrl.training.vision.fitting import BATCH, Fitting, encoded
from smoothrl.training.vision.network import KEYPOINTS, VisionNetwork

LEAST_EXPLAINED = 0.03  # under this, the pictures tell nothing that the state does not

# Of a first fit. Between these it takes as long whatever the size of the pictures.
_FEWEST_UPDATES = 4000
_MOST_UPDATES = 7000
_WANTED_PASSES = 16  # over the pictures, for which a large dataset may exceed `_MOST_UPDATES`
_PIXEL_UPDATES = 32e6  # the updates, times the pixels of a frame
_REFIT_UPDATES = 1600  # fewer, since it goes on from the weights that it has
_REFIT_RATE = 1.8e-3  # half of a first fit's
_PASSES = 60  # over the pictures, at most, or a few would be learned by heart
_HELD_OUT_EVERY = 5  # clips, of which one is kept back to test what the pictures tell
_TESTED_AT = 0.6  # of the updates, after which the held-out clips join the others
_MOST_BYTES = 300 << 20  # of pictures: of the demonstrations', and again of the robot's
_MOST_FRAMES = 20_000  # likewise


class Vision:
    """Until it has been fitted on pictures that tell something, its features are zeros."""

    def __init__(self, spec: HeadSpec, seed: int, device: str, recipe: EncoderRecipe) -> None:
        self._spec = spec
        self._seed = seed
        self._device = device
        self._recipe = recipe
        self._network: VisionNetwork | None = None
        self.is_fitted = False
        self.explained: float | None = None  # on held-out clips, if there were enough

    @property
    def cameras(self) -> list[str]:
        return self._network.cameras if self._network else []

    def is_refit_due(self, episodes: int) -> bool:
        """The gaps double, so that encoding the replay again costs a constant time an episode."""
        if self._recipe.first_refit is None:
            return False
        tasks = max(1, len(self._spec.reads.tasks))
        rounds, rest = divmod(episodes, self._recipe.first_refit * tasks)
        is_power_of_two = rounds.bit_count() == 1
        return rest == 0 and is_power_of_two

    def fit(
        self,
        clips: Sequence[Clip],
        episodes: int = 0,
        has_demos: bool = True,
        is_test: bool = False,
    ) -> None:
        """On the cameras that all clips have. With demonstrations, a refit keeps the weights.

        Without any it starts anew, since a first fit on a few episodes may have missed the objects.

        Only demonstrations can show that pictures tell nothing, since the base may overlook just
        what the head has to see. A test ends as soon as `explained` is known.
        """
        self.is_fitted = True
        if not clips:
            return
        targets = targets_of(clips, self._spec, has_demos)
        rng = seeds.generator(self._seed, "vision", episodes)
        everything = np.arange(len(targets.clip))
        most = _PASSES * len(everything) // BATCH
        if self._network and has_demos:
            updates = min(_REFIT_UPDATES, most)
            fitting = Fitting(self._network, clips, targets, self._recipe, rng)
            fitting.descend(everything, range(updates), updates, _REFIT_RATE)
            fitting.refine()
            return

        cameras = set.intersection(*(set(clip.pictures) for clip in clips))
        pixels = sum(math.prod(self._spec.reads.reduced[camera]) for camera in cameras)
        updates = max(round(_PIXEL_UPDATES / pixels), _FEWEST_UPDATES)
        enough = max(_MOST_UPDATES, _WANTED_PASSES * len(everything) // BATCH)
        updates = min(updates, enough, most)
        network = self._new_network(cameras)
        fitting = Fitting(network, clips, targets, self._recipe, rng)
        taught = np.unique(targets.clip[targets.weights[:, 0] > 0])
        held_out = taught[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
        is_held_out = np.isin(targets.clip, held_out) & has_demos
        tested_at = round(_TESTED_AT * updates)
        fitting.descend(everything[~is_held_out], range(tested_at), updates)
        if is_held_out.any():
            is_fitted = np.isin(targets.clip, taught) & ~is_held_out
            self.explained = fitting.explained(everything[is_fitted], everything[is_held_out])
            if self.explained < LEAST_EXPLAINED:
                return
        if not is_test:
            fitting.descend(everything, range(tested_at, updates), updates)
            fitting.refine()
        self._network = network

    def encode_demo(self, episode: Episode, clip: Clip) -> None:
        """Give `visual` and `keypoints` to each frame. Between pictures, interpolate them."""
        numbers = np.arange(len(episode.frames))
        rows = self._encoded(clip.pictures, len(clip.frames))
        columns = [np.interp(numbers, clip.frames, column) for column in rows.T]
        self._give(episode.frames, np.stack(columns, axis=1, dtype=np.float32))

    def encode(self, episode: Episode) -> None:
        """Give them to each frame whose pictures the head could act on."""
        cameras = set(self.cameras)
        frames = [f for f in episode.frames if cameras <= f.reduced.keys()]
        frames = [frame for frame in frames if cameras.isdisjoint(frame.missing_cameras or ())]
        if frames:
            pictures = {name: np.stack([f.reduced[name] for f in frames]) for name in cameras}
            self._give(frames, self._encoded(pictures, len(frames)))

    def arrays(self) -> dict[str, Array]:
        """For a checkpoint. Those that start with `vision.` are also part of each head."""
        if not self.is_fitted:
            return {}
        explained = np.array([] if self.explained is None else [self.explained], np.float32)
        arrays = {"decoder.explained": explained}
        if self._network:
            arrays |= self._network.arrays()
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.is_fitted = "decoder.explained" in arrays
        if self.is_fitted and len(arrays["decoder.explained"]):
            self.explained = float(arrays["decoder.explained"][0])
        if cameras := cameras_of(arrays):
            points = keypoint_size(arrays) // 2
            self._network = self._new_network(cameras, points // len(cameras))
            self._network.load_arrays(arrays)

    def _encoded(self, pictures: dict[str, NDArray[np.uint8]], count: int) -> Array:
        """(count, visual_size + P): the features, and then the keypoints."""
        if self._network is None:
            return np.zeros((count, self._spec.visual_size), np.float32)
        return np.hstack(encoded(self._network, pictures))

    def _give(self, frames: Sequence[Frame], rows: Array) -> None:
        size = self._spec.visual_size
        for frame, row in zip(frames, rows, strict=True):
            frame.visual = row[:size]
            frame.keypoints = row[size:]

    def _new_network(self, cameras: Iterable[str], keypoints: int = KEYPOINTS) -> VisionNetwork:
        spec = self._spec
        tasks = len(spec.reads.tasks)
        with torch.random.fork_rng(devices=[]):  # leave the base's random stream alone
            torch.default_generator.manual_seed(self._seed)
            network = VisionNetwork(
                list(cameras), spec.visual_size, tasks, target_size(spec), keypoints
            )
        return network.to(self._device)


def spacing(frames: int, spec: HeadSpec) -> int:
    """Of so many frames, one in how many has its pictures kept."""
    size = sum(3 * height * width for height, width in spec.reads.reduced.values())
    return max(1, math.ceil(frames / min(_MOST_FRAMES, _MOST_BYTES // size)))


def verdict(explained: float | None, cameras: Sequence[str]) -> str:
    """What `Vision.explained` means for the head."""
    names = ", ".join(f"'{camera}'" for camera in cameras)
    if explained is None:
        return f"the head sees {names}; testing what they tell needs five successful demonstrations"
    if explained >= LEAST_EXPLAINED:
        return (
            f"the head sees {names}: on held-out episodes they remove {explained:.0%} of the error "
            "with which the state alone foresees the robot's motion"
        )
    return (
        f"the pictures of {names} tell nothing of the robot's motion that its state does not, on "
        "held-out episodes; the head does without them, until later episodes show otherwise. "
        "Aim a camera so that the objects of the task are plain to see"
    )
