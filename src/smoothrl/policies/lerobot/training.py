"""A LeRobot policy's own loss and checkpoint, for `smoothrl finetune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from smoothrl.core.errors import InputError
from smoothrl.perception.observation import HISTORY, Observation
from smoothrl.policies.targets import within_reach

# They learn from rewards, or from the frames that follow, and not from actions alone.
_NOT_CLONED = ("gaussian_actor", "tdmpc", "vla_jepa")


class TrainableLeRobot(nn.Module):
    """The policy and its processors, behind the protocol that policies/trainable.py describes."""

    def __init__(self, policy: Any, pre: Any, post: Any, keys: Sequence[str], frames: int) -> None:
        """`frames` is the length of the policy's queue of observations, or 0 if it has none."""
        super().__init__()
        config = policy.config
        if config.type in _NOT_CLONED:
            raise InputError(
                f"LeRobot's {config.type} does not learn by imitation alone, so it cannot be "
                "fine-tuned here; use 'smoothrl export dataset' and lerobot-train"
            )
        self.policy = policy
        self._processors = (pre, post)  # in a tuple, so that they never become submodules
        self._keys = keys
        self._frames = frames
        mode = config.normalization_mapping.get("ACTION", "IDENTITY")
        self._normalises_actions = mode != "IDENTITY"
        self.action_offsets = config.action_delta_indices
        self.learning_rate = config.get_optimizer_preset().lr

    def loss(self, observations: list[Observation], actions: Tensor, is_pad: Tensor) -> Tensor:
        def stacked(obs: Observation, key: str) -> Tensor:
            frames = [torch.from_numpy(seen[key]) for seen in (*obs.get(HISTORY, ()), obs)]
            return torch.stack(frames) if self._frames else frames[-1]

        keys = (key for key in self._keys if key in observations[0])
        batch = {key: torch.stack([stacked(obs, key) for obs in observations]) for key in keys}
        targets = {"action": actions, "action_is_pad": is_pad}
        tasks = [obs["task"] for obs in observations]
        preprocess, _ = self._processors
        prepared = preprocess(batch | targets | {"task": tasks})
        if self._normalises_actions:
            prepared["action"] = within_reach(prepared["action"])
        loss: Tensor = self.policy(prepared)[0]
        return loss.mean()

    def save_checkpoint(self, folder: Path) -> None:
        """Any adapter has been merged, so LeRobot loads it as a plain checkpoint."""
        self.policy.config.use_peft = False
        self.policy.config.pretrained_path = None
        for part in (self.policy, *self._processors):
            part.save_pretrained(folder)
