"""Double DQN. docs/method.md has the equations."""

from smoothrl.algorithms import direct
from smoothrl.algorithms.algorithm import REPLAY_KEYS, Algorithm
from smoothrl.algorithms.dqn.head import DQNHead

_NOISE = {"start": 1, "end": 0.05, "timesteps": 8000}
_OWN = {
    "lr": 1e-3,
    "trace": 0.9,
    "batch_size": 64,
    "updates_per_step": 1,
    "actor_hidden": [128, 128],
    "noise": _NOISE,
}

ALGORITHM = Algorithm(
    DQNHead,
    f"{__name__}.learner:DQN",
    defaults=direct.DEFAULTS | _OWN,
    corrects=False,
    is_discrete=True,
    reads=("updates_per_step", *REPLAY_KEYS),
    effort_key="updates_per_step",
    pretrained_defaults={"noise": {"start": _NOISE["end"]}},
)
