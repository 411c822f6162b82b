"""A training run with many robots: its phases, its tickets, and taking episodes in."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.core.config import Config
from smoothrl.core.config.defaults import for_smoothrl
from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.schedule import OWN_NUMBERS, Assignment
from smoothrl.core.spec import HeadSpec
from smoothrl.fleet.agent_state import AgentState
from smoothrl.robot.commands import CommandState
from smoothrl.robot.head_selector import HeadSelector
from smoothrl.robot.review import EpisodeReview, final_version, trust_if_better, warn_of_pin
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import LATE, RunFolder
from smoothrl.storage.warm_start import inherit

_LENGTH_MEMORY = 10
# Each robot watches these for itself, unless it takes a reward model to tell.
_ROBOTS_OWN = dict.fromkeys(("floor_episodes", "reward_mean", "reward_variance"))

_FIRST_RELEASE = ("residual", "smoothrl")  # the default here, and at an agent of that release


class _Count:
    """One set of recordings, in numbers."""

    def __init__(self, recordings: Recordings, origins: set[str]) -> None:
        self.recordings, self._origins = recordings, origins
        self.count = self.trials = self.frames = self.inherited = self.next_number = 0
        self.length = 0.0  # of an episode, lately
        self.numbers: set[int | None] = set()
        for summary in recordings.summaries():
            self.add(summary)

    def add(self, summary: EpisodeSummary) -> None:
        self.count, self.trials = self.count + 1, self.trials + summary.is_trial
        self.frames += summary.ticks * (not summary.inherited)
        self.inherited += summary.inherited
        self.length += (summary.ticks - self.length) / min(self.count, _LENGTH_MEMORY)
        self._origins.add(summary.origin)
        self.numbers.add(summary.ticket)
        number = summary.index if summary.ticket is None else summary.ticket
        self.next_number = max(self.next_number, (number not in OWN_NUMBERS) * (number + 1))


class Coordinator:
    """The phases are starting, base, train, learning, final and done.

    It knows nothing of how messages travel, and is not for several threads at once.
    """

    def __init__(
        self, run: RunFolder, commands: CommandState, emit: Callable[[Message], None]
    ) -> None:
        self._run, self._commands, self._emit = run, commands, emit
        self.registry = run.registry()
        self.agents: dict[str, AgentState] = {}
        self.phase = "starting"
        self.spec: HeadSpec | None = None
        self._origins: set[str] = set()
        self._tallies: dict[str, _Count] = {}
        self._learned, self._final, self._is_closed = 0, 0, False
        self._replay: int | None = None
        self.learner_started()
        if (stored := run.spec()) and len(run.training):
            self.admit(stored)

    @property
    def config(self) -> Config:
        return self._commands.config

    def admit(self, spec: HeadSpec) -> None:
        """A robot says what its heads must be like. The first decides, within the config."""
        if self.config.train.residual_bound == "auto":
            spec = spec.with_bound_of(self.spec)
        if not self.spec and (self.config.train.algorithm, spec.algorithm_name) == _FIRST_RELEASE:
            self._change_algorithm(spec)
        if difference := (self.spec or spec).difference(spec) or self._against_config(spec):
            raise InputError(
                f"the learner's run has {difference}; give every robot the learner's "
                "train.algorithm, timing, train.residual_bound and kind of base"
            )
        if self.spec:
            return
        run, config = self._run, self.config
        run.hold_to(spec)
        inherit(run, config.train.start_from, spec, bool(config.reward_model.path))
        for recordings in run.all_recordings():
            recordings.recover(run.summarise)
            self._tally(recordings.folder.name)
        self.spec, self._selector = spec, HeadSelector(self.registry, spec, config, self._emit)
        self._selector.recall_training(run.training)
        self._review = EpisodeReview(run.training, None if config.fleet.follow else self._selector)
        self._emit({"recordings_changed": True})

    def grant(self, agent: AgentState, held: set[tuple[str, int]], wants: int) -> list[Assignment]:
        """`held` are all the tickets that it has, up to the episodes that are on their way."""
        agent.held = held
        if (name := self._recordings()) is None or self._commands.must_rest:
            return []
        tally, training = self._tally(name), self._tally("train")
        owed = self._owed(name)
        count = min(wants, self._left(name) - owed)
        if agent.is_paced and name == "train":  # a simulation must not outrun the learner
            count = min(count, 2 * self._robots() - owed - (tally.count - self._learned))
        taken = [n for m in self.agents.values() for s, n in m.held if s == name]
        first = max([tally.next_number, *(n + 1 for n in taken if n not in OWN_NUMBERS)])
        assignments = [
            Assignment(name, n, self._version_for(agent, n), training.trials, training.frames)
            for n in range(first, first + count)
        ]
        tally.next_number = first + len(assignments)
        agent.held |= {(name, assignment.number) for assignment in assignments}
        return assignments

    def share(self, agent: AgentState) -> Message:
        """What it may do by itself if it is cut off: its part of the training that is left."""
        if self.phase != "train" or agent.is_paced or self._commands.must_rest:
            return {"count": 0}
        tally = self._tally("train")
        count = math.ceil(self._left("train") * agent.robots / max(1, self._robots()))
        return {"count": count, "episodes": tally.trials, "frames": tally.frames}

    def has(self, origin: str) -> bool:
        return origin in self._origins

    def accept(self, name: str, path: Path, summary: EpisodeSummary, episode: Episode) -> None:
        """Move an episode's file into the run. Once this returns, it is there for good."""
        if self.has(summary.origin):
            path.unlink()
            return
        if not re.fullmatch(r"base|train|final-v[1-9]\d{0,8}", name):
            raise InputError(f"this run has no recordings called {name[:40]!r}")
        is_late = name == "train" and self.phase in ("learning", "final", "done")
        tally = self._tally(LATE if is_late else name)
        summary = replace(summary, index=tally.count)
        tally.recordings.adopt(path, summary)
        tally.add(summary)
        for agent in self.agents.values():
            if summary.origin.startswith(agent.id[-8:]):
                agent.episodes, agent.version = agent.episodes + 1, summary.version
        if not is_late:
            self._emit({"phase": name.partition("-")[0], "digest": vars(summary)})
        if name == "train" and not is_late:
            self._judge(episode, summary, tally.trials)
        self._advance()

    def close_training(self) -> None:
        """No more episodes will come."""
        self._is_closed = True
        self._advance()

    def learner_started(self) -> None:
        self._told: Config | None = None
        self._asked: str | None = None

    def for_learner(self) -> Message | None:
        """The next message for the learner, if there is one and the last has been answered."""
        message: Message
        if self._asked or self.spec is None:
            return None
        if self._told is None:
            message, self._told = {"spec": self.spec.to_message()}, self.config
        elif self.phase == "learning":
            message = {"finish": True}
        elif self._learned < self._tally("train").count:
            message = {"recordings": self._tally("train").count}
        else:
            return None
        self._asked = next(iter(message))
        if self._told is not self.config:
            message["config"], self._told = self.config.to_message(), self.config
        return message

    def from_learner(self, reply: Message) -> None:
        asked, self._asked = self._asked, None
        self._learned, self._replay = reply["learned"], reply["replay"]
        self.registry.refresh()
        if self.phase == "starting":
            self.phase = "base"
            self._emit({"accepted": True, "inherited": self._tally("train").inherited})
            warn_of_pin(self._run, self.registry, self._warn)
        elif asked == "finish":
            self.phase, self._final = "final", final_version(self._run, self.registry, self._warn)
        self._advance()

    def _advance(self) -> None:
        while (name := self._recordings()) and self._left(name) <= 0:
            self.phase = {"base": "train", "train": "learning", "final": "done"}[self.phase]
            if self.phase == "done":
                trust_if_better(
                    self._run, self.registry, self._final, self.config.train.reward == "success"
                )

    def _recordings(self) -> str | None:
        """The set that the robots are filling."""
        final = self._run.evaluation(self._final).folder.name
        return {"base": "base", "train": "train", "final": final}.get(self.phase)

    def _left(self, name: str) -> int:
        """The episodes that it lacks, or about as many where training ends by frames."""
        tally, config = self._tally(name), self.config
        if name != "train":
            return 0 if config.fleet.follow else config.eval.episodes - tally.trials
        if self._is_closed:
            return 0
        if total := config.train.total_episodes(tally.inherited):
            return total - tally.trials
        frames = (config.train.total_timesteps or 0) - tally.frames
        return math.ceil(frames / max(1, tally.length))

    def _owed(self, name: str) -> int:
        """The tickets of one that is cut off or at rest may be given to others."""
        numbers = self._tally(name).numbers
        return sum(
            held == name and number not in numbers
            for agent in self.agents.values()
            if agent.is_working
            for held, number in agent.held
        )

    def _robots(self) -> int:
        return sum(agent.robots for agent in self.agents.values() if agent.is_connected)

    def _version_for(self, agent: AgentState, number: int) -> int | None:
        """A canary goes to its share of the members, or of the episodes if they are too few."""
        if self.phase != "train":
            return self._final
        if not (canary := self.registry.canary):
            return None
        share = self.config.release.canary_share
        present = [other for other in self.agents.values() if other.is_connected]
        if chosen := present[: int(len(present) * share)]:
            return canary if agent in chosen else None
        return canary if int((number + 1) * share) > int(number * share) else None

    def _judge(self, episode: Episode, summary: EpisodeSummary, done: int) -> None:
        config = self.config
        if not config.reward_model.path:
            monitors = config.monitors.model_copy(update=_ROBOTS_OWN)
            config = config.model_copy(update={"monitors": monitors})
        self._selector.choose(summary.index, config.release)  # which brings it up to date
        replay = self._replay if summary.index - self._learned <= 2 else None
        if fault := self._review.add(episode, summary, config, done, replay):
            self._commands.fault(fault)

    def _against_config(self, spec: HeadSpec) -> str | None:
        train = self.config.train
        if spec.algorithm_name != train.algorithm:
            return f"train.algorithm {train.algorithm}, but here it is {spec.algorithm_name}"
        stated = dict(vars(self.config.timing.frames))
        if train.algorithm == "smoothrl":
            stated["residual"] = train.residual
        if train.corrects and train.residual_bound != "auto":
            bound = np.resize(train.residual_bound, len(spec.residual_bound))
            stated["residual_bound"] = tuple(bound.tolist())
        return replace(spec, **stated).difference(spec)

    def _change_algorithm(self, spec: HeadSpec) -> None:
        """The first robot cannot run the default, so the run becomes one that it can."""
        if self.config.train.demos:
            return
        config = for_smoothrl(self.config, spec.residual_bound)
        self._commands.give({"order": "settings", "config": config.to_message()})
        self._emit({"config": config.to_message()})
        self._warn(
            "the first robot runs train.algorithm smoothrl, as an older agent does, so this run "
            "uses that; upgrade the agent to learn with residual"
        )

    def _tally(self, name: str) -> _Count:
        if name not in self._tallies:
            self._tallies[name] = _Count(self._run.recordings(name), self._origins)
        return self._tallies[name]

    def _warn(self, text: str) -> None:
        self._emit({"warning": text})
