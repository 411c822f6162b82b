"""How often default monitors and rollback interrupt a healthy run, and catch a bad version.

`healthy` trains the throw with default settings. `bad` trains it, finds a weakened copy of the
final head that succeeds half the time, and releases that to the robot's slots again and again,
each time after 60 fresh episodes of the good one.
"""

import itertools
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import smoothrl
from benchmarks.common.figures import rollbacks
from benchmarks.harness.experiment import Figures
from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import TimingConfig
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.resolve import resolve
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.records.spec import HeadVersion
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.environments import make_env
from smoothrl.robot.preflight.startup import make_driver, make_loop
from smoothrl.run.commands import CommandState
from smoothrl.run.head_selector import HeadSelector
from smoothrl.serving.inference import InferenceRole
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.transport.inline import InlineChannel

_HEALTHY_SEEDS = range(201, 221)
_RELEASES = 100
_GOOD_EPISODES = 60  # before each release
_BAD_EPISODES = 20  # within which it should be rolled back
_BISECTIONS = 6
_TRIALS = 200  # in each bisection


def train(folder: Path, seed: int) -> RunFolder:
    config = {"train": {"algorithm": "smoothrl", "seed": seed}, "eval": {"episodes": 0}}
    smoothrl.improve("throw", config=config, out=folder, progress=False)
    return RunFolder(folder)


def is_interrupted(seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            train(Path(folder), seed)
        except smoothrl.SafetyStop:
            return True
        return rollbacks(folder) > 0


def healthy() -> Figures:
    return {"runs": len(_HEALTHY_SEEDS), "interrupted": sum(map(is_interrupted, _HEALTHY_SEEDS))}


class Thrower:
    """The robot of a finished run, which plays any version from a new start state each time."""

    def __init__(self, run: RunFolder) -> None:
        config = resolve([run.read_settings()])
        self._config = config
        self._final = run.registry().load(run.registry().current)
        self._starts = itertools.count(1, 2)
        self.outcomes: dict[int, list[bool]] = {1: [], 2: []}  # of the releases, by version
        clock = VirtualClock()
        role = InferenceRole(ThrowBase(), config.model, config.timing)
        commands = CommandState(config, _ignore, can_wait=False)
        context = RobotContext(clock, InlineChannel(role.handle, clock), None, _ignore, commands)
        self._loop = make_loop(config, make_driver(make_env(config.environment), config), context)

    def weakened(self, number: int, success: float) -> HeadVersion:
        """The final head, with its last layer scaled down until it has about this success."""
        tensors = self._final.tensors
        low = 0.0
        high = 1.0
        for _ in range(_BISECTIONS):
            gain = (low + high) / 2
            last = {name: gain * tensors[name] for name in tensors if name.startswith("layers.1")}
            version = replace(self._final, version=number, tensors=tensors | last)
            if sum(self._play(version).success for _ in range(_TRIALS)) > _TRIALS * success:
                high = gain
            else:
                low = gain
        return version

    def release(self, good: HeadVersion, bad: HeadVersion, registry: Registry) -> int | None:
        """After how many episodes the bad version was rolled back to the good one, if it was."""
        selector = HeadSelector(registry, good.spec, self._config.train, _ignore)
        self._run_until_replaced(good, _GOOD_EPISODES, registry, selector)
        episodes = self._run_until_replaced(bad, _BAD_EPISODES, registry, selector)
        return episodes if registry.current == good.version else None

    def _run_until_replaced(
        self, version: HeadVersion, at_most: int, registry: Registry, selector: HeadSelector
    ) -> int:
        registry.publish(version, "current", {})
        space = version.spec.space
        for index in range(at_most):
            episode = self._play(selector.choose(index, self._config.release))
            self.outcomes[version.version].append(episode.success)
            timing = TimingConfig(control_hz=30)
            summary = summarise_episode(episode, timing, space, ~space.is_delta)
            selector.report(episode, summary, self._config.release, 0)
            if registry.current != version.version:
                return index + 1
        return at_most

    def _play(self, version: HeadVersion) -> Episode:
        episode = Episode(0, next(self._starts), version.version, 0)
        head = find_algorithm(self._config.train.algorithm).head(self._final.spec, version)
        self._loop.run(episode, head, for_learning=False)
        return episode


def bad(seed: int, releases: int = _RELEASES) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        thrower = Thrower(train(Path(folder, "run"), seed))
        better = thrower.weakened(1, success=0.9)
        worse = thrower.weakened(2, success=0.5)
        delays = []
        for number in range(releases):
            if delay := thrower.release(better, worse, Registry(Path(folder, str(number)))):
                delays.append(delay)
    return {
        "seed": seed,
        "better": statistics.fmean(thrower.outcomes[1]),
        "worse": statistics.fmean(thrower.outcomes[2]),
        "rolled_back": len(delays),
        "median_episodes": statistics.median_high(delays),
    }


def _ignore(_: object) -> None:
    """Nobody watches these episodes."""
