"""From `environment.name` to a Gymnasium environment."""

import re
from typing import cast

import gymnasium

from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.config.schema import EnvironmentConfig
from smoothrl.config.tasks import TASKS, register
from smoothrl.core import imports
from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.robot.driver.driver import Env


def make_env(config: EnvironmentConfig) -> Env:
    register()  # a user's own factory may make a built-in task too
    name = config.name
    kwargs = config.kwargs
    if name == "lerobot":
        kwargs = {**kwargs, "action_mode": config.action_mode}
        return cast(Env, imports.call(LeRobotEnv, kwargs, "environment.kwargs", name))
    if name == "android":
        from smoothrl.adapters.android.env import AndroidEnv

        return cast(Env, imports.call(AndroidEnv, kwargs, "environment.kwargs", name))
    if name == "ros":
        from smoothrl.adapters.ros.env import RosEnv

        arguments = {"settings": kwargs, "action_mode": config.action_mode}
        return cast(Env, imports.call(RosEnv, arguments, "environment.kwargs", name))
    if ":" in name and not re.search(r"-v\d+$", name):  # module:Name-v0 is Gymnasium's own form
        env: Env = imports.build(name, kwargs, "environment.name")
        return env
    try:
        return gymnasium.make(TASKS[name].gym_id if name in TASKS else name, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        raise InputError(
            f"environment.name: '{name}' is no built-in task ({', '.join(TASKS)}), Gymnasium id "
            f"or module:callable. {error}"
        ) from None
    except SmoothRLError:
        raise
    except Exception as error:
        raise InputError(f"environment.name: making {name} failed: {describe(error)}") from error
