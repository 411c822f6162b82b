"""A training run with many robots: who runs which episode, and taking their episodes in."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.algorithms.table import find_algorithm, unread_keys
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.protocols import Message, RestartableChannel
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.protocol import Amend, AssignmentKey, Share
from smoothrl.records import changes, events
from smoothrl.records.assignment import EPISODE_PHASES, LATE, OWN_NUMBERS, Assignment, phase_of
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Mark
from smoothrl.records.spec import HeadSpec
from smoothrl.run.commands import CommandState
from smoothrl.run.driver import ScheduleDriver
from smoothrl.run.learner_client import LearnerClient
from smoothrl.run.marking import change_verdict
from smoothrl.run.pairs import SharedPairing, ends_in_pairs, how_to_set_the_scene
from smoothrl.run.schedule import Schedule
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

# Each robot watches these for itself, unless it takes a reward model to tell.
_ROBOTS_OWN = dict.fromkeys(("floor_episodes", "reward_mean", "reward_variance"))
# An agent names the folder that its episode goes to. A further phase may add a version to its name.
_SET_NAME = re.compile(
    r"base|train|final(-pairs)?-v[1-9]\d{0,8}|(?!base|train|final)[a-z]+(-v\d{1,9})?"
)


class Coordinator:
    """It shares the schedule driver's assignments out among agents.

    It knows nothing of how messages travel, and is not for several threads at once.
    """

    def __init__(
        self, run: RunFolder, learner: RestartableChannel, commands: CommandState, emit: events.Emit
    ) -> None:
        self._run = run
        self._commands = commands
        self._emit = emit
        self._driver = ScheduleDriver(run, LearnerClient(learner), commands, emit, SharedPairing)
        self.registry = self._driver.registry
        self.agents: dict[str, AgentState] = {}
        stored = run.spec()
        if stored and len(run.training):
            self.admit(stored)

    @property
    def config(self) -> Config:
        return self._commands.config

    @property
    def spec(self) -> HeadSpec | None:
        """None until a robot has been admitted."""
        return self._driver.spec

    @property
    def schedule(self) -> Schedule:
        return self._driver.schedule

    @property
    def phase(self) -> str:
        return self.schedule.phase

    @property
    def learned(self) -> int:
        """The recordings that the learner has taken in."""
        return self._driver.learner.learned

    def advance(self) -> bool:
        """Returns whether the run goes on. Several robots in real time cannot wait for updates."""
        live_robots = sum(agent.robots for agent in self._connected() if not agent.is_paced)
        return self._driver.advance(is_urgent=live_robots > 1)

    def admit(self, spec: HeadSpec) -> None:
        """A robot says what its heads must be like. The first decides, within the config."""
        if self.config.train.residual_bound == "auto":
            spec = spec.with_bound_of(self.spec)
        first = self.spec or spec
        difference = (
            first.difference(spec)
            or changes.in_robot(first.robot, spec.robot)
            or self._against_config(spec)
        )
        if difference:
            raise InputError(
                f"the learner's run has {difference}; give every robot the learner's "
                "train.algorithm, timing, train.residual_bound and kind of base"
            )
        if self.spec is None:
            self._driver.begin(spec, self._run.summarise, ends_in_pairs(self.config))

    def grant(self, agent: AgentState, held: set[AssignmentKey], wants: int) -> list[Assignment]:
        """`held` are all the assignments that it has, up to the episodes that are on their way."""
        agent.held = held
        schedule = self.schedule
        name = schedule.recordings
        if name is None or self._commands.must_rest:
            return []
        if isinstance(self._driver.pairing, SharedPairing):
            return self._grant_trial(agent, self._driver.pairing) if wants else []
        owed = self._owed(name)
        count = min(wants, schedule.left() - owed)
        if agent.is_paced and name == "train":  # a simulation must not outrun the learner
            unlearned = schedule.tallies[name].count - self.learned
            count = min(count, 2 * self._robots() - owed - unlearned)
        numbers = self._take_numbers(name, count)
        agent.held |= {(name, number) for number in numbers}
        return [schedule.assignment(number, self._canary_for(agent, number)) for number in numbers]

    def share(self, agent: AgentState) -> Share:
        if self.phase != "train" or agent.is_paced or self._commands.must_rest:
            return Share()
        tally = self.schedule.tallies["train"]
        count = math.ceil(self.schedule.left() * agent.robots / max(1, self._robots()))
        return Share(count, tally.trials, tally.frames)

    def has(self, origin: str) -> bool:
        return origin in self.schedule.origins

    def accept(self, name: str, path: Path, summary: EpisodeSummary, episode: Episode) -> None:
        """Move an episode's file into the run. Once this returns, it is there for good."""
        if self.has(summary.origin):
            path.unlink()
            return
        if phase_of(name) not in EPISODE_PHASES or not _SET_NAME.fullmatch(name):
            raise InputError(f"this run has no recordings called {name[:40]!r}")
        if name == "train" and self.schedule.is_past_training:
            name = LATE
        summary = replace(summary, index=self.schedule.tallies[name].count)
        self._run.recordings(name).adopt(path, summary)
        for agent in self.agents.values():
            if summary.origin.startswith(agent.id[-8:]):
                agent.episodes += 1
        if name != LATE:
            self._emit(events.EpisodeEnded(phase_of(name), summary))
        if name == "train":  # which brings the selector up to date
            self._driver.selector.choose(summary.index, self.config.release)
        monitors = self.config.monitors
        if not self.config.reward_model.path:
            monitors = monitors.model_copy(update=_ROBOTS_OWN)
        self._driver.add(name, episode, summary, monitors)

    def amend(self, agent: AgentState, call: Amend) -> None:
        """An agent that is started again sends all of its marks again."""
        for recordings in self._run.scheduled_recordings():
            for summary in recordings.summaries():
                if summary.origin == call.origin:
                    mark = Mark(summary.index, call.verdict, call.time, "the operator")
                    self._take_mark(agent, recordings, mark)

    def _take_mark(self, agent: AgentState, recordings: Recordings, mark: Mark) -> None:
        if mark in recordings.marks.all():
            return
        try:
            change_verdict(recordings, mark, self._emit)
        except RequestError as error:
            self._emit(events.Warning(f"{agent.name}: {error}"))
            return
        # One that changed nothing is kept too, or it would undo a later change if it came again.
        if mark not in recordings.marks.all():
            recordings.marks.add(mark)

    def _grant_trial(self, agent: AgentState, pairing: SharedPairing) -> list[Assignment]:
        """One at a time, since a trial that is discarded comes again before its partner."""
        if agent.numbers_in(pairing.recordings.folder.name):
            return []
        working = [other.id for other in self.agents.values() if other.is_working]
        trial = pairing.trial_for(agent.id, working, self._driver.most_pairs(pairing))
        if trial is None:
            return []
        if self.config.control.operator:
            scene = how_to_set_the_scene(pairing.is_second(trial))
            self._emit(events.Prompt(f"{agent.name}: a pair's {scene}"))
        agent.held.add((trial.recordings, trial.number))
        return [trial]

    def _connected(self) -> list[AgentState]:
        return [agent for agent in self.agents.values() if agent.is_connected]

    def _robots(self) -> int:
        return sum(agent.robots for agent in self._connected())

    def _owed(self, name: str) -> int:
        """The episodes that will come. Those of an agent cut off or at rest may go to others."""
        arrived = self.schedule.tallies[name].numbers
        working = [agent for agent in self.agents.values() if agent.is_working]
        return sum(len(agent.numbers_in(name) - arrived) for agent in working)

    def _take_numbers(self, name: str, count: int) -> range:
        """After a resume, agents may hold numbers that the schedule has not heard of."""
        tally = self.schedule.tallies[name]
        first = tally.next_number
        for agent in self.agents.values():
            for number in agent.numbers_in(name):
                if number not in OWN_NUMBERS:
                    first = max(first, number + 1)
        numbers = range(first, first + count)
        tally.next_number = first + len(numbers)
        return numbers

    def _canary_for(self, agent: AgentState, number: int) -> int | None:
        """A canary goes to its share of the agents, or of the episodes if they are too few."""
        share = self.config.release.canary_share
        connected = self._connected()
        if chosen := connected[: int(len(connected) * share)]:
            is_turn = agent in chosen
        else:
            is_turn = int((number + 1) * share) > int(number * share)
        return self.registry.canary if is_turn else None

    def _against_config(self, spec: HeadSpec) -> str | None:
        train = self.config.train
        algorithm = find_algorithm(train.algorithm)
        stated: Message = {**vars(self.config.timing.frames), "algorithm": train.algorithm}
        if "train.residual" not in unread_keys(algorithm):
            stated["residual"] = train.residual
        if algorithm.corrects and train.residual_bound != "auto":
            bound = np.resize(train.residual_bound, len(spec.residual_bound))
            stated["residual_bound"] = tuple(bound.tolist())
        return replace(spec, **stated).difference(spec)
