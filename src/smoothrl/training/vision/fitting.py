"""Gradient descent on the encoder, and a test of what it tells on episodes that it has not seen."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.algorithms.networks import MLP
from smoothrl.algorithms.optimiser import AdamW, cosine_schedule
from smoothrl.core.protocols import Array
from smoothrl.training.vision.clips import Clip, Targets
from smoothrl.training.vision.network import VisionNetwork

BATCH = 16  # frames; few, so that a CPU makes thousands of updates in a fit
_RATE = 3.6e-3  # at a higher one, keypoints settle on the arm before they have found the objects
_DECAY = 0.05  # of the weights, in the encoder and in a probe
_KEYPOINT_NOISE = 0.025  # where a picture is 2 wide
_FEATURE_NOISE = 0.1  # so that the features keep only what is worth its place
_FEATURE_COST = 1e-3  # of their mean square, or they would outgrow that noise
_NOISE_PICTURES = 8 * BATCH  # drawn once, and each batch takes a run of them
_SQUARED_UP_TO = 0.3  # standard deviations; a larger error may be an outlier, and counts linearly
_ENCODED_AT_ONCE = 64  # frames, which bounds the memory that the convolutions take

_REFINING_PASSES = 60  # over the keypoints
_REFINING_BATCH = 256  # frames
_REFINING_NOISE = 0.01  # less than before, since the keypoints have settled

# A probe reads no picture and is fitted twice in a test, so it is small and quick.
_PROBE_HIDDEN = 64
_PROBE_RATE = 1.8e-2
_PROBE_UPDATES = 300
_PROBE_BATCH = 128
_STARTS_IN_AN_EPISODE = 10  # its start is this part of it

Rows = NDArray[np.intp]


class Fitting:
    """One fit of a network to some clips."""

    def __init__(
        self,
        network: VisionNetwork,
        clips: Sequence[Clip],
        targets: Targets,
        recipe: EncoderRecipe,
        rng: np.random.Generator,
    ) -> None:
        self._network = network
        self._clips = clips
        self._targets = targets
        self._recipe = recipe
        self._rng = rng
        self._device = network.output.weight.device
        self._optimiser = AdamW(network, _DECAY)
        self._places = np.concatenate([np.arange(len(clip.frames)) for clip in clips])
        shapes = {name: clips[0].pictures[name].shape[1:] for name in network.cameras}
        # Drawing new noise for every batch would take as long as the update itself.
        self._noise = {
            name: self._tensor(rng.standard_normal((_NOISE_PICTURES, *shape), np.float32))
            for name, shape in shapes.items()
        }

    def descend(self, rows: Rows, updates: range, total: int, rate: float = _RATE) -> None:
        """These of `total` updates, on these rows of the targets."""
        for update in updates:
            batch = self._rng.choice(rows, BATCH)
            loss = self._loss(self._keypoints(batch), batch, _KEYPOINT_NOISE)
            self._optimiser.descend(loss, rate * cosine_schedule(update / total))

    def refine(self) -> None:
        """Fit the layers behind the keypoints further, on all rows.

        They are cheap, and get too few updates beside the convolutions to use many examples.
        """
        network = self._network
        rows = np.arange(len(self._places))
        with torch.no_grad():
            batches = np.array_split(rows, math.ceil(len(rows) / BATCH))
            keypoints = torch.cat([self._keypoints(batch) for batch in batches])
        optimiser = AdamW(nn.ModuleList([network.hidden, network.output, network.decoder]), _DECAY)
        updates = _REFINING_PASSES * len(rows) // _REFINING_BATCH
        for update in range(updates):
            batch = self._rng.choice(rows, _REFINING_BATCH)
            loss = self._loss(keypoints[batch], batch, _REFINING_NOISE)
            optimiser.descend(loss, _RATE * cosine_schedule(update / updates))

    def explained(self, fitted: Rows, held_out: Rows) -> float:
        """The share of the state's error that the pictures remove, in foreseeing the motion.

        A picture shows the arm too, so the pictures count only for what they add to the state.
        """
        states = self._targets.states
        held_out = self._with_more_starts(held_out)
        features = np.vstack([encoded(self._network, clip.pictures)[0] for clip in self._clips])
        features = (features - features.mean(axis=0)) / (features.std(axis=0) + _FEATURE_NOISE)
        from_state = self._probe(states, fitted)
        from_both = self._probe(np.hstack([states, features]), fitted)
        own = np.hstack([states[held_out], features[held_out]])
        # Features that are noise can still help a probe that would overfit the state. They then
        # help as much when they are those of other frames.
        others = np.hstack([states[held_out], features[self._rng.permutation(held_out)]])
        without = min(from_state(states[held_out], held_out), from_both(others, held_out))
        return 1 - from_both(own, held_out) / max(without, 1e-6)

    def _with_more_starts(self, rows: Rows) -> Rows:
        """An episode's start counts as much as all of it, for later a pose gives its goal away."""
        lengths = np.array([len(clip.frames) for clip in self._clips])[self._targets.clip[rows]]
        starts = rows[self._places[rows] < lengths / _STARTS_IN_AN_EPISODE]
        return np.concatenate([rows, starts.repeat(_STARTS_IN_AN_EPISODE)])

    def _probe(self, inputs: Array, fitted: Rows) -> Callable[[Array, Rows], float]:
        """Fit a small network to foresee the motion. Returns what gives its error."""
        motion = self._targets.values[:, self._targets.of_motion]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            probe = MLP(inputs.shape[1], [_PROBE_HIDDEN], motion.shape[1]).to(self._device)
        optimiser = AdamW(probe, _DECAY)
        for update in range(_PROBE_UPDATES):
            batch = self._rng.choice(fitted, _PROBE_BATCH)
            loss = _errors(probe(self._tensor(inputs[batch])), motion[batch]).mean()
            optimiser.descend(loss, _PROBE_RATE * cosine_schedule(update / _PROBE_UPDATES))

        @torch.no_grad()
        def error(given: Array, rows: Rows) -> float:
            return float(_errors(probe(self._tensor(given)), motion[rows]).mean())

        return error

    def _loss(self, keypoints: Tensor, batch: Rows, keypoint_noise: float) -> Tensor:
        network = self._network
        targets = self._targets
        features = network(self._thinned(keypoints, keypoint_noise))
        noise = self._tensor(self._rng.standard_normal(features.shape, np.float32))
        given = [features + _FEATURE_NOISE * noise, self._tensor(targets.tasks[batch])]
        errors = _errors(network.decoder(torch.cat(given, dim=1)), targets.values[batch])
        error = (errors * self._tensor(targets.weights[batch])).mean()
        loss: Tensor = error + _FEATURE_COST * features.square().mean()
        return loss

    def _keypoints(self, batch: Rows) -> Tensor:
        cameras = self._network.cameras
        return self._network.keypoints({name: self._disturbed(name, batch) for name in cameras})

    def _disturbed(self, camera: str, batch: Rows) -> Tensor:
        """(B, h, w, 3): these rows' pictures, each shifted, and with sensor noise."""
        rng = self._rng
        shift = self._recipe.shift
        places = zip(self._targets.clip[batch], self._places[batch], strict=True)
        pictures = np.stack([self._clips[clip].pictures[camera][row] for clip, row in places])
        height, width = pictures.shape[1:3]
        padded = np.pad(pictures, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "edge")
        for i, (top, left) in enumerate(rng.integers(2 * shift + 1, size=(len(batch), 2))):
            pictures[i] = padded[i, top : top + height, left : left + width]
        first = rng.integers(len(self._noise[camera]) - len(batch))
        strength = self._tensor(
            self._recipe.sensor_noise * rng.random((len(batch), 1, 1, 1), np.float32)
        )
        noise = self._noise[camera][first : first + len(batch)]
        return torch.addcmul(self._tensor(pictures).float(), noise, strength)

    def _thinned(self, keypoints: Tensor, spread: float) -> Tensor:
        """(B, cameras, K, 2) with noise, and in some rows without one of several cameras.

        Otherwise the encoder learns the demonstrations by heart from a fixed camera, and neglects
        the one on the wrist, whose view of an object is the same wherever that lies.
        """
        rng = self._rng
        rows, cameras = keypoints.shape[:2]
        is_gone = rng.integers(cameras, size=(rows, 1)) == np.arange(cameras)
        is_gone &= (rng.random((rows, 1)) < self._recipe.camera_dropout) & (cameras > 1)
        noise = spread * rng.standard_normal(keypoints.shape, np.float32)
        return keypoints * self._tensor(~is_gone[..., None, None]) + self._tensor(noise)

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@torch.no_grad()
def encoded(network: VisionNetwork, pictures: dict[str, NDArray[np.uint8]]) -> tuple[Array, Array]:
    """Each camera's (N, h, w, 3) to the features (N, size) and the keypoints (N, P)."""
    device = network.output.weight.device
    parts = []
    for first in range(0, len(pictures[network.cameras[0]]), _ENCODED_AT_ONCE):
        rows = slice(first, first + _ENCODED_AT_ONCE)
        batch = {
            name: torch.from_numpy(pictures[name][rows]).to(device) for name in network.cameras
        }
        parts.append(network.keypoints(batch))
    keypoints = torch.cat(parts)
    return network(keypoints).cpu().numpy(), keypoints.flatten(1).cpu().numpy()


def _errors(predicted: Tensor, wanted: NDArray[np.float32]) -> Tensor:
    target = torch.from_numpy(wanted).to(predicted.device)
    return functional.smooth_l1_loss(predicted, target, beta=_SQUARED_UP_TO, reduction="none")
