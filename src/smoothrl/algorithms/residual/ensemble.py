"""The clone beside the robot. Its command is a mean over its latest chunks, as ACT's is."""

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.core.protocols import Array
from smoothrl.records.spec import Weights

FADING = 2.0  # a row's weight falls by this power of e from a chunk's start to its end


class Ensemble:
    """Each frame's chunk has a say in the frames that it spans, and a newer one has more."""

    def __init__(self, weights: Weights, dims: int, state_size: int) -> None:
        self._weights = weights
        self._lag = int(weights["clone_lag"][0]) if "clone_lag" in weights else 0
        self._motion_size = state_size if self._lag else 0
        self._layers = mlp.layers_of(weights, "clone")
        horizon = weights["clone_linear"].shape[1] // dims
        self._shape = (horizon, dims)
        fading = float(weights["clone_fading"][0]) if "clone_fading" in weights else FADING
        self._say = np.exp(-fading * np.arange(horizon, dtype=np.float32)[:, None] / horizon)
        self._states: dict[int, Array] = {}  # by frame, as far back as the lag
        self._motion = np.zeros(self._motion_size, np.float32)
        self.forget()

    def forget(self) -> None:
        """The chunks so far, which a new episode or a person has made void."""
        self._frame = 0
        self._sums = np.zeros(self._shape, np.float32)  # by frame, from the last one on
        self._totals = np.zeros_like(self._say)

    def chunk(self, perceived: Array, keypoints: Array) -> Array:
        """(horizon, J), in units of the bound, from the frame of what is perceived."""
        known = np.concatenate([perceived, self._motion])
        usual = self._weights["clone_mean"][len(known) :]
        if len(keypoints) != len(usual):  # they are another encoder's, or this clone reads none
            keypoints = usual
        x = mlp.normalised(np.concatenate([known, keypoints]), self._weights, "clone_")
        chunk: Array = x @ self._weights["clone_linear"] + mlp.forward(self._layers, x)
        return chunk.reshape(self._shape)

    def command(self, frame: int, perceived: Array, keypoints: Array) -> Array:
        """(J,), for this frame. Frames come in order, and some may be left out."""
        self._states = {at: s for at, s in self._states.items() if frame - self._lag <= at < frame}
        self._states[frame] = perceived[: self._motion_size]
        self._motion = self._states[frame] - self._states[min(self._states)]
        sums = self._say * self.chunk(perceived, keypoints)
        totals = self._say.copy()
        kept = slice(frame - self._frame, None)
        count = len(self._sums[kept])
        sums[:count] += self._sums[kept]
        totals[:count] += self._totals[kept]
        self._frame = frame
        self._sums = sums
        self._totals = totals
        command: Array = sums[0] / totals[0]
        return command
