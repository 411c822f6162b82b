"""The throw, with one part of the method taken away."""

from typing import Any

import gymnasium
import numpy as np

from benchmarks.common.figures import outcomes
from benchmarks.harness.experiment import Figures
from benchmarks.paper.trial import trained
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Head, Proposal
from smoothrl.control.scheduler import Seam
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.tasks.throw.env import ThrowEnv

BUDGET = 6

_BOUND = [0.02, 0.05, 0.05, 0]
_OWN_ROBOT = ("environment.sim=true", f"train.residual_bound={_BOUND}")


class _Waits(ThrowEnv):
    """Holds the last command for one budget after every `rows` frames, while physics runs on.

    The cue waits too, so that the base takes up its swing where it left off.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows

    def reset(self, **kwargs: Any) -> Any:
        self._commands = 0
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self._commands += 1
        if self._commands % self._rows:
            return result
        for _ in range(BUDGET):
            _, _, terminated, _, _ = result
            if terminated:
                break
            self._frame -= 1
            result = super().step(action)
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
        seam = Seam(0, last.reference[-2:], last.correction[-2:]) if last else None
        self._last = self._head.decide(Proposal(rows, {"state": obs["state"]}, 0, None, seam, last))
        answer["actions"][BUDGET : 2 * BUDGET] += self._last.correction
        return answer


def paused(seed: int) -> Figures:
    with trained(seed, "timing.budget=0", f"timing.stride={BUDGET}", env="throw") as run:
        registry = RunFolder(run.folder).registry()
        version = registry.load(registry.current)
        training = outcomes(run.folder)
    base = _Corrected(ChunkHead(version.spec, version))
    with trained(
        seed, "train.warmup_episodes=1", "train.episodes=0", env="throw", base=base
    ) as run:
        return {"final": run.measure(version="base"), "outcomes": training}


class _Padded(gymnasium.ActionWrapper[Any, Any, Any]):
    """Six more values, for the joints in the committed and the discarded region. None runs."""

    def __init__(self) -> None:
        super().__init__(ThrowEnv())
        space = self.env.action_space
        low = np.pad(space.low, (0, 6), constant_values=-1)
        high = np.pad(space.high, (0, 6), constant_values=1)
        self.action_space = gymnasium.spaces.Box(low, high)
        self.metadata = {}  # the throw names only its own four actions

    def action(self, action: Any) -> Any:
        return action[:4]


class _PaddedBase(ThrowBase):
    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        if "committed_actions" in obs:
            obs = obs | {"committed_actions": obs["committed_actions"][:, :4]}
        answer = super().infer(obs)
        return {**answer, "actions": np.pad(answer["actions"], ((0, 0), (0, 6)))}


def whole_chunk(seed: int) -> Figures:
    bound = f"train.residual_bound={_BOUND + 2 * _BOUND[:3]}"
    with trained(seed, "environment.sim=true", bound, env=_Padded(), base=_PaddedBase()) as run:
        return run.figures()
