"""The clone: a small reactive policy, cloned from the demonstrations and the robot's successes.

It gives the command for this very frame. One that gave the mean of the next few would act early,
and then see the result and act earlier still.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.networks import MLP, Normaliser
from smoothrl.algorithms.optimiser import AdamW, cosine_schedule
from smoothrl.algorithms.residual.spec import ResidualSpec

_UPDATES = 1500  # about a second
_PASSES = 300  # over the examples, at most, so that a few take less time
_BATCH = 256  # frames
_RATE = 5e-3  # at the top of its cosine schedule; high, since a fit is short
_DECAY = 0.3  # of the weights; strong, since there are few demonstrations
_STATE_NOISE = 0.05  # in standard deviations, so that it bears being a little off a demonstration
_VISUAL_NOISE = 0.1  # and an encoder is less exact on pictures that are new
_RIDGE = 1e-3  # of the linear map, since joints move together


class Clone(nn.Module):
    """From what the head perceives (B, perceived_size) to a command (B, J), in units of the bound.

    A target position is mostly where the robot is. A linear map of the state takes that part, and
    leaves the network the small rest.
    """

    linear: Tensor  # (perceived_size, J)
    offset: Tensor  # (J,)
    spread: Tensor  # (J,): of the rest. It is zero until the clone has been fitted.

    def __init__(self, spec: ResidualSpec, hidden: Sequence[int]) -> None:
        super().__init__()
        self._spec = spec
        dims = len(spec.dims)
        self.normaliser = Normaliser(spec.perceived_size)
        self.network = MLP(spec.perceived_size, hidden, dims)
        self.register_buffer("linear", torch.zeros(spec.perceived_size, dims))
        self.register_buffer("offset", torch.zeros(dims))
        self.register_buffer("spread", torch.zeros(dims))

    @property
    def is_fitted(self) -> bool:
        return bool(self.spread.any())

    def forward(self, perceived: Tensor) -> Tensor:
        x = self.normaliser(perceived)
        command: Tensor = self.offset + x @ self.linear + self.spread * self.network(x)
        return command

    def fit(
        self,
        perceived: Tensor,
        commands: Tensor,
        odds: NDArray[np.float64],
        rng: np.random.Generator,
    ) -> int:
        """From new weights. `odds` is how often each example is drawn. Returns the updates."""
        self.normaliser.fit(perceived)
        x = self.normaliser(perceived)
        self._fit_linear(x, commands)
        rest = commands - self.offset - x @ self.linear
        self.spread.copy_(rest.std(dim=0, correction=0) + 1e-4)
        wanted = rest / self.spread

        self._initialise(rng)
        first_visual = self._spec.state_size
        spread = x.new_full(x.shape[1:], _STATE_NOISE)
        spread[first_visual : first_visual + self._spec.visual_size] = _VISUAL_NOISE
        optimiser = AdamW(self.network, _DECAY)
        updates = max(1, min(_UPDATES, _PASSES * len(x) // _BATCH))
        for update, rows in enumerate(rng.choice(len(x), (updates, _BATCH), p=odds / odds.sum())):
            noise = torch.from_numpy(rng.standard_normal((_BATCH, x.shape[1]), np.float32))
            predicted = self.network(x[rows] + spread * noise.to(x.device))
            loss = functional.smooth_l1_loss(predicted, wanted[rows])
            optimiser.descend(loss, _RATE * cosine_schedule(update / updates))
        return updates

    def tensors(self) -> dict[str, Tensor]:
        """For ResidualHead, with the spread and the offset folded into the last layer."""
        layers = {f"clone.{key}": value for key, value in self.network.layers.state_dict().items()}
        last = f"clone.{len(self.network.layers) - 1}"
        layers[f"{last}.weight"] = self.spread[:, None] * layers[f"{last}.weight"]
        layers[f"{last}.bias"] = self.spread * layers[f"{last}.bias"] + self.offset
        scales = {"clone_mean": self.normaliser.mean, "clone_scale": self.normaliser.scale}
        return layers | scales | {"clone_linear": self.linear}

    def _fit_linear(self, x: Tensor, commands: Tensor) -> None:
        spec = self._spec
        self.offset.copy_(commands.mean(dim=0))
        state = x[:, : spec.state_size].double()
        centred = (commands - self.offset).double()
        gram = state.T @ state / len(x) + _RIDGE * torch.eye(spec.state_size, device=x.device)
        slopes = torch.linalg.solve(gram, state.T @ centred / len(x))
        is_position = torch.tensor(spec.space.accumulates[spec.dims], device=x.device)
        self.linear[: spec.state_size] = slopes * is_position

    @torch.no_grad()
    def _initialise(self, rng: np.random.Generator) -> None:
        for weight, bias in self.network.pairs:
            most = max(1, weight.shape[1]) ** -0.5
            weight.copy_(torch.from_numpy(rng.uniform(-most, most, weight.shape)))
            bias.zero_()
