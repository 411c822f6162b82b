"""PPO's update."""

import json
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.direct.learner import ILLEGAL, Direct, Network
from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.learner import Batch, Counters, as_arrays, carried_back
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.ppo.head import LEAST_STD
from smoothrl.algorithms.replay import Columns, joined
from smoothrl.config.schema import TrainConfig
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec

MAX_WEIGHT = 2.0  # of one step, however much likelier its action has become

_MAX_NORM = 0.5  # of the policy's gradient, as is usual for PPO
_LEAST_SPREAD = 0.02  # of a return. Advantages that differ by less are noise, and stay small.
_ROBOTS_MEMORY = 2048  # the recent episodes by which the robots are counted
_EXCESS_WEIGHT = 10  # of a mean's squared distance past the bounds, against the entropy
_MAX_LOG_RATIO = 5  # keeps a probability ratio from overflowing


class Policy(nn.Module):
    """A softmax over the choices, or a Gaussian over u with a learned spread."""

    def __init__(self, spec: DirectSpec, config: TrainConfig) -> None:
        super().__init__()
        self.network = Network(spec.input_size, config.actor_hidden, spec.action_size)
        log_std = torch.full((spec.action_size,), math.log(max(config.noise.start, LEAST_STD)))
        self.log_std = None if spec.choices else nn.Parameter(log_std)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log-probabilities (B,) of what was drawn, and the mean entropy."""
        output = self.network(batch["inputs"])
        if self.log_std is None:
            logs = output.masked_fill(batch["legal"] == 0, ILLEGAL).log_softmax(dim=1)
            entropy = -(logs.exp() * logs).sum() / len(logs)
            return logs.gather(1, batch["drawn"].long()).squeeze(1), entropy
        noise = (batch["drawn"] - output) / self.log_std.exp()
        spread = self.log_std.sum()
        constant = len(self.log_std) * math.log(2 * math.pi) / 2
        # A mean far past a bound would never draw anything within it again.
        excess = (output.abs() - 1).relu().square().mean()
        return -noise.square().sum(dim=1) / 2 - spread - constant, spread - _EXCESS_WEIGHT * excess


class PPO(Direct):
    """PPO that clips around the present policy, and weights each step by how stale it is."""

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        spec = self.spec
        self.policy = Policy(spec, config)
        self.critic = Network(spec.input_size, config.critic_hidden, 1)
        self.to(config.device)
        self.policy_optimiser = AdamW(self.policy, 0, _MAX_NORM)
        self.critic_optimiser = AdamW(self.critic, 0)
        self._robots: deque[str] = deque(maxlen=_ROBOTS_MEMORY)
        self._seen = 0

    def replay_size(self) -> int:
        return self._seen

    def saved_replay(self) -> dict[str, Any]:
        seen = json.dumps([self._seen, list(self._robots)]).encode()
        return super().saved_replay() | {"seen": np.frombuffer(seen, np.uint8)}

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        super().load_replay(arrays)
        self._seen, robots = json.loads(arrays["seen"].tobytes())
        self._robots.extend(robots)

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        """An update waits for as many episodes as there are robots, or most would be stale."""
        config = self.config
        if self._is_renormalising(counters) and self._new:
            self._take_in(counters)
            return 1
        oldest = counters.version - config.policy_stale_threshold
        fresh = [columns for episode, columns in self._new if episode.version >= oldest]
        rows = sum(len(columns["reward"]) for columns in fresh)
        wanted = config.rollout_at(counters.frames // self.spec.stride)
        if rows < wanted or len(fresh) < len(set(self._robots)):
            return 0
        counters.stale_episodes += len(self._new) - len(fresh)
        self._take_in(counters)
        rollout = self.prepare(joined(fresh))
        share = self._annealed(counters)
        parts = max(1, round(rows / config.batch_size))
        for _ in range(config.epochs):
            order = torch.from_numpy(rng.permutation(rows)).to(config.device)
            shuffled = {name: column[order].tensor_split(parts) for name, column in rollout.items()}
            for i in range(parts):
                losses = self.descend({name: column[i] for name, column in shuffled.items()}, share)
        self.metrics = {name: float(loss) for name, loss in losses.items()}
        return config.epochs * parts

    def skip_update(self, counters: Counters) -> bool:
        counters.stale_episodes += len(self._new)
        return super().skip_update(counters)

    @torch.no_grad()
    def prepare(self, steps: Columns) -> Batch:
        """Advantages by GAE, whose trace is cut where the behaviour is unlike the policy now."""
        batch = self._tensors(steps)
        batch["inputs"] = self.normaliser(batch["inputs"])
        if not self.critic_optimiser.has_stepped:
            self._level(batch)
        value = self.critic(batch["inputs"]).squeeze(1)
        ahead = self.critic(self.normaliser(batch["next_inputs"])).squeeze(1)
        proximal = self.policy(batch)[0]
        ratio = torch.where(batch["own"] > 0, (proximal - batch["logprob"]).exp(), 1.0)
        error = batch["reward"] / self.rewards.size + batch["discount"] * ahead - value
        carry = batch["discount"] * batch["goes_on"] * self.config.trace
        advantage = carried_back(error, carry * ratio.clamp(max=1).roll(-1))
        spread = advantage.std(correction=0) + _LEAST_SPREAD
        return {
            **{name: batch[name] for name in ("inputs", "legal", "drawn")},
            "proximal": proximal,
            "weight": batch["own"] * ratio.clamp(max=MAX_WEIGHT),
            "target": value + ratio.clamp(max=1) * advantage,
            "advantage": (advantage - advantage.mean()) / spread,
        }

    def descend(self, batch: Batch, share: float) -> Batch:
        config = self.config
        advantage = batch["advantage"]
        logprob, entropy = self.policy(batch)
        ratio = (logprob - batch["proximal"]).clamp(max=_MAX_LOG_RATIO).exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        gain = (batch["weight"] * torch.minimum(ratio * advantage, clipped * advantage)).mean()
        loss = -gain - config.entropy_weight * entropy
        self.policy_optimiser.descend(loss, share * config.lr)
        if self.policy.log_std is not None:
            most = max(config.noise.start, LEAST_STD)
            self.policy.log_std.data.clamp_(math.log(LEAST_STD), math.log(most))
        error = (self.critic(batch["inputs"]).squeeze(1) - batch["target"]).square().mean()
        self.critic_optimiser.descend(error / 2, share * config.critic_lr)
        return {"actor_loss": loss.detach(), "critic_loss": error.detach()}

    def head_weights(self) -> dict[str, Array]:
        spread = {} if self.policy.log_std is None else {"log_std": self.policy.log_std}
        return self._head(self.policy.network.state_dict()) | as_arrays(spread)

    def _level(self, batch: Batch) -> None:
        """Start the critic at the one value that suits these steps best.

        Otherwise it learns that level through its inputs' weights. Unusual states then seem better
        or worse than others, and the policy follows that before it has seen any reward differ.
        """
        ending = (1 - batch["discount"].mean()).clamp(min=1e-3)
        _, last_bias = self.critic.pairs[-1]
        last_bias.fill_(batch["reward"].mean() / self.rewards.size / ending)

    def _keep(self, episode: Episode, columns: Columns) -> None:
        self._seen += len(columns.get("reward", ()))
        self._robots.append(episode.robot)
        while len(self._robots) > 3 * len(set(self._robots)) + 1:  # one that left is forgotten
            self._robots.popleft()
