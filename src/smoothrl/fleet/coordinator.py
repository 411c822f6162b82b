"""A training run with many robots: who runs which episode, and taking their episodes in."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.algorithms.smoothrl.first_release import config_for_agent
from smoothrl.algorithms.table import find_algorithm, unread_keys
from smoothrl.core import changes, events, signals
from smoothrl.core.config import Config
from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.schedule import OWN_NUMBERS, Assignment, Schedule
from smoothrl.core.spec import HeadSpec
from smoothrl.fleet.agent_state import AgentState
from smoothrl.robot.commands import CommandState
from smoothrl.robot.training_run import TrainingRun
from smoothrl.storage.run_folder import LATE, RunFolder
from smoothrl.storage.schemas import spec_record

# Each robot watches these for itself, unless it takes a reward model to tell.
_ROBOTS_OWN = dict.fromkeys(("floor_episodes", "reward_mean", "reward_variance"))


class Coordinator:
    """It knows nothing of how messages travel, and is not for several threads at once."""

    def __init__(self, run: RunFolder, commands: CommandState, emit: events.Emit) -> None:
        self._run, self._commands, self._emit = run, commands, emit
        self.registry = run.registry()
        self.agents: dict[str, AgentState] = {}
        self.spec: HeadSpec | None = None
        self.schedule = Schedule(self.config.train, 0)  # until a robot is admitted
        self.learned = 0  # the recordings that the learner has taken in
        self._replay: int | None = None
        self.learner_started()
        if (stored := run.spec()) and len(run.training):
            self.admit(stored)

    @property
    def config(self) -> Config:
        return self._commands.config

    @property
    def phase(self) -> str:
        return self.schedule.phase

    def admit(self, spec: HeadSpec) -> None:
        """A robot says what its heads must be like. The first decides, within the config."""
        if self.config.train.residual_bound == "auto":
            spec = spec.with_bound_of(self.spec)
        if not self.spec and (changed := config_for_agent(self.config, spec)):
            self._change_algorithm(changed)
        first = self.spec or spec
        difference = first.difference(spec) or changes.in_robot(first.robot, spec.robot)
        if difference := difference or self._against_config(spec):
            raise InputError(
                f"the learner's run has {difference}; give every robot the learner's "
                "train.algorithm, timing, train.residual_bound and kind of base"
            )
        if not self.spec:
            run = self._run
            parts = (self.config, run, self.registry, spec, self._emit, run.summarise)
            self._training = TrainingRun(*parts)
            self.spec, self.schedule = spec, self._training.schedule

    def grant(self, agent: AgentState, held: set[tuple[str, int]], wants: int) -> list[Assignment]:
        """`held` are all the assignments that it has, up to the episodes that are on their way."""
        agent.held, schedule = held, self.schedule
        if (name := schedule.recordings) is None or self._commands.must_rest:
            return []
        tally, working = schedule.tallies[name], [a for a in self.agents.values() if a.is_working]
        # The assignments of an agent that is cut off or at rest may be given to others.
        owed = sum(s == name and n not in tally.numbers for a in working for s, n in a.held)
        count = min(wants, schedule.left() - owed)
        if agent.is_paced and name == "train":  # a simulation must not outrun the learner
            count = min(count, 2 * self._robots() - owed - (tally.count - self.learned))
        taken = [n for other in self.agents.values() for s, n in other.held if s == name]
        first = max([tally.next_number, *(n + 1 for n in taken if n not in OWN_NUMBERS)])
        numbers = range(first, first + count)
        tally.next_number = first + len(numbers)
        agent.held |= {(name, number) for number in numbers}
        return [schedule.assignment(number, self._canary_for(agent, number)) for number in numbers]

    def share(self, agent: AgentState) -> Message:
        """What it may do by itself if it is cut off: its part of the training that is left."""
        if self.phase != "train" or agent.is_paced or self._commands.must_rest:
            return {"count": 0}
        tally = self.schedule.tallies["train"]
        count = math.ceil(self.schedule.left() * agent.robots / max(1, self._robots()))
        return {"count": count, "episodes": tally.trials, "frames": tally.frames}

    def has(self, origin: str) -> bool:
        return origin in self.schedule.origins

    def accept(self, name: str, path: Path, summary: EpisodeSummary, episode: Episode) -> None:
        """Move an episode's file into the run. Once this returns, it is there for good."""
        if self.has(summary.origin):
            path.unlink()
            return
        if not re.fullmatch(r"base|train|final-v[1-9]\d{0,8}", name):
            raise InputError(f"this run has no recordings called {name[:40]!r}")
        if name == "train" and self.phase in ("learning", "final", "done"):
            name = LATE
        summary = replace(summary, index=self.schedule.tallies[name].count)
        self._run.recordings(name).adopt(path, summary)
        for agent in self.agents.values():
            if summary.origin.startswith(agent.id[-8:]):
                agent.episodes, agent.version = agent.episodes + 1, summary.version
        if name != LATE:
            self._emit(events.EpisodeEnded(name.partition("-")[0], summary))
        monitors, release = self.config.monitors, self.config.release
        if not self.config.reward_model.path:
            monitors = monitors.model_copy(update=_ROBOTS_OWN)
        if name == "train":
            self._training.selector.choose(summary.index, release)  # which brings it up to date
        replay = self._replay if summary.index - self.learned <= 2 else None
        if fault := self._training.add(name, episode, summary, monitors, release, replay):
            self._commands.fault(fault)

    def learner_started(self) -> None:
        self._told: Config | None = None
        self._asked: str | None = None

    def for_learner(self) -> Message | None:
        """The next message for the learner, if there is one and the last has been answered."""
        message: Message
        if self._asked or self.spec is None:
            return None
        if self._told is None:
            message = {"spec": spec_record(self.spec)}  # the config may be new to it too
        elif self.phase == "learning":
            message = {"finish": True}
        elif self.learned < (count := self.schedule.tallies["train"].count):
            live = [a.robots for a in self.agents.values() if a.is_connected and not a.is_paced]
            message = {"recordings": count, "is_urgent": sum(live) > 1}
        else:
            return None
        self._asked = next(iter(message))
        if self._told is not self.config:
            message["config"], self._told = self.config.to_message(), self.config
        return message

    def from_learner(self, learned: int, replay: int | None) -> None:
        asked, self._asked = self._asked, None
        self.learned, self._replay = learned, replay
        self.registry.refresh()
        if self.phase == "starting":
            self._training.start()
        elif asked == "finish":
            self._training.finish_learning()

    def _robots(self) -> int:
        return sum(agent.robots for agent in self.agents.values() if agent.is_connected)

    def _canary_for(self, agent: AgentState, number: int) -> int | None:
        """A canary goes to its share of the agents, or of the episodes if they are too few."""
        share = self.config.release.canary_share
        present = [other for other in self.agents.values() if other.is_connected]
        chosen = present[: int(len(present) * share)]
        is_turn = agent in chosen if chosen else int((number + 1) * share) > int(number * share)
        return self.registry.canary if is_turn else None

    def _against_config(self, spec: HeadSpec) -> str | None:
        train, algorithm = self.config.train, find_algorithm(self.config.train.algorithm)
        stated: Message = {**vars(self.config.timing.frames), "algorithm": train.algorithm}
        if "train.residual" not in unread_keys(algorithm):
            stated["residual"] = train.residual
        if algorithm.corrects and train.residual_bound != "auto":
            bound = np.resize(train.residual_bound, len(spec.residual_bound))
            stated["residual_bound"] = tuple(bound.tolist())
        return replace(spec, **stated).difference(spec)

    def _change_algorithm(self, config: Config) -> None:
        self._commands.give(signals.RunCommand("settings", config=config.to_message()))
        self._emit(signals.ConfigChanged(config.to_message()))
        text = (
            "the first robot runs train.algorithm smoothrl, as an older agent does, so this run "
            "uses that; upgrade the agent to learn with residual"
        )
        self._emit(events.Warning(text))
