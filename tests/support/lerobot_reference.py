"""Runs in LeRobot's environment, with none of our code: the chunks that LeRobot itself gives.

python lerobot_reference.py CHECKPOINT INPUT.npz OUTPUT.npz
"""

import sys

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.utils import prepare_observation_for_inference

checkpoint, given = sys.argv[1], np.load(sys.argv[2])
config = PreTrainedConfig.from_pretrained(checkpoint)
if config.type == "smolvla":
    config.rtc_config = RTCConfig()
policy = get_policy_class(config.type).from_pretrained(checkpoint, config=config)
pre, post = make_pre_post_processors(config, checkpoint)


def frame():
    obs = {"observation.state": given["state"], "observation.images.front": given["image"]}
    torch.manual_seed(0)
    return pre(prepare_observation_for_inference(obs, torch.device("cpu"), "lift the arm"))


if config.type == "diffusion":  # its own way to a first chunk, which fills the history
    inputs = frame()
    inputs.pop("action", None)
    rows = [policy.select_action(dict(inputs)) for _ in range(config.n_action_steps)]
    chunks = {"plain": torch.stack(rows, dim=1)}
else:
    chunks = {"plain": policy.predict_action_chunk(frame())}
if config.type == "smolvla":
    prefix = (given["committed"] - [1, 9, 3]) / [8, 6, 4]  # the checkpoint's mean and std
    options = {"inference_delay": len(prefix), "prev_chunk_left_over": torch.tensor(prefix).float()}
    chunks["guided"] = policy.predict_action_chunk(frame(), **options)
np.savez(sys.argv[3], **{name: post(chunk)[0].numpy() for name, chunk in chunks.items()})
