"""A deterministic base, as ACT is, from the weights of the camera flow policy."""

from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load_file

from smoothrl.tasks.camera_flow import HORIZON, CameraFlow


class MeanPolicy:
    """At time 0 and no noise, a flow's velocity is the mean of its chunks.

    With 14 joints, a chunk has too many numbers for so small a network to take its noise out.
    """

    def __init__(self, weights: str, cameras: Sequence[str]) -> None:
        stored = load_file(weights)
        self._cameras = cameras
        self._network = CameraFlow(len(cameras), *stored["anchor"].shape)
        self._network.load_state_dict(stored)

    @torch.inference_mode()
    def infer(self, obs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        network = self._network
        state = torch.tensor(obs["state"][None], dtype=torch.float32)
        pictures = [torch.tensor(obs[name][None], dtype=torch.float32) for name in self._cameras]
        context = network.context(state, pictures)
        motion = network.velocity(context, torch.zeros(1, network.motion_size), torch.zeros(1, 1))
        chunk = network.origin(state) + motion.view(1, HORIZON, -1) * network.action_scale
        return {"actions": chunk.clamp(network.low, network.high)[0].numpy()}
