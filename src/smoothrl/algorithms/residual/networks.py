"""The critics, and the fixed linear maps in front of them and of the actors."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.networks import Actor, Normaliser
from smoothrl.algorithms.residual.regression import regressed
from smoothrl.algorithms.residual.spec import ResidualSpec

_FAINTEST = 0.01  # whitening magnifies a direction by at most the inverse root of this
_VISIBLE = 2.0  # in bounds: the spread of the base's effect beside which a correction still shows
_LEAST_EFFECT_SCALE = 0.5  # in bounds, so that an effect that hardly varies is not magnified
_ACTION_GAIN = 3.0  # of the correction alone, which is a few numbers among many


class Whitening(Normaliser):
    """Normalises the inputs, and turns them into the features of the actor and of the critics.

    Decorrelating the state makes a small difference between two positions, such as from the hand
    to an object, as visible as the positions are. All of it is linear, so a published head has it
    in its first layers.
    """

    for_actor: Tensor  # (input_size, input_size)
    for_critics: Tensor  # (input_size + J, input_size + 2 J)

    def __init__(self, spec: ResidualSpec, whitens: bool = True) -> None:
        size = spec.input_size
        super().__init__(size)
        self._whitens = whitens
        self._spec = spec
        self.register_buffer("for_actor", torch.eye(size))
        dims = len(spec.dims)
        self.register_buffer("for_critics", torch.eye(size + dims, size + 2 * dims))

    def fit(self, inputs: Tensor) -> None:
        """(N, input_size), of which the last J are the reference's effect."""
        super().fit(inputs)
        dims = len(self._spec.dims)
        self.scale[-dims:].clamp_(min=_LEAST_EFFECT_SCALE)
        normalised = self(inputs).double().cpu()
        eye = torch.eye(inputs.shape[1]).double()
        state = normalised[:, :-dims]
        plan = normalised[:, -dims:]
        white = eye[:, :-dims]
        if self._whitens:
            white = white @ _inverse_root(state.T @ state / len(state))

        # A target position says little until what the state predicts of it is taken away.
        is_position = torch.tensor(
            self._spec.space.accumulates[self._spec.dims] & ~self._spec.integrates
        )
        predicted = white @ regressed(normalised @ white, plan)
        effect = (eye[:, -dims:] - predicted * is_position) * self.scale[-dims:].cpu()
        size = (normalised @ effect).std(dim=0, correction=0).clamp(min=1)
        self.for_actor.copy_(torch.cat([white, effect / size], dim=1))

        # The critics see the whole action, so that the base's own variety teaches them. They also
        # see the correction alone, since beside a fast motion it would be too small to notice.
        share = (_VISIBLE / size).clamp(max=1)
        own = torch.eye(dims).double()
        from_inputs = [white, effect / size * (1 - share), effect * share, 0 * effect]
        from_action = [own.new_zeros(dims, inputs.shape[1]), own, _ACTION_GAIN * own]
        rows = [torch.cat(parts, dim=1) for parts in (from_inputs, from_action)]
        self.for_critics.copy_(torch.cat(rows))


def folded(actor: Actor, name: str, before: Tensor) -> dict[str, Tensor]:
    """Its weights, with the linear map that comes `before` its first inputs folded in."""
    tensors = {f"{name}.{key}": value for key, value in actor.layers.state_dict().items()}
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
                weight = weight[..., :1]
                bias = bias[..., :1]
            if i == 0:
                weight = before @ weight
            tensors[f"critic.{i}.weight"] = weight
            tensors[f"critic.{i}.bias"] = bias
        return tensors


def _inverse_root(covariance: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    root: Tensor = (vectors * (values + _FAINTEST).rsqrt()) @ vectors.T
    return root
