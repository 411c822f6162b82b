"""Examples of a robot that is a little off a demonstration, and finds back to it.

Demonstrations bunch where a task is precise, so they never show how to undo a miss there. But
keypoints move smoothly with the robot, and the examples' own motion shows how. That gives what a
displaced robot would perceive, much as in Ke et al.'s CCIL.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.networks import MLP, drawn_mlp
from smoothrl.algorithms.optimiser import AdamW, cosine_schedule
from smoothrl.algorithms.residual.experience import Examples
from smoothrl.algorithms.residual.regression import regressed
from smoothrl.algorithms.residual.spec import ResidualSpec

_SPAN = 0.5  # of a chunk, over which motion is measured
_RETURN = 0.4  # of a chunk, in which a displacement fades to 1/e

# Of the network that gives the Jacobian.
_HIDDEN = 64
_MOST_UPDATES = 600
_BATCH = 256  # frames
_RATE = 2e-2
_DECAY = 0.1
_INPUT_NOISE = 0.2  # in standard deviations, so that it changes slowly from place to place
_SQUARED_UP_TO = 0.1  # standard deviations; a keypoint that jumps to another object counts linearly


class Displacement:
    """`inputs` (N, size) are the clone's, normalised, for each row of the examples.

    A displacement (J,) is in units of the bound: a change of a target, or a sum of deltas.
    Its standard deviation is `spread` times the usual motion.
    """

    def __init__(
        self,
        spec: ResidualSpec,
        examples: Examples,
        inputs: Tensor,
        horizon: int,
        spread: float,
        rng: np.random.Generator,
    ) -> None:
        self._examples = examples
        self._inputs = inputs
        self._rng = rng
        self._state_size = spec.state_size
        self._span = max(1, round(_SPAN * horizon))
        self._rows = np.flatnonzero(examples.odds)
        is_delta = spec.space.is_delta[spec.dims]
        may_move = spec.imitates & ~spec.space.is_binary[spec.dims]

        later = np.minimum(self._rows + self._span, examples.last_rows[self._rows])
        sums = examples.commands.cumsum(axis=0, dtype=float) - examples.commands
        places = np.where(is_delta, sums, examples.commands)
        commanded = inputs.new_tensor(places[later] - places[self._rows])
        self._usual = commanded.square().mean(dim=0).sqrt() + 1e-9
        self._spread = inputs.new_tensor(spread * may_move)
        states = inputs[:, : self._state_size]
        moved = states[later] - states[self._rows]
        self._to_state = regressed(commanded / self._usual, moved)
        # A robot lags behind its commands, so it is its state that tells how far it has moved.
        size = moved.square().mean().sqrt() + 1e-6
        self._from_state = regressed(moved / size, commanded / self._usual) / size

        left = np.exp(-np.arange(horizon + 1) / (_RETURN * horizon))[:, None]
        self._way_back = inputs.new_tensor(np.where(is_delta, np.diff(left, axis=0), left[1:]))
        self._jacobians = self._fitted()

    def drawn(self, rows: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        """What to add to these rows' inputs (B, size), and to their chunks (B, horizon * J)."""
        shares = self._spread * self._noise(len(rows), len(self._spread))  # of the usual motion
        moved = shares @ self._to_state
        with torch.no_grad():
            seen = self._foreseen(self._jacobians, self._inputs[rows], moved)
        way_back = self._way_back * (shares * self._usual)[:, None]
        return torch.cat([moved, seen], dim=1), way_back.flatten(1)

    def _fitted(self) -> MLP:
        """From the inputs to how those beyond the state change as the robot moves."""
        inputs = self._inputs
        rng = self._rng
        outputs = (inputs.shape[1] - self._state_size) * len(self._spread)
        network = drawn_mlp(inputs.shape[1], [_HIDDEN], outputs, rng).to(inputs.device)
        optimiser = AdamW(network, _DECAY)
        updates = min(_MOST_UPDATES, len(self._rows))  # so that a few examples take less time
        for update in range(updates):
            rows = rng.choice(self._rows, _BATCH)
            gaps = rng.integers(1, self._span + 1, _BATCH)
            first = inputs[rows]
            change = inputs[np.minimum(rows + gaps, self._examples.last_rows[rows])] - first
            halfway = first + change / 2 + _INPUT_NOISE * self._noise(*first.shape)
            moved, seen = change.tensor_split([self._state_size], dim=1)
            foreseen = self._foreseen(network, halfway, moved)
            loss = functional.smooth_l1_loss(foreseen, seen, beta=_SQUARED_UP_TO)
            optimiser.descend(loss, _RATE * cosine_schedule(update / updates))
        return network

    def _foreseen(self, network: MLP, inputs: Tensor, moved: Tensor) -> Tensor:
        """The change of the inputs beyond the state, if that changes by `moved`."""
        motion = moved @ self._from_state
        jacobians: Tensor = network(inputs).view(len(inputs), -1, motion.shape[1])
        return (jacobians * motion[:, None]).sum(dim=2)

    def _noise(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal(shape, np.float32)).to(self._inputs)
