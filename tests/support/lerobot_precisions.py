"""Runs in LeRobot's environment: a checkpoint's chunks at every precision, from the same noise.

python lerobot_precisions.py CHECKPOINT OUTPUT.npz
"""

import sys

import numpy as np
import torch

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.policies.loading import load_base
from smoothrl.policies.quantised import PackedWeight

OBS = {
    "state": np.float32([2, -3, 5]),
    "front": np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8),
    "prompt": "lift the arm",
}
COMMITTED = np.float32([[20 + i, -5, 0] for i in range(6)])

# A diffusion scheduler draws noise in the network's dtype, in which a seed gives other numbers.
randn = torch.randn
torch.randn = lambda *shape, dtype=None, **options: randn(*shape, **options).to(dtype=dtype)
found = {}
for precision in ("fp32", "fp16", "bf16", "int8", "int4"):
    base = load_base(ModelConfig(path=sys.argv[1], precision=precision), AsyncConfig(), print)
    obs = base.conform(OBS)
    second = obs | {"committed_actions": COMMITTED} if base.metadata["accepts_committed"] else obs
    torch.manual_seed(0)
    results = [base.infer(obs), *base.infer_batch([obs, second])]
    found[precision] = np.stack([result["actions"].float().numpy() for result in results])
    exact = sum(weight.numel() for weight in base.policy.parameters())
    packed = sum(m.shape.numel() for m in base.policy.modules() if isinstance(m, PackedWeight))
    found[f"{precision} share"] = packed / (packed + exact)
np.savez(sys.argv[2], **found)
