"""The evaluation gate's trials: the same loop, in a simulation of its own, on the virtual clock."""

import statistics
from typing import Any

from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import Config
from smoothrl.core import seeds
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.protocols import Message
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.objects import make_inference
from smoothrl.launch.vector_env import as_one_robot
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.environments import make_env
from smoothrl.robot.driver.multitask import with_tasks
from smoothrl.robot.preflight.sampling import limit_to_trained
from smoothrl.robot.preflight.startup import make_driver, make_loop
from smoothrl.robot.preflight.trial import with_samples
from smoothrl.run.commands import CommandState
from smoothrl.transport.inline import InlineChannel

_FIRST_START = 2**29  # far from the starts of any evaluation, so that `final` is not picked on them


class SimulatedEvaluation:
    """Tries a version of the head before it is published. Every version gets the same starts."""

    def __init__(self, config: Config, base: Any) -> None:
        config = _in_simulation(config)
        self._config = config
        clock = VirtualClock()
        commands = CommandState(config, _ignore, can_wait=False)
        inference = InlineChannel(make_inference(config, base, _ignore).handle, clock)
        context = RobotContext(clock, inference, None, _ignore, commands)
        env = as_one_robot(with_tasks(config.environment, make_env), config.environment)
        self._loop = make_loop(config, make_driver(env, config), context)
        self._head_type = find_algorithm(config.train.algorithm).head
        self._is_prepared = False

    def run(self, spec: HeadSpec, version: HeadVersion | None) -> Message:
        config = self._config
        if not self._is_prepared:
            self._prepare(spec)
        episodes = [self._trial(i, spec, version) for i in range(config.release.gate.episodes)]
        if config.train.reward == "success" and all(e.success is None for e in episodes):
            raise InputError(
                "release.gate's simulation must report 'is_success' itself; a reward model is "
                "not asked there"
            )
        figures = _figures(episodes)
        if tasks := sorted({episode.task for episode in episodes if episode.task}):
            figures["tasks"] = {
                task: _figures([episode for episode in episodes if episode.task == task])
                for task in tasks
            }
        return figures

    def _prepare(self, spec: HeadSpec) -> None:
        """Settle what the head reads, and how many candidates fit."""
        self._loop.reset(0)
        self._loop.probing.choose_inputs(spec.reads.ignore, spec)
        about = self._loop.probing.probe().about
        if self._head_type.takes_candidates:
            with_samples(spec, self._loop, self._config, about)
            limit_to_trained(self._loop, self._config.model.candidates, spec, _ignore)
        self._is_prepared = True

    def _trial(self, index: int, spec: HeadSpec, version: HeadVersion | None) -> Episode:
        """One that ends in a safety stop has failed."""
        seed = seeds.start_seed(self._config.train.seed, _FIRST_START + index, training=False)
        episode = Episode(index, seed, 0, 0)
        try:
            self._loop.run(episode, self._head_type(spec, version), for_learning=False)
        except SafetyStop as error:
            if not episode.frames:
                raise InputError(f"release.gate cannot run its simulation: {error}") from None
            episode.success = False
        return episode


def _in_simulation(config: Config) -> Config:
    """The run's config, with the gate's simulation as its robot."""
    gate = config.release.gate
    own = config.environment
    name = gate.environment or own.name
    if name.startswith(LIVE_OBJECT) or config.model.path.startswith(LIVE_OBJECT):
        raise InputError(
            "release.gate needs a simulation and a base of its own; pass their classes, "
            "and not objects"
        )
    is_robot = not own.sim and name == own.name and gate.kwargs in (None, own.kwargs)
    if is_robot or name in ("lerobot", "ros"):
        raise InputError(
            "release.gate.environment is the robot itself; name a simulation, or state the "
            "release.gate.kwargs that make it one"
        )
    kwargs = gate.kwargs
    if kwargs is None:
        kwargs = {} if gate.environment else own.kwargs
    stated = config.to_message()
    stated["environment"] |= {"name": name, "kwargs": kwargs, "sim": True}
    stated["timing"]["clock"] = "virtual"
    return Config.model_validate(stated | {"monitors": {}, "control": {}})


def _ignore(message: object) -> None:
    """Nobody watches the gate's simulation."""


def _figures(episodes: list[Episode]) -> Message:
    return {
        "trials": len(episodes),
        "judged": sum(episode.success is not None for episode in episodes),
        "success": statistics.fmean(bool(episode.success) for episode in episodes),
        "return": statistics.fmean(sum(f.reward for f in e.frames) for e in episodes),
    }
