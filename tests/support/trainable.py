"""A base in PyTorch for examples/reach, with the protocol of docs/relearning.md."""

import os

import numpy as np
import torch
from reach import Policy


class Network(torch.nn.Module):
    """It adds a learned offset to the scripted policy, and its loss draws noise."""

    learning_rate = 0.003
    input_size = 2

    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Linear(self.input_size, 2)
        self.calls = 0
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def forward(self, observations):
        scripted = np.float32([Policy().infer(obs)["actions"] for obs in observations])
        inputs = torch.tensor(np.float32([self.inputs(obs) for obs in observations]))
        return torch.tensor(scripted) + self.offset(inputs)[:, None]

    def inputs(self, obs):
        return obs["state"][2:4]  # the target

    @torch.no_grad()
    def infer(self, obs):
        return {"actions": self([obs])[0]}

    def loss(self, observations, actions):
        self.calls += 1
        if self.calls == int(os.environ.get("INTERRUPT_AT_CALL", 0)):
            raise KeyboardInterrupt
        return (self(observations) + 0.001 * torch.randn_like(actions) - actions).square().mean()


class Adaptable(Network):
    """The policy's error is mostly a constant, and an adapter has no bias with which to mend it.

    So this one's layer also gets a constant input, as a deep network's hidden layers do in effect.
    """

    input_size = 3

    def inputs(self, obs):
        return [*super().inputs(obs), 1]
