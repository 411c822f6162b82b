"""From a dataset, a checkpoint and a robot to a config that has passed `check`."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from smoothrl import demos
from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config
from smoothrl.config.schema.defaults import HARDWARE_DEFAULTS
from smoothrl.config.settings import Settings
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.launch.objects import open_env
from smoothrl.launch.resolve import resolve
from smoothrl.records.actions import is_named_as_speed
from smoothrl.records.check_report import CheckReport, first_problem
from smoothrl.records.declarations import declarations
from smoothrl.robot.preflight.sampling import widened
from smoothrl.workflows.checking.origins import check_origins
from smoothrl.workflows.init import cameras, devices, limits, sources
from smoothrl.workflows.init.choices import Choices
from smoothrl.workflows.options import RunOptions

_STRIDE_SEC = 0.2  # between requests, at which the head's defaults were measured


@dataclass(frozen=True)
class Given:
    """What the user has, and what they have said where it cannot be derived."""

    dataset: str
    checkpoint: str
    ports: Sequence[str] = ()
    cameras: Sequence[str] = ()  # each NAME=DEVICE
    robot_type: str | None = None
    robot_id: str | None = None
    leader_ports: Sequence[str] = ()
    leader_id: str | None = None
    overrides: Sequence[str] = ()  # each KEY=VALUE


def derive(given: Given, say: Callable[[str], None]) -> tuple[Choices, CheckReport]:
    """The robot is connected and read, and never commanded."""
    choices = Choices(settings.read_arguments(given.overrides))
    if choices.get("timing.budget") == "auto":
        raise InputError("init measures the budget itself; leave out timing.budget=auto")
    choices.set("environment.name", "lerobot", "a robot of LeRobot's")
    choices.set("environment.sim", False, "hardware")
    sources.choose_checkpoint(choices, given.checkpoint)
    recorded = sources.read_dataset(given.dataset)
    sources.choose_from_dataset(choices, recorded)
    given_cameras = cameras.read_flags(given.cameras, recorded)
    _so_far(choices)  # a mistyped setting is quicker to find than a robot

    say("looking for the robot and its cameras")
    _import_hooks(choices)
    robot = devices.Device.robot(choices)
    devices.choose_robot(robot, recorded, given.ports, given.robot_type, given.robot_id)
    check_origins(_so_far(choices))
    cameras.choose_cameras(robot, recorded, given_cameras)
    if given.leader_ports or given.leader_id:
        leader = devices.Device.leader(choices)
        devices.choose_leader(leader, robot, given.leader_ports, given.leader_id)

    motions = _motions(choices, robot)
    limits.choose_limits(choices, motions)
    lengths = [len(actions) for actions in motions.actions]
    limits.choose_length(choices, lengths, _so_far(choices).timing.control_hz)
    limits.choose_home(choices, motions, _so_far(choices).safety)

    say("checking the robot, the checkpoint and the dataset against each other")
    report = _choose_from_check(choices, motions)
    resolve([choices.settings])  # what was stated may not go with what was measured
    return choices, report


def _so_far(choices: Choices) -> Config:
    """It has no limits yet, and nothing runs with it."""
    chosen = settings.merge(HARDWARE_DEFAULTS, secrets.expand(choices.settings))
    return settings.validate(settings.merge(chosen, {"timing": {"budget": 0}}))


def _import_hooks(choices: Choices) -> None:
    """A stated hook's module may register the robot's type, and the project must find it later."""
    keys = ("environment.kwargs.reset", "environment.kwargs.success")
    hooks = {key: choices.get(key) for key in keys if choices.get(key)}
    if hooks:
        choices.set("python_path", [os.getcwd()], "where init ran, for the modules that you named")
        imports.search_first([os.getcwd()])
    for key, hook in hooks.items():
        imports.find(str(hook), key)


def _motions(choices: Choices, robot: devices.Device) -> limits.Motions:
    """Connect the robot, see where it stands, and read the demonstrations in its order."""
    names = list(robot.unconnected().action_features)
    is_speed = np.array([is_named_as_speed(name) for name in names])
    modes = ["velocity" if speed else "position" for speed in is_speed]
    source = f"by the robot's names, which every list below follows: {', '.join(names)}"
    choices.set("environment.action_mode", modes if is_speed.any() else "position", source)

    config = _so_far(choices)
    with open_env(config.environment) as env:
        declared = declarations(env, "robot")
        state = env.get_wrapper_attr("get_observation")()[sources.STATE]
    unbounded = [math.inf] * len(names)
    form = demos.Robot(
        observation={sources.STATE: [len(state)]},
        action_size=len(names),
        control_hz=config.timing.control_hz,
        low=[-end for end in unbounded],
        high=unbounded,
        declared=declared,
    )
    shown = demos.read(config.train.demos, form, images=False)
    return limits.Motions(
        names=names,
        is_speed=is_speed,
        actions=[demo.actions for demo in shown],
        poses=_joints_in(np.concatenate([demo.states for demo in shown]), declared),
        pose=_joints_in(state[None], declared)[0],
        calibration=declared.get("calibration", {}),
    )


def _joints_in(states: Array, declared: Message) -> Array:
    """(N, S) to (N, A), with NaN for an action whose position is not reported."""
    joints = np.full((len(states), len(declared["action_names"])), np.nan, np.float32)
    for i, name in enumerate(declared["action_names"]):
        if name in declared["state_names"]:
            joints[:, i] = states[:, declared["state_names"].index(name)]
    return joints


def _choose_from_check(choices: Choices, motions: limits.Motions) -> CheckReport:
    """The timing and the residual bound, which take the base itself to settle."""
    undecided: Settings = {"timing": {"budget": "auto"}}
    checked = RunOptions(overrides=[undecided, choices.settings]).inspect()
    report = checked.report
    if problem := first_problem(report):
        raise InputError(problem)
    assert checked.spec
    assert report["budget"]

    latency_ms = report["latency_ms"]["max"]
    source = f"the frames that one inference may take; here it took up to {latency_ms:.0f} ms"
    choices.set("timing.budget", report["budget"], source)
    budget = choices.get("timing.budget")
    usual = round(_STRIDE_SEC * choices.get("timing.control_hz"))
    stride = max(1, budget, min(usual, report["rows"] - budget))
    source = f"the frames between requests, of the {report['rows']} that a chunk has"
    choices.set("timing.stride", stride, source)

    if recommended := report.get("residual_bound"):
        bound = np.array(recommended)
        source = "the largest correction, from the base's spread"
        if checked.spec.has_room_to_imitate:
            bound = widened(
                bound, motions.actions, checked.spec.space, choices.get("timing.stride")
            )
            source += " and how far the demonstrations move between requests"
        values = [sources.whole_if_it_is(value) for value in bound.tolist()]
        choices.set("train.residual_bound", values, source)
    return report
