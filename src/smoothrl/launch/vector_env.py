"""One Gymnasium vector environment as many robots, whose steps it takes together."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError

VectorEnv = gymnasium.vector.VectorEnv[Any, Any, Any]


class VectorBatch:
    """It collects its robots' calls, and answers them in `run`.

    It steps every sub-environment each time, so one that is in no episode repeats its last action.
    Where they cannot be reset one by one, an episode takes the start that autoreset has made. If
    there is none, it waits until the others have ended, and all are reset together.
    """

    def __init__(self, env: VectorEnv, config: EnvironmentConfig, stride: int = 1) -> None:
        """Where it can, it begins episodes a whole `stride` apart, so that requests coincide."""
        if not config.sim:
            raise InputError(
                "a vector environment resets by itself and has no safe_stop(), so it cannot be a "
                "real robot; give the robot's own environment, or set environment.sim=true"
            )
        if config.tasks:
            raise InputError("a vector environment has one task; leave out environment.tasks")
        self.env = env
        self._stride = stride
        self._phase = 0
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._takes_seeds = isinstance(env, SyncVectorEnv | AsyncVectorEnv)  # one for each
        self._takes_mask = self._takes_seeds or self._mode is AutoresetMode.DISABLED
        self.steps: dict[int, Any] = {}  # by sub-environment: the action that waits
        self.resets: dict[int, int | None] = {}  # and the seed
        self.results: dict[int, Any] = {}  # or the error
        self._starts: dict[int, Any] = {}  # of those that have not moved since a reset
        self._ended = np.zeros(env.num_envs, bool)  # and have not been reset
        self._actions: Any = None
        self.spent_ns = [0] * env.num_envs  # its share of the calls that it took part in

    def run(self, is_held: bool) -> list[int]:
        """Those that now have a result. `is_held` says that some robot is not ready for a step."""
        began_ns = time.monotonic_ns()
        try:
            results = self._reset(is_busy=is_held or bool(self.steps)) if self.resets else {}
            if self.steps and not (results or is_held):
                results = self._step()
        except Exception as error:
            results = dict.fromkeys([*self.steps, *self.resets], error)
        share_ns = (time.monotonic_ns() - began_ns) // max(1, len(results))
        for i in results:
            self.spent_ns[i] += share_ns
            self.steps.pop(i, None)
            self.resets.pop(i, None)
        self.results |= results
        return sorted(results)

    def _reset(self, is_busy: bool) -> dict[int, Any]:
        if not is_busy:
            self._phase = 0
            self._restart(np.ones_like(self._ended))
        elif self._takes_mask:
            if self._phase:
                return {}
            self._restart(np.isin(np.arange(len(self._ended)), list(self.resets)))
        elif not all(i in self._starts or self._ended[i] for i in self.resets):
            return {}
        return {i: self._starts[i] for i in self.resets if i in self._starts}

    def _restart(self, mask: Any) -> None:
        seed: Any = next(iter(self.resets.values()), None) if mask.all() else None
        if self._takes_seeds:  # one that nobody asked for goes on from its own last seed
            seed = [self.resets.get(i, None if self._has_begun else i) for i in range(len(mask))]
        options = None if mask.all() else {"reset_mask": mask.copy()}
        observations, infos = self.env.reset(seed=seed, options=options)
        self._ended &= ~mask
        for i, seen in enumerate(iterate(self.env.observation_space, observations)):
            if mask[i]:
                self._starts[i] = seen, _info_of(infos, i)

    @property
    def _has_begun(self) -> bool:
        return self._actions is not None

    def _step(self) -> dict[int, Any]:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._restart(self._ended.copy())
        if not self._has_begun:
            self._actions = np.array([next(iter(self.steps.values()))] * len(self._ended))
        for i, action in self.steps.items():
            self._actions[i] = action
        observations, *outcomes, infos = self.env.step(self._actions.copy())
        rewards, terminated, truncated = (np.asarray(outcome).tolist() for outcome in outcomes)
        ended = np.logical_or(terminated, truncated)
        results = {}
        is_at_once = self._mode is AutoresetMode.SAME_STEP
        if is_at_once:
            is_new = ended
            self._ended = np.zeros_like(ended)
        else:
            is_new = self._ended
            self._ended = ended.copy()
        self._starts = {}
        self._phase = (self._phase + 1) % self._stride
        for i, seen in enumerate(iterate(self.env.observation_space, observations)):
            info = _info_of(infos, i)
            final_seen = info.pop("final_obs", seen)
            final_info = info.pop("final_info", info)
            if is_new[i]:
                self._starts[i] = seen, info
            if i in self.steps:
                if ended[i]:
                    seen = final_seen
                    info = final_info
                results[i] = seen, rewards[i], terminated[i], truncated[i], info
        return results


class SubEnv(gymnasium.Env[Any, Any]):
    """`wait` returns once the batch has run. Without it, this one runs the batch alone."""

    def __init__(self, batch: VectorBatch, number: int, wait: Callable[[], None] | None = None):
        self._batch = batch
        self._number = number
        self._wait = wait
        env = batch.env
        self.action_space = env.single_action_space
        self.observation_space = env.single_observation_space
        self.metadata = env.metadata
        self.spec = env.spec

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._batch.resets[self._number] = seed
        return self._result()

    def step(self, action: Any) -> Any:
        self._batch.steps[self._number] = action
        return self._result()

    def spent_ns(self) -> int:
        """What its calls are timed by, since real time would include the other robots' turns."""
        return self._batch.spent_ns[self._number]

    def _result(self) -> Any:
        if self._wait:
            self._wait()
        else:
            self._batch.run(is_held=False)
        result = self._batch.results.pop(self._number)
        if isinstance(result, Exception):
            raise result
        return result


def check_count(env: VectorEnv, config: EnvironmentConfig) -> None:
    count = env.num_envs
    if count != config.num_envs:
        raise InputError(
            f"this is a vector environment of {count}; set environment.num_envs={count}"
        )


def as_one_robot(env: Any, config: EnvironmentConfig) -> Any:
    """Of a vector environment, the first."""
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    return SubEnv(VectorBatch(env, config), 0) if is_vector else env


def _info_of(infos: dict[Any, Any], i: int) -> dict[Any, Any]:
    """A key has a value for each, and `_key` may say who has one. Any other is about them all."""
    info = {}
    for key, values in infos.items():
        mask = infos.get(f"_{key}")
        if str(key).startswith("_") or (mask is not None and not mask[i]):
            continue
        with contextlib.suppress(TypeError, IndexError):
            value = _info_of(values, i) if isinstance(values, dict) else values[i]
            info[key] = value.item() if isinstance(value, np.generic) else value
    return info
