"""The actors and the critics, and the fixed linear maps in front of them. head.py has the twins."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.mlp import INPUT_LIMIT
from smoothrl.algorithms.residual.spec import ResidualSpec

_CONSTANT = 1e-4  # an input that varied less than this in the warm-up is not magnified
_FAINTEST = 0.01  # whitening magnifies a direction by at most the inverse root of this
_VISIBLE = 2.0  # in bounds: the spread of the base's effect beside which a correction still shows
_ACTION_GAIN = 3.0


class Whitening(nn.Module):
    """Normalises the inputs, and turns them into the features of the actor and of the critics.

    Decorrelating the state makes a small difference between two positions, such as from the hand
    to an object, as visible as the positions are. All of it is linear, so a published head has it
    in its first layers.
    """

    mean: Tensor
    scale: Tensor
    for_actor: Tensor  # (input_size, input_size)
    for_critics: Tensor  # (input_size + J, input_size + 2 J)

    def __init__(self, spec: ResidualSpec) -> None:
        super().__init__()
        size, self._spec = spec.input_size, spec
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("for_actor", torch.eye(size))
        dims = len(spec.dims)
        self.register_buffer("for_critics", torch.eye(size + dims, size + 2 * dims))

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)

    def fit(self, inputs: Tensor) -> None:
        """(N, input_size), of which the last J are the reference's effect."""
        dims, spread = len(self._spec.dims), inputs.std(dim=0, correction=0)
        self.mean.copy_(inputs.mean(dim=0))
        self.scale.copy_(torch.where(spread < _CONSTANT, 1.0, spread))
        self.scale[-dims:].clamp_(min=0.5)  # in bounds
        normalised, eye = self(inputs).double().cpu(), torch.eye(inputs.shape[1]).double()
        state, plan = normalised[:, :-dims], normalised[:, -dims:]
        white = eye[:, :-dims] @ _inverse_root(state.T @ state / len(state))

        # A target position says little until what the state predicts of it is taken away.
        is_position = torch.tensor(~(self._spec.is_delta[self._spec.dims] | self._spec.integrates))
        features = normalised @ white
        gram = features.T @ features / len(state) + 1e-3 * eye[:-dims, :-dims]
        predicted = white @ torch.linalg.solve(gram, features.T @ plan / len(state))
        effect = (eye[:, -dims:] - predicted * is_position) * self.scale[-dims:].cpu()
        size = (normalised @ effect).std(dim=0, correction=0).clamp(min=1)
        self.for_actor.copy_(torch.cat([white, effect / size], dim=1))

        # The critics see the whole action, so that the base's own variety teaches them. They also
        # see the correction alone, since beside a fast motion it would be too small to notice.
        share, own = (_VISIBLE / size).clamp(max=1), torch.eye(dims).double()
        from_inputs = [white, effect / size * (1 - share), effect * share, 0 * effect]
        from_action = [own.new_zeros(dims, inputs.shape[1]), own, _ACTION_GAIN * own]
        rows = [torch.cat(parts, dim=1) for parts in (from_inputs, from_action)]
        self.for_critics.copy_(torch.cat(rows))


class Actor(nn.Module):
    """Features (B, size) to u (B, J), which starts out as zero."""

    def __init__(self, size: int, hidden: Sequence[int], dims: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise((size, *hidden, dims)))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers):
            x = layer(functional.silu(x) if i else x)
        return x.tanh()

    def tensors(self, name: str, before: Tensor) -> dict[str, Tensor]:
        """Its weights, with the linear map that comes `before` its first inputs folded in."""
        tensors = {f"{name}.{key}": value for key, value in self.layers.state_dict().items()}
        mapped, rest = tensors[f"{name}.0.weight"].tensor_split([len(before)], dim=1)
        return tensors | {f"{name}.0.weight": torch.cat([mapped @ before.T, rest], dim=1)}


class Critics(nn.Module):
    """An ensemble with LayerNorm, in one matmul a layer.

    Features are (B, size) for all members, or (members, B, size) for each its own. They give an
    output (members, B) and a prediction (members, B, predicted), which only training uses.
    """

    def __init__(self, size: int, hidden: Sequence[int], members: int, predicted: int) -> None:
        super().__init__()
        self._layers: list[tuple[Tensor, Tensor]] = []
        for i, (inputs, outputs) in enumerate(pairwise((size, *hidden, 1 + predicted))):
            weight, bias = (
                nn.Parameter(torch.empty(members, rows, outputs).uniform_(-1, 1) * inputs**-0.5)
                for rows in (inputs, 1)
            )
            self.register_parameter(f"weight{i}", weight)
            self.register_parameter(f"bias{i}", bias)
            self._layers.append((weight, bias))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.expand(len(self._layers[0][0]), -1, -1)
        for i, (weight, bias) in enumerate(self._layers):
            if i:
                x = functional.silu(functional.layer_norm(x, x.shape[-1:]))
            x = torch.baddbmm(bias, x, weight)
        return x[..., 0], x[..., 1:]

    def tensors(self, before: Tensor) -> dict[str, Tensor]:
        """Their weights without the prediction's, and with the map `before` them folded in."""
        tensors = {}
        for i, (weight, bias) in enumerate(self._layers):
            if i == len(self._layers) - 1:
                weight, bias = weight[..., :1], bias[..., :1]
            tensors[f"critic.{i}.weight"] = weight if i else before @ weight
            tensors[f"critic.{i}.bias"] = bias
        return tensors


def _inverse_root(covariance: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    root: Tensor = (vectors * (values + _FAINTEST).rsqrt()) @ vectors.T
    return root
