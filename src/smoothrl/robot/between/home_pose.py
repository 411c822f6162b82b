"""From `environment.home` to a pose that the robot may take."""

import difflib

import numpy as np

from smoothrl import demos
from smoothrl.config.schema import Config, ModelConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.robot.driver.driver import Driver

_KEY = "environment.home"
_ROUNDING = 1e-6  # share of a bound, by which float32 may have moved it


def home_pose(config: Config, driver: Driver, space: ActionSpace) -> Array | None:
    """(A,), with NaN where a dimension stays as it is. None if the robot does not go home."""
    stated = config.environment.home
    if stated == "none" or config.environment.is_ours:
        return None
    is_target = ~(space.is_delta | space.drives)
    if driver.is_discrete or not is_target.any():
        raise InputError(
            f"{_KEY} is a pose, and none of this robot's actions is a position; leave it out, and "
            "move the robot in its reset()"
        )
    if stated == "demos":
        pose = _usual_start(config, driver, space)
    else:
        values = _in_order(stated, driver) if isinstance(stated, dict) else stated
        pose = per_dimension(values, driver.size, _KEY).astype(np.float32)
        _check_bounds(np.where(is_target, pose, np.nan), driver, space)
    return np.where(is_target, pose, np.float32(np.nan))


def described(pose: Array) -> str:
    """As a config would state it."""
    values = ("null" if np.isnan(value) else f"{value:.4g}" for value in pose)
    return f"[{', '.join(values)}]"


def _usual_start(config: Config, driver: Driver, space: ActionSpace) -> Array:
    """The median of the demonstrations' first actions, which one odd start does not move."""
    if not config.train.demos:
        raise InputError(
            f"{_KEY} is demos, and train.demos names none; name them, or state the pose as a list"
        )
    actions = config.model.actions.model_dump(exclude_defaults=True)
    mapping = BaseMapping(actions=actions, demo_units=config.model.demo_units)
    robot = demos.Robot(
        observation={},
        action_size=driver.size,
        control_hz=config.timing.control_hz,
        low=space.low.tolist(),
        high=space.high.tolist(),
        declared=driver.declared,
        modes=space.modes,
        quaternions=space.quaternions,
        named_speeds=space.named_speeds,
        mapping=mapping if actions else None,
    )
    try:
        shown = demos.read(config.train.demos, robot, images=False)
    except InputError as error:
        raise InputError(f"{error} (or state {_KEY} as a list, which needs no dataset)") from None
    starts = np.stack([demo.actions[0] for demo in shown])
    median = np.median(space.nearest(starts, starts[0]), axis=0)
    pose = space.canonical(median.astype(np.float32))
    if _needs_a_probe(config.model):
        raise InputError(
            f"{_KEY} is demos, and with model.actions their first pose can be read in two ways; "
            f"if it is {described(pose)}, state that, and otherwise the right pose"
        )
    return pose


def _needs_a_probe(model: ModelConfig) -> bool:
    """Whether `model.actions` depends on a state, or on the columns that GR00T's server joins."""
    is_groot = model.inference_backend == "groot" or model.path.lower().startswith("tcp://")
    return bool(model.actions.relative_to or (is_groot and model.actions.columns))


def _in_order(stated: dict[str, float | None], driver: Driver) -> list[float | None]:
    names = list(driver.declared.get("action_names") or ())
    if not names:
        raise InputError(
            f"{_KEY} names its joints, and the robot declares no action_names; give a list of "
            f"{driver.size} numbers"
        )
    for name in stated:
        if name not in names:
            nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
            raise InputError(
                f"{_KEY} has '{name}', and the robot's actions are {', '.join(names)}; did you "
                f"mean '{nearest}'?"
            )
    return [stated.get(name) for name in names]


def _check_bounds(pose: Array, driver: Driver, space: ActionSpace) -> None:
    low, high = space.limits
    slack = _ROUNDING * np.abs(pose)
    is_outside = (pose + slack < low) | (pose - slack > high)
    if is_outside.any():
        i = int(is_outside.argmax())
        names = driver.declared.get("action_names")
        joint = f"'{names[i]}'" if names else f"dimension {i}"
        raise InputError(
            f"{_KEY} puts {joint} at {pose[i]:g}, and its limits are {low[i]:g} to {high[i]:g}; "
            "change the pose, or safety.low and safety.high"
        )
    for dims in space.rotations:
        is_stated = ~np.isnan(pose[dims])
        if is_stated.any() and not np.isclose(np.linalg.norm(pose[dims]), 1, atol=0.05):
            raise InputError(
                f"{_KEY} has no unit quaternion at dimension {dims.start}; state all four of its "
                "numbers, or none"
            )
