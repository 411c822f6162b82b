"""A whole algorithm: try offsets at random, and imitate the episodes that succeeded."""

import numpy as np
import torch

import smoothrl


class LinearHead(smoothrl.Head):
    """Runs beside the robot. It adds one offset to each chunk, a linear function of the state."""

    def correct(self, decision, row, state):
        u = np.zeros(len(self.spec.dims), np.float32)  # in units of the residual bound
        if self.version:
            u += self.weights["weight"] @ state + self.weights["bias"]
        if self.exploration:
            u += self.exploration.sample(u.shape)
        return self.spec.unscaled(u)


class Imitation(smoothrl.Learner):
    """Runs in the learner's process. `memory` comes from `train.kwargs`."""

    def __init__(self, spec, config, memory=30):
        super().__init__(spec, config)
        self.memory, self.successes = memory, []
        self.linear = torch.nn.Linear(spec.state_size, len(spec.dims))
        for weight in self.linear.parameters():
            torch.nn.init.zeros_(weight)
        self.optimiser = torch.optim.Adam(self.linear.parameters(), config.lr)

    def add_episode(self, episode):
        if episode.success and episode.decisions:
            states = np.stack([decision.state for decision in episode.decisions])
            offsets = np.stack([decision.correction[0] for decision in episode.decisions])
            self.successes.append((states, self.spec.scaled(offsets)))
            del self.successes[: -self.memory]

    def replay_size(self):
        return sum(len(states) for states, _ in self.successes)

    def update(self, counters, rng):
        if not self.successes:
            return 0
        states, wanted = (torch.tensor(np.vstack(x)) for x in zip(*self.successes, strict=True))
        updates = self.config.updates_per_episode
        for _ in range(updates):
            loss = (self.linear(states) - wanted).square().mean()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        self.metrics = {"imitation_loss": loss.item()}
        return updates

    def head_weights(self):
        return self.linear.state_dict()


ALGORITHM = smoothrl.Algorithm(
    head=LinearHead,
    learner=Imitation,
    defaults={
        "lr": 0.01,
        "updates_per_episode": 10,
        "noise": {"start": 0.4, "end": 0.2, "episodes": 100, "correlation": 0.98},
    },
)
