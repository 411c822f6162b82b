"""Building what `train` builds beside the robot and the base, to find what it would refuse."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from smoothrl.config.schema import Config, TrainConfig
from smoothrl.core.errors import InputError
from smoothrl.launch.listening import stated_endpoint
from smoothrl.monitoring.loggers.backends import find_backend
from smoothrl.records import changes
from smoothrl.records.check_report import Finding
from smoothrl.records.spec import HeadSpec
from smoothrl.rewards.models import load_reward_model
from smoothrl.storage.run_folder import RunFolder


def rehearse(config: Config, spec: HeadSpec) -> Iterator[Finding]:
    if not spec.algorithm:
        text = (
            "this base can run, and no head can be trained on it: it applies a head already, or "
            "the robot's actions are Discrete and need train.algorithm ppo or dqn"
        )
        yield Finding(topic="learner", verdict="unknown", text=text)
    elif not find_spec("torch"):
        text = "it needs PyTorch, so this computer can run a head or an agent, and not train"
        yield Finding(topic="learner", verdict="unknown", text=text)
    else:
        yield _tried("learner", partial(_build_learner, spec, config.train))
    if config.reward_model.path:
        yield _tried("reward model", partial(_load_reward_model, config))
    yield _tried("monitoring", partial(_find_monitoring, config))


def _tried(topic: str, step: Callable[[], str]) -> Finding:
    try:
        return Finding(topic=topic, verdict="ok", text=step())
    except InputError as error:
        return Finding(topic=topic, verdict="problem", text=str(error))


def _build_learner(spec: HeadSpec, train: TrainConfig) -> str:
    from smoothrl.training.trainer import check_device, make_learner

    check_device(train.device)
    make_learner(spec, train)
    for source in train.start_from:
        _check_earlier_run("train.start_from", source, spec)
    if train.init_from:
        _check_earlier_run("train.init_from", train.init_from, spec)
    return f"{train.algorithm} was built on the device {train.device}"


def _check_earlier_run(key: str, source: str, spec: HeadSpec) -> None:
    try:
        stored = RunFolder.open(Path(source)).spec()
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if stored is None:
        raise InputError(f"{key}: {source} has no training episodes")
    if change := changes.in_robot(stored.robot, spec.robot):
        raise InputError(f"{key}: {source} was recorded with {change}; keep its robot")


def _load_reward_model(config: Config) -> str:
    load_reward_model(config.reward_model, config.environment.first_prompt)
    return "it was loaded"


def _find_monitoring(config: Config) -> str:
    for name in config.logging.backends:
        find_backend(name)
    if config.timing.clock == "wall":  # a simulation's dashboard falls back to this machine
        stated_endpoint(config).check()
    return "the loggers were found, and the dashboard's address is allowed"
