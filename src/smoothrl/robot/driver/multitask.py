"""Several tasks in one run: which one an episode has, and a simulation for each."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import gymnasium
import numpy as np

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.config.settings import merge
from smoothrl.core.errors import InputError
from smoothrl.core.flags import name_of
from smoothrl.perception.head_inputs import task_named
from smoothrl.records.declarations import declarations

Env = gymnasium.Env[Any, Any]


def task_for(seed: int, config: EnvironmentConfig) -> str:
    """The one that an episode's start seed asks for, or "" in a run of one.

    Consecutive episodes have each task once, in a shuffled round, so that no task always falls
    to the same robot or to a canary.
    """
    if config.task or not config.tasks:
        return config.task or ""
    turn, place = divmod(seed // 2, len(config.tasks))
    order = np.random.default_rng(turn).permutation(len(config.tasks))
    return sorted(config.tasks)[int(order[place])]


def task_begun(asked: str, config: EnvironmentConfig, *reports: Mapping[str, Any]) -> str:
    """A robot may have set up another, and say so with a `task` or a `prompt`."""
    values = (report.get(key) for key in ("task", "prompt") for report in reports)
    said = [name_of(value) for value in values if isinstance(value, str | bytes | Enum) and value]
    if not said or config.has_a_simulation_per_task or said[0] == config.prompts[asked]:
        return asked
    if task := task_named(said[0], config.prompts):
        return task
    raise InputError(
        f"the robot says that its task is '{said[0][:200]}', and environment.tasks has "
        f"{', '.join(config.tasks)}; add it there, with that name or that prompt"
    )


def check_known(config: EnvironmentConfig, declared: Mapping[str, Any]) -> None:
    known = declared.get("task_names")
    if not known:
        return
    if unknown := [name for name in config.tasks if name not in known]:
        raise InputError(
            f"environment.tasks has '{unknown[0]}', and the robot's tasks are {', '.join(known)}; "
            "name some of those"
        )


class TaskSimulations(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its `env` is that of the task which the last reset named."""

    def __init__(self, envs: dict[str, Env]) -> None:
        (first, model), *others = envs.items()
        super().__init__(model)
        self._envs = envs
        for name, env in others:
            ours = _described(model)
            theirs = _described(env)
            if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
                key = differing[0]
                self.close()
                raise InputError(
                    f"one head needs one kind of robot, and the {key} is {ours.get(key)} in the "
                    f"task {first} and {theirs.get(key)} in {name}; give each a run of its own"
                )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.env = self._envs[options["task"]]
        return self.env.reset(seed=seed)

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


def with_tasks(config: EnvironmentConfig, make: Callable[[EnvironmentConfig], Env]) -> Env:
    """The robot, or a simulation for each task if they have their own."""
    if not config.has_a_simulation_per_task:
        return make(config)
    envs = {}
    for key, task in config.tasks.items():
        own = {"name": task.name or config.name, "kwargs": merge(config.kwargs, task.kwargs)}
        env = make(config.model_copy(update=own))
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"environment.tasks.{key} must give a Gymnasium environment; it is a "
                f"{type(env).__name__}"
            )
        envs[key] = env
    return TaskSimulations(envs)


def _described(env: Env) -> dict[str, Any]:
    return {"action_space": getattr(env, "action_space", None), **declarations(env, "robot")}
