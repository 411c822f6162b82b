"""The SmoothRL update. docs/method.md has the equations."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.core.config import TrainConfig
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Array
from smoothrl.learn.networks import Actor, Critics, Normaliser
from smoothrl.learn.replay import Batch
from smoothrl.learn.transitions import LEAD_IN

ACTION_GAIN = 5.0  # exploration moves u by about 0.1; this brings it near the inputs' scale
TARGET_NOISE = 0.05
TARGET_RATE = 0.05
AVERAGE_RATE = 0.01
CRITIC_DECAY = 0.5


class SmoothRL(nn.Module):
    basis: Tensor
    fade: Tensor
    projection: Tensor
    value_scale: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__()
        self._config = config
        # Set once a success has run to the time limit. The limit is then the moment at which
        # the task is judged, not an interruption, and nothing lies beyond it to bootstrap from.
        self.judged_at_limit = False
        self.normaliser = Normaliser(spec.input_size)
        self.actor = Actor(spec, config.actor_hidden)
        size = spec.input_size + spec.output_shape[0] * spec.output_shape[1]
        self.critics = Critics(size, config.critic_hidden, config.critics)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.register_buffer("value_scale", torch.ones(()))
        fixed = {"basis": spec.basis, "fade": spec.fade, "projection": np.linalg.pinv(spec.basis)}
        for name, matrix in fixed.items():
            self.register_buffer(name, torch.tensor(matrix), persistent=False)
        self.to(config.device)
        self.optimisers = {
            "actor": torch.optim.Adam(self.actor.parameters(), config.lr, fused=True),
            "critics": torch.optim.AdamW(
                self.critics.parameters(), config.critic_lr, weight_decay=CRITIC_DECAY, fused=True
            ),
        }
        self._followers: dict[str, tuple[list[Tensor], float]] = {
            "actor": (list(self.average_actor.parameters()), AVERAGE_RATE),
            "critics": (list(self.target_critics.parameters()), TARGET_RATE),
        }

    def configure(self, config: TrainConfig) -> None:
        """Take up settings that were changed while running."""
        self._config = config
        for name, rate in (("actor", config.lr), ("critics", config.critic_lr)):
            self.optimisers[name].param_groups[0]["lr"] = rate

    def fit_scales(self, warmup: Batch) -> None:
        self.normaliser.fit(warmup["inputs"])
        if self._config.reward == "env":
            # About the size of a return, so that values are of order 1 as they are for success.
            size = warmup["reward"].square().mean().sqrt() / (1 - warmup["discount"].mean() + 1e-3)
            self.value_scale.copy_(torch.where(size > 0, size, 1.0))

    @torch.no_grad()
    def target(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """(B,): the reward, and the value of the decision that follows the execution region."""
        following = self.normaliser(batch["next_inputs"])
        u = self.actor(following)
        noise = torch.from_numpy(rng.standard_normal(u.shape, np.float32)).to(u.device)
        u = (u + TARGET_NOISE * noise).clamp(-1, 1)
        ahead = self._value(self.target_critics(_joined(following, u), self._pair(rng))).mean(dim=0)
        discount = batch["discount"] * (1 - self.judged_at_limit * batch["at_limit"])
        target: Tensor = batch["reward"] / self.value_scale + discount * ahead
        if not self._config.monte_carlo:
            return target
        share = self._config.monte_carlo * batch["is_whole"]
        return target.lerp(batch["outcome"] / self.value_scale, share)

    def update_critics(self, batch: Batch, rng: np.random.Generator) -> None:
        u = self._project(batch["executed"], batch)
        output = self.critics(_joined(self.normaliser(batch["inputs"]), u))
        target = self.target(batch, rng).expand_as(output)
        if self._config.reward == "success":
            loss = functional.binary_cross_entropy_with_logits(output, target)
        else:
            loss = functional.mse_loss(output, target)
        self._descend("critics", loss)

    def update_actor(self, batch: Batch) -> None:
        u, carried = self.actor(self.normaliser(batch["inputs"])), self._carried(batch)
        correction = self.basis @ u + carried
        # The anchor is the reference, or what a person did in its place.
        anchor = self._project(carried.lerp(batch["executed"], batch["human"][..., None]), batch)
        loss = (
            -self.value_of(correction, batch).mean()
            + self._config.anchor_weight * functional.mse_loss(u, anchor)
            + self.roughness(correction, batch)
        )
        self._descend("actor", loss)

    def value_of(self, correction: Tensor, batch: Batch) -> Tensor:
        """Q (B,) for a correction (B, stride, J) of the execution region.

        Frames that did not come from the decision stay as they ran, and so pass no gradient.
        Nor do the committed rows, which are among the inputs.
        """
        as_run = torch.where(batch["own"][..., None] > 0, correction, batch["executed"])
        inputs = self.normaliser(batch["inputs"]).detach()
        output = self.critics(_joined(inputs, self._project(as_run, batch)))
        return self._value(output).mean(dim=0)

    def roughness(self, correction: Tensor, batch: Batch) -> Tensor:
        """Squared differences of orders 1 to 3, across the seam and the execution region."""
        path = batch["path"] + functional.pad(correction, (0, 0, LEAD_IN, 0))
        total = path.new_zeros(())
        weights = self._config.smoothness
        for order, weight in enumerate((weights.velocity, weights.acceleration, weights.jerk), 1):
            if weight:
                total = (
                    total + weight * path[:, LEAD_IN - order :].diff(order, dim=1).square().mean()
                )
        return total

    def head_tensors(self) -> dict[str, Array]:
        state = self.normaliser.state_dict() | self.average_actor.state_dict()
        return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}

    def _carried(self, batch: Batch) -> Tensor:
        return self.fade * batch["previous"][:, None]

    def _project(self, correction: Tensor, batch: Batch) -> Tensor:
        """The u (B, knots, J) that comes nearest to a correction (B, stride, J)."""
        return self.projection @ (correction - self._carried(batch))

    def _value(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self._config.reward == "success" else output

    def _pair(self, rng: np.random.Generator) -> slice:
        """Any two critics, as a slice, which copies no weights."""
        first, second = sorted(rng.permutation(self._config.critics)[:2].tolist())
        return slice(first, second + 1, second - first)

    def _descend(self, name: str, loss: Tensor) -> None:
        """One step of a network, which its slow copy then follows."""
        optimiser, (slow, rate) = self.optimisers[name], self._followers[name]
        parameters = optimiser.param_groups[0]["params"]
        gradients = torch.autograd.grad(loss, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()  # the fused step assumes this layout
        optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(slow, parameters, rate)


def _joined(inputs: Tensor, u: Tensor) -> Tensor:
    return torch.cat([inputs, ACTION_GAIN * u.flatten(1)], dim=1)
