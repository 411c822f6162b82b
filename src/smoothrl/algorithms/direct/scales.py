"""Running estimates of the size of inputs and of returns."""

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.networks import CONSTANT, Normaliser
from smoothrl.algorithms.replay import Columns

_WIDE = 64  # so many features are of one kind, such as pixels
_RECENT = 2000  # rows, which show how the latest policy's inputs look
_FLAG = 0.25  # the least scale of an input that is only ever 0 or 1


class Moments(nn.Module):
    """Of all rows so far, or of about the last `memory`."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, memory: float = float("inf")) -> None:
        super().__init__()
        self._memory = memory
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    def add(self, rows: Tensor) -> None:
        """(N, size)"""
        self.count.clamp_(max=self._memory).add_(len(rows))
        share = len(rows) / self.count
        gap = rows.double().mean(dim=0) - self.mean
        self.mean += share * gap
        self.variance.lerp_(rows.double().var(dim=0, correction=0), share)
        self.variance += share * (1 - share) * gap**2


class RunningNormaliser(Normaliser):
    """A normaliser that follows all the inputs so far, and can be moved to another device's."""

    is_flag: Tensor

    def __init__(self, spec: DirectSpec) -> None:
        super().__init__(spec.input_size)
        self.ever = Moments(spec.input_size)
        self.lately = Moments(spec.input_size, _RECENT)
        self.register_buffer("is_flag", torch.ones(spec.input_size, dtype=torch.bool))
        self._features = slice(spec.state_size, spec.state_size + spec.feature_size)

    def fit(self, inputs: Tensor) -> None:
        self.ever.add(inputs)
        self.lately.add(inputs)
        self.is_flag &= ((inputs == 0) | (inputs == 1)).all(dim=0)
        self._settle()

    def refit(self, inputs: Tensor) -> None:
        """These are from another device. They are to look as the last one's lately did.

        Its whole history would not do, since that is mostly of a policy that had yet to learn.
        """
        spread = inputs.double().std(dim=0, correction=0)
        before = self.lately.variance.sqrt()
        gain = torch.where(torch.minimum(spread, before) > CONSTANT, spread / before, 1.0)
        shift = inputs.double().mean(dim=0) - gain * self.lately.mean
        self.is_flag &= ((inputs == 0) | (inputs == 1)).all(dim=0)
        gain = gain.masked_fill(self.is_flag, 1)
        shift = shift.masked_fill(self.is_flag, 0)
        for moments in (self.ever, self.lately):
            moments.mean.mul_(gain).add_(shift)
            moments.variance.mul_(gain**2)
        self._settle()

    def _settle(self) -> None:
        """An input that seldom changes is not magnified, or it would swamp the rest when it did."""
        spread = self.ever.variance.sqrt()
        features = spread[self._features]
        if len(features) > _WIDE:
            features.clamp_(min=2 * float(features.mean()))
        spread = torch.where(self.is_flag, spread.clamp(min=_FLAG), spread)
        self.mean.copy_(self.ever.mean)
        self.scale.copy_(torch.where(spread < CONSTANT, 1.0, spread))


class RewardScale(Moments):
    """Rewards are divided by the size of a discounted return, so that values are of order 1."""

    def __init__(self) -> None:
        super().__init__(1)

    def fit(self, steps: Columns) -> None:
        returns = np.empty(len(steps["reward"]))
        ahead = 0.0
        carry = (steps["discount"] * steps["goes_on"]).tolist()
        for i, reward in reversed(list(enumerate(steps["reward"].tolist()))):
            ahead = reward + carry[i] * ahead
            returns[i] = ahead
        self.add(torch.from_numpy(returns[:, None]).to(self.mean.device))

    @property
    def size(self) -> float:
        return float((self.variance + self.mean**2).sqrt()) or 1.0
