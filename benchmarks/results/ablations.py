"""The throw, with one part of the method taken away."""

import itertools
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
import torch
from trial import Figures, trained

from smoothrl.algorithms.smoothrl import learner as update
from smoothrl.algorithms.smoothrl import networks
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Head, Proposal
from smoothrl.control.scheduler import Seam
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.tasks.throw.env import ThrowEnv

BUDGET = 6

_BOUND = [0.02, 0.05, 0.05, 0]
_OWN_ROBOT = ("environment.sim=true", f"train.residual_bound={_BOUND}")


class _Waits(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds the last command for one budget after every `rows` frames, while physics runs on.

    The cue waits too, so that the base takes up its swing where it left off.
    """

    def __init__(self, rows: int) -> None:
        super().__init__(ThrowEnv())
        self._rows = rows

    def reset(self, **kwargs: Any) -> Any:
        self._frames = itertools.count(1)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        for _ in range(0 if next(self._frames) % self._rows else BUDGET):
            if not result[2]:
                self.env._frame -= 1
                result = self.env.step(action)
        return result


def waiting(seed: int, rows: int) -> Figures:
    timing = ("timing.budget=0", f"timing.stride={rows}")
    with trained(seed, *_OWN_ROBOT, *timing, env=_Waits(rows), base="throw") as run:
        return run.figures()


class _Corrected(ThrowBase):
    """A head that was trained without delay, applied to the rows that run under one."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self._head = head

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        answer = super().infer(obs)
        last = self._last if "committed_actions" in obs else None
        rows = {**answer, "actions": answer["actions"][BUDGET:], "embeddings": np.zeros((0, 0))}
        seam = last and Seam(0, last.reference[-2:], last.correction[-2:])
        self._last = self._head.decide(Proposal(rows, {"state": obs["state"]}, 0, None, seam, last))
        answer["actions"][BUDGET : 2 * BUDGET] += self._last.correction
        return answer


def paused(seed: int) -> Figures:
    with trained(seed, "timing.budget=0", f"timing.stride={BUDGET}", env="throw") as run:
        registry = RunFolder(run.folder).registry()
        version, outcomes = registry.load(registry.current), run.outcomes()
    assert version is not None
    base = _Corrected(ChunkHead(version.spec, version))
    with trained(
        seed, "train.warmup_episodes=1", "train.episodes=0", env="throw", base=base
    ) as run:
        return {"final": run.measure(version="base"), "outcomes": outcomes}


class _Padded(gymnasium.ActionWrapper[Any, Any, Any]):
    """Six more values, for the joints in the committed and the discarded region. None runs."""

    def __init__(self) -> None:
        super().__init__(ThrowEnv())
        space = self.env.action_space
        low, high = (
            np.pad(v, (0, 6), constant_values=c) for v, c in ((space.low, -1), (space.high, 1))
        )
        self.action_space = gymnasium.spaces.Box(low, high)
        self.metadata = {}  # the throw names only its own four actions

    def action(self, action: Any) -> Any:
        return action[:4]


class _PaddedBase(ThrowBase):
    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        answer = super().infer(
            {k: v[:, :4] if k == "committed_actions" else v for k, v in obs.items()}
        )
        return {**answer, "actions": np.pad(answer["actions"], ((0, 0), (0, 6)))}


def whole_chunk(seed: int) -> Figures:
    bound = f"train.residual_bound={_BOUND + 2 * _BOUND[:3]}"
    with trained(seed, "environment.sim=true", bound, env=_Padded(), base=_PaddedBase()) as run:
        return run.figures()


def no_committed(seed: int) -> Figures:
    """The critic sees neither the committed rows nor the corrections that are in them."""
    joined = update._joined

    def blinded(inputs: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        seen = torch.ones(inputs.shape[1])
        seen[-22:-14] = seen[-6:] = 0  # 2 committed rows, 2 of the reference, 2 earlier corrections
        return joined(inputs * seen, u)

    with mock.patch.object(update, "_joined", blinded), trained(seed, env="throw") as run:
        return run.figures()


def literal(seed: int) -> Figures:
    """The published settings, and TD3's usual ones for those that are not published."""
    settings = (
        *("residual=per_frame", "residual_bound=[0.05, 0.05, 0.05, 0]", "batch_size=256"),
        *("actor_hidden=[512, 512, 512]", "critic_hidden=[512, 512, 512]", "critics=2"),
        *("lr=3e-4", "critic_lr=3e-4", "updates_per_episode=6", "trace=0", "steadiness=0"),
        "noise={start: 0.1, end: 0.1, correlation: 0}",
        "smoothness={velocity: 0.001, acceleration: 0.001, jerk: 0.001}",
    )
    with (
        mock.patch.object(update, "ACTION_GAIN", 0.05),  # in action units
        mock.patch.object(networks, "_ERROR_COST", 0.0),
        trained(seed, *(f"train.{setting}" for setting in settings), env="throw") as run,
    ):
        return run.figures()
