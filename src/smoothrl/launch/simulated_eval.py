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
    def __init__(self, config: Config, base: Any) -> None:
        gate, stated = config.release.gate, config.to_message()
        name = gate.environment or config.environment.name
        if any(part.startswith(LIVE_OBJECT) for part in (name, config.model.path)):
            raise InputError(
                "release.gate needs a simulation and a base of its own; pass their classes, "
                "and not objects"
            )
        kwargs = gate.kwargs
        if kwargs is None:
            kwargs = {} if gate.environment else config.environment.kwargs
        own = config.environment
        is_robot = not own.sim and name == own.name and gate.kwargs in (None, own.kwargs)
        if is_robot or name in ("lerobot", "ros"):
            raise InputError(
                "release.gate.environment is the robot itself; name a simulation, or state the "
                "release.gate.kwargs that make it one"
            )
        stated["environment"] |= {"name": name, "kwargs": kwargs, "sim": True}
        stated["timing"]["clock"] = "virtual"
        self._config = config = Config.model_validate(stated | {"monitors": {}, "control": {}})
        clock, commands = VirtualClock(), CommandState(config, lambda _: None, can_wait=False)
        inference = InlineChannel(make_inference(config, base, lambda _: None).handle, clock)
        context = RobotContext(clock, inference, None, lambda _: None, commands)
        env = as_one_robot(with_tasks(config.environment, make_env), config.environment)
        self._loop = make_loop(config, make_driver(env, config), context)
        self._is_measured = False  # how many candidates fit

    def run(self, spec: HeadSpec, version: HeadVersion | None) -> Message:
        config, episodes = self._config, []
        head_type = find_algorithm(config.train.algorithm).head
        if not self._is_measured:
            self._loop.reset(0)
            self._loop.choose_inputs(spec.reads.ignore, spec)
            about = self._loop.probe().about
            if head_type.takes_candidates:
                with_samples(spec, self._loop, config, about)
                limit_to_trained(self._loop, config.model.candidates, spec, lambda _: None)
        self._is_measured = True
        for index in range(config.release.gate.episodes):
            seed = seeds.start_seed(config.train.seed, _FIRST_START + index, training=False)
            episodes.append(episode := Episode(index, seed, 0, 0))
            try:
                self._loop.run(episode, head_type(spec, version), for_learning=False)
            except SafetyStop as error:
                if not episode.frames:
                    raise InputError(f"release.gate cannot run its simulation: {error}") from None
                episode.success = False
        if config.train.reward == "success" and all(e.success is None for e in episodes):
            raise InputError(
                "release.gate's simulation must report 'is_success' itself; a reward model is "
                "not asked there"
            )
        tasks = sorted({episode.task for episode in episodes} - {""})
        each = {task: _figures([e for e in episodes if e.task == task]) for task in tasks}
        return _figures(episodes) | ({"tasks": each} if each else {})


def _figures(episodes: list[Episode]) -> Message:
    return {
        "trials": len(episodes),
        "judged": sum(episode.success is not None for episode in episodes),
        "success": statistics.fmean(bool(episode.success) for episode in episodes),
        "return": statistics.fmean(sum(f.reward for f in e.frames) for e in episodes),
    }
