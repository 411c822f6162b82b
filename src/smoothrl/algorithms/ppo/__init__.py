"""PPO, on episodes that older versions may have run. docs/method.md has the equations."""

from smoothrl.algorithms import direct
from smoothrl.algorithms.algorithm import CRITIC_KEYS, Algorithm
from smoothrl.algorithms.ppo.head import PPOHead

_NOISE = {"start": 0.8, "end": 0, "timesteps": 30_000, "correlation": 0.9}
_OWN = {"lr": 5e-4, "gamma": "auto", "rollout_steps": "auto", "noise": _NOISE}

ALGORITHM = Algorithm(
    PPOHead,
    f"{__name__}.learner:PPO",
    defaults=direct.DEFAULTS | _OWN,
    corrects=False,
    is_on_policy=True,
    reads=(
        "rollout_steps",
        "epochs",
        "clip",
        "entropy_weight",
        "policy_stale_threshold",
        *CRITIC_KEYS,
    ),
    effort_key="epochs",
    pretrained_defaults={"noise": {"correlation": 0}},
)
