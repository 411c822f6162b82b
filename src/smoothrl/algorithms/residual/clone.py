"""The clone: a small policy, cloned from the demonstrations and the robot's successes.

It gives a chunk of commands from this very frame on, which ensemble.py runs. One that gave only
this frame's would stop for good wherever a demonstration pauses.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.networks import Normaliser, drawn_mlp
from smoothrl.algorithms.optimiser import AdamW, cosine_schedule
from smoothrl.algorithms.residual.displacement import Displacement
from smoothrl.algorithms.residual.ensemble import FADING
from smoothrl.algorithms.residual.experience import Examples
from smoothrl.algorithms.residual.regression import regressed
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.tuning import Tuning


@dataclass(frozen=True)
class _Size:
    """A network, and how it is fitted."""

    hidden: tuple[int, ...]
    passes: int  # over the examples, within the limits on the updates
    most_updates: int
    decay: float  # of the weights
    rate: float = 5e-3  # at the top of its cosine schedule
    state_noise: float = 0.05  # in standard deviations, so that it bears being off an example
    visual_noise: float = 0.3  # likewise, so that it heeds many keypoints a little, and none alone
    squared_up_to: float = 1.0  # standard deviations; a larger error counts linearly
    lag_share: float = 0.0  # of a chunk, over which it reads how the state has just changed
    fading: float = FADING


# A larger network learns a few dozen scenes by heart.
_SMALL = _Size((128, 128), passes=60, most_updates=6000, decay=0.3)
# Hundreds of demonstrations go different ways. The robot's last motion tells which it has taken,
# and linear errors give a median, which is one of them. With a few dozen, neither gains anything.
_LARGE = _Size(
    (256, 256, 256),
    passes=100,
    most_updates=8000,
    decay=0.1,
    rate=2e-3,
    visual_noise=0.15,
    squared_up_to=0.1,
    lag_share=0.2,
)
# A base's own successes from an exact state leave nothing to guess, and a throw needs a close fit.
# Its older chunks have no noise to average out, and are only less exact.
_EXACT = _Size((128, 128), passes=300, most_updates=5000, decay=0.01, state_noise=0.003, fading=6)
_MANY_DEMOS = 150  # of each task, from which a clone that reads keypoints is large

_HORIZON_SHARE = 0.2  # of an episode, which a chunk spans
_LONGEST_HORIZON_SEC = 1.0  # longer than a pause within a task, and then the scene may have changed
_FEWEST_UPDATES = 1500  # a few seconds at most
_MOST_PASSES = 300  # so that a few examples take less time still
_BATCH = 256  # frames
_SCALED_ON = 8192  # frames, since the chunks of all would take too much memory
_KEYPOINT_SCALE = 0.2  # where a picture is 2 wide; one for all, or a still keypoint's jitter grows


class Clone(nn.Module):
    """From its inputs (B, size) to commands (B, horizon * J), in units of the bound.

    Those are what the head perceives, the state's change if it has a `lag`, and any keypoints.

    A target position is mostly where the robot is. A linear map of the state takes that part, and
    leaves the network the small rest.
    """

    linear: Tensor  # (size, horizon * J)
    offset: Tensor  # (horizon * J,)
    spread: Tensor  # likewise, of the rest. It is zero until the clone has been fitted.
    reach: Tensor  # (J,): as `Examples` has it
    lag: Tensor  # (1,): the frames over which the state's change is taken, or 0 if it reads none
    fading: Tensor  # (1,): as `Ensemble` has it

    def __init__(self, spec: ResidualSpec, tuning: Tuning) -> None:
        super().__init__()
        self._spec = spec
        self._tuning = tuning
        self.register_buffer("reach", torch.zeros(len(spec.dims)))
        self.register_buffer("lag", torch.zeros(1))
        self.register_buffer("fading", torch.tensor([FADING]))
        self._build([spec.perceived_size, len(spec.dims)], np.random.default_rng(0))
        self.register_load_state_dict_pre_hook(_resize_as_stored)  # type: ignore[no-untyped-call]

    @property
    def is_fitted(self) -> bool:
        return bool(self.spread.any())

    def forward(self, perceived: Tensor) -> Tensor:
        x = self.normaliser(perceived)
        commands: Tensor = self.offset + x @ self.linear + self.spread * self.network(x)
        return commands

    def fit(self, examples: Examples, rng: np.random.Generator) -> int:
        """From new weights. Returns the updates."""
        odds = examples.odds.astype(float) / examples.odds.sum(dtype=float)
        longest = _LONGEST_HORIZON_SEC * self._spec.control_hz
        horizon = max(1, round(min(_HORIZON_SHARE * examples.typical_frames, longest)))
        size = self._size_for(examples)
        lag = math.ceil(size.lag_share * horizon)
        self.lag.fill_(lag)
        self.fading.fill_(size.fading)
        if lag:
            examples = self._with_motion(examples, lag)
        self._build([examples.inputs.shape[1], *size.hidden, horizon * len(self._spec.dims)], rng)
        self.reach.copy_(torch.from_numpy(examples.reach))
        perceived, chunks, _ = self._batch(examples, rng.choice(len(odds), _SCALED_ON, p=odds))
        self._fit_scales(perceived, chunks)

        batches = np.count_nonzero(odds) / _BATCH
        wanted = max(size.passes * batches, _FEWEST_UPDATES)
        updates = max(1, int(min(wanted, size.most_updates, _MOST_PASSES * batches)))
        self._descend(examples, rng.choice(len(odds), (updates, _BATCH), p=odds), size, rng)
        return updates

    def tensors(self) -> dict[str, Tensor]:
        """For ensemble.py, with the spread and the offset folded into the last layer."""
        layers = {f"clone.{key}": value for key, value in self.network.layers.state_dict().items()}
        last = f"clone.{len(self.network.layers) - 1}"
        layers[f"{last}.weight"] = self.spread[:, None] * layers[f"{last}.weight"]
        layers[f"{last}.bias"] = self.spread * layers[f"{last}.bias"] + self.offset
        scales = {"clone_mean": self.normaliser.mean, "clone_scale": self.normaliser.scale}
        rest = {
            f"clone_{name}": self.get_buffer(name) for name in ("linear", "reach", "lag", "fading")
        }
        return layers | scales | rest

    def _with_motion(self, examples: Examples, lag: int) -> Examples:
        """With the state's change between what is perceived and the keypoints."""
        spec = self._spec
        perceived, keypoints = np.hsplit(examples.inputs, [spec.perceived_size])
        first_rows = np.searchsorted(examples.last_rows, examples.last_rows)
        earlier = np.maximum(np.arange(len(perceived)) - lag, first_rows)
        states = perceived[:, : spec.state_size]
        return replace(examples, inputs=np.hstack([perceived, states - states[earlier], keypoints]))

    def _has_keypoints(self, examples: Examples) -> bool:
        return bool(examples.inputs.shape[1] > self._spec.perceived_size)

    def _size_for(self, examples: Examples) -> _Size:
        if self._spec.clones_scatter:
            return _EXACT
        has_many = examples.demos >= _MANY_DEMOS * max(1, len(self._spec.reads.tasks))
        return _LARGE if has_many and self._has_keypoints(examples) else _SMALL

    def _build(self, sizes: list[int], rng: np.random.Generator) -> None:
        """With layers of these sizes, which follow from the encoder and the demonstrations."""
        inputs, *hidden, outputs = sizes
        self.normaliser = Normaliser(inputs)
        self.network = drawn_mlp(inputs, hidden, outputs, rng)
        self.register_buffer("linear", torch.zeros(inputs, outputs))
        self.register_buffer("offset", torch.zeros(outputs))
        self.register_buffer("spread", torch.zeros(outputs))
        self.to(self.reach.device)

    def _batch(self, examples: Examples, rows: NDArray[np.intp]) -> tuple[Tensor, Tensor, Tensor]:
        """What is perceived in these rows, the commands from them on, and where those are known.

        After an episode's end a target stands, and a delta could be anything.
        """
        spec = self._spec
        later = rows[:, None] + np.arange(len(self.offset) // len(spec.dims))
        last = examples.last_rows[rows, None]
        chunks = examples.commands[np.minimum(later, last)]
        stands = examples.is_whole[rows, None, None] & ~spec.space.is_delta[spec.dims]
        is_known = (later <= last)[..., None] | stands
        return self._flat(examples.inputs[rows]), self._flat(chunks), self._flat(is_known)

    def _flat(self, rows: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(rows).flatten(1).to(self.offset.device)

    def _fit_scales(self, perceived: Tensor, chunks: Tensor) -> None:
        """And the linear map."""
        spec = self._spec
        self.normaliser.fit(perceived)
        motion_size = spec.state_size if self.lag else 0
        self.normaliser.scale[spec.perceived_size + motion_size :] = _KEYPOINT_SCALE
        x = self.normaliser(perceived)
        self.offset.copy_(chunks.mean(dim=0))
        centred = chunks - self.offset
        slopes = regressed(x[:, : spec.state_size], centred)
        is_position = np.resize(spec.space.accumulates[spec.dims], chunks.shape[1])
        self.linear[: spec.state_size] = slopes * torch.tensor(is_position, device=x.device)
        self.spread.copy_((centred - x @ self.linear).std(dim=0, correction=0) + 1e-4)

    def _descend(
        self, examples: Examples, batches: NDArray[np.intp], size: _Size, rng: np.random.Generator
    ) -> None:
        spec = self._spec
        noise_spread = np.full(len(self.linear), size.state_noise, np.float32)
        noise_spread[spec.state_size : spec.state_size + spec.visual_size] = size.visual_noise
        noise_spread[spec.perceived_size :] = size.visual_noise
        displacement = self._displacement(examples, rng)
        optimiser = AdamW(self.network, size.decay)
        for update, rows in enumerate(batches):
            perceived, chunks, is_known = self._batch(examples, rows)
            x = self.normaliser(perceived)
            if displacement:
                change, way_back = displacement.drawn(rows)
                x = x + change
                chunks = chunks + way_back
            wanted = (chunks - self.offset - x @ self.linear) / self.spread
            noise = self._flat(noise_spread * rng.standard_normal(x.shape, np.float32))
            errors = functional.smooth_l1_loss(
                self.network(x + noise), wanted, reduction="none", beta=size.squared_up_to
            )
            rate = size.rate * cosine_schedule(update / len(batches))
            optimiser.descend((errors * is_known).mean(), rate)

    def _displacement(self, examples: Examples, rng: np.random.Generator) -> Displacement | None:
        """It needs keypoints, and a state that tells how the robot moved."""
        spec = self._spec
        if not (self._has_keypoints(examples) and spec.state_size):
            return None
        inputs = self.normaliser(self._flat(examples.inputs))
        horizon = len(self.offset) // len(spec.dims)
        return Displacement(spec, examples, inputs, horizon, self._tuning.displacement, rng)


def _resize_as_stored(clone: Clone, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    # The first checkpoints of format 3 lack these.
    for name, usual in {"reach": 0, "lag": 0, "fading": FADING}.items():
        state.setdefault(f"{prefix}{name}", torch.full_like(clone.get_buffer(name), usual))
    layers = f"{prefix}network.layers."
    count = sum(key.startswith(layers) for key in state) // 2
    if count:
        outputs = [len(state[f"{layers}{i}.bias"]) for i in range(count)]
        clone._build([len(state[f"{prefix}linear"]), *outputs], np.random.default_rng(0))
