"""How often default monitors and rollback interrupt a healthy run, and catch a bad version.

`healthy` trains the throw with default settings. `bad` trains it, finds a weakened copy of the
final head that succeeds half the time, and releases that to the robot's slots again and again,
each time after 60 fresh episodes of the good one.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import smoothrl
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


def train(folder: Path, seed: int) -> RunFolder:
    config = {"train": {"algorithm": "smoothrl", "seed": seed}, "eval": {"episodes": 0}}
    smoothrl.improve("throw", config=config, out=folder, progress=False)
    return RunFolder(folder)


def healthy(folder: Path, seeds: list[int]) -> None:
    interrupted = 0
    for seed in seeds:
        try:
            run = train(folder / "run", seed)
            causes = [e["reason"] for e in run.registry().events() if e["action"] == "rollback"]
        except smoothrl.SafetyStop as error:
            causes = [str(error)]
        interrupted += bool(causes)
        print(seed, "; ".join(causes) or "not interrupted", flush=True)
        shutil.rmtree(folder / "run")
    print(f"{interrupted} of {len(seeds)} healthy runs were interrupted")


def bad(folder: Path, seed: int, releases: int) -> None:
    run = train(folder / "run", seed)
    config, clock = resolve([run.read_settings()]), VirtualClock()
    inference = InlineChannel(InferenceRole(ThrowBase(), config.model, config.timing).handle, clock)
    commands = CommandState(config, lambda _: None, can_wait=False)
    context = RobotContext(clock, inference, None, lambda _: None, commands)
    loop = make_loop(config, make_driver(make_env(config.environment), config), context)
    final, starts = run.registry().load(run.registry().current), iter(range(1, 10**9, 2))

    def play(version: HeadVersion) -> Episode:
        episode = Episode(0, next(starts), version.version, 0)
        loop.run(
            episode,
            find_algorithm(config.train.algorithm).head(final.spec, version),
            for_learning=False,
        )
        return episode

    def weakened(number: int, success: float) -> HeadVersion:
        low, high = 0.0, 1.0
        for _ in range(6):
            gain = (low + high) / 2
            last = {k: gain * v for k, v in final.tensors.items() if k.startswith("layers.1")}
            version = replace(final, version=number, tensors=final.tensors | last)
            is_better = sum(play(version).success for _ in range(200)) > 200 * success
            low, high = (low, gain) if is_better else (gain, high)
        return version

    versions, outcomes, delays = [weakened(1, 0.9), weakened(2, 0.5)], {1: [], 2: []}, []
    for release in range(releases):
        registry = Registry(folder / str(release))
        slots = HeadSelector(registry, final.spec, config.train, lambda _: None)
        for version, episodes in zip(versions, (60, 20), strict=True):
            registry.publish(version, "current", {})
            for index in range(episodes):
                episode = play(slots.choose(index, config.release))
                outcomes[version.version].append(episode.success)
                summary = summarise_episode(
                    episode,
                    TimingConfig(control_hz=30),
                    final.spec.space,
                    ~final.spec.space.is_delta,
                )
                slots.report(episode, summary, config.release, 0)
                if registry.current != version.version:
                    delays += [index + 1] * (registry.current == 1)
                    break
    rates = [f"{sum(seen) / len(seen):.1%} of {len(seen)}" for seen in outcomes.values()]
    print("the good version succeeded in {}, and the bad one in {}".format(*rates))
    print(
        f"{len(delays)} of {releases} rolled back within 20 episodes, the median after "
        f"{sorted(delays)[len(delays) // 2]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["healthy", "bad"])
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--releases", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.which == "healthy":
            healthy(Path(folder), arguments.seeds or list(range(201, 221)))
        else:
            for seed in arguments.seeds or (201, 202, 203):
                bad(Path(folder, str(seed)), seed, arguments.releases)


if __name__ == "__main__":
    main()
