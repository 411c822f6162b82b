"""A training run with many robots: its phases, its tickets, and taking episodes in."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from smoothrl.core.config import Config
from smoothrl.core.config.defaults import for_smoothrl
from smoothrl.core.digest import Digest
from smoothrl.core.errors import InputError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Message
from smoothrl.core.ledger import Episode
from smoothrl.core.ticket import OWN_NUMBERS, Ticket
from smoothrl.fleet.member import Member
from smoothrl.robot.orders import Orders
from smoothrl.robot.review import Review, final_version, trust_if_better, warn_of_pin
from smoothrl.robot.slots import Slots
from smoothrl.store.inheritance import inherit
from smoothrl.store.recordings import Recordings
from smoothrl.store.run_folder import LATE, RunFolder

_LENGTH_MEMORY = 10
# Each robot watches these for itself, unless it takes a reward model to tell.
_ROBOTS_OWN = dict.fromkeys(("floor_episodes", "reward_mean", "reward_variance"))

_FIRST_RELEASE = ("residual", "smoothrl")  # the default here, and at an agent of that release


class _Tally:
    """One set of recordings, in numbers."""

    def __init__(self, recordings: Recordings, origins: set[str]) -> None:
        self.recordings, self._origins = recordings, origins
        self.count = self.trials = self.frames = self.inherited = self.next_number = 0
        self.length = 0.0  # of an episode, lately
        self.numbers: set[int | None] = set()
        for digest in recordings.digests():
            self.add(digest)

    def add(self, digest: Digest) -> None:
        self.count, self.trials = self.count + 1, self.trials + digest.is_trial
        self.frames += digest.ticks * (not digest.inherited)
        self.inherited += digest.inherited
        self.length += (digest.ticks - self.length) / min(self.count, _LENGTH_MEMORY)
        self._origins.add(digest.origin)
        self.numbers.add(digest.ticket)
        number = digest.index if digest.ticket is None else digest.ticket
        self.next_number = max(self.next_number, (number not in OWN_NUMBERS) * (number + 1))


class Foreman:
    """The phases are starting, base, train, learning, final and done.

    It knows nothing of how messages travel, and is not for several threads at once.
    """

    def __init__(self, run: RunFolder, orders: Orders, emit: Callable[[Message], None]) -> None:
        self._run, self._orders, self._emit = run, orders, emit
        self.registry = run.registry()
        self.members: dict[str, Member] = {}
        self.phase = "starting"
        self.spec: HeadSpec | None = None
        self._origins: set[str] = set()
        self._tallies: dict[str, _Tally] = {}
        self._learned, self._final, self._is_closed = 0, 0, False
        self._replay: int | None = None
        self.learner_started()
        if (stored := run.spec()) and len(run.training):
            self.admit(stored)

    @property
    def config(self) -> Config:
        return self._orders.config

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
            recordings.recover(run.digest_of)
            self._tally(recordings.folder.name)
        self.spec, self._slots = spec, Slots(self.registry, spec, config, self._emit)
        self._slots.recall_training(run.training)
        self._review = Review(run.training, None if config.fleet.follow else self._slots)
        self._emit({"recordings_changed": True})

    def grant(self, member: Member, held: set[tuple[str, int]], wants: int) -> list[Ticket]:
        """`held` are all the tickets that it has, up to the episodes that are on their way."""
        member.held = held
        if (name := self._recordings()) is None or self._orders.must_rest:
            return []
        tally, training = self._tally(name), self._tally("train")
        owed = self._owed(name)
        count = min(wants, self._left(name) - owed)
        if member.is_paced and name == "train":  # a simulation must not outrun the learner
            count = min(count, 2 * self._robots() - owed - (tally.count - self._learned))
        taken = [n for m in self.members.values() for s, n in m.held if s == name]
        first = max([tally.next_number, *(n + 1 for n in taken if n not in OWN_NUMBERS)])
        tickets = [
            Ticket(name, n, self._version_for(member, n), training.trials, training.frames)
            for n in range(first, first + count)
        ]
        tally.next_number = first + len(tickets)
        member.held |= {(name, ticket.number) for ticket in tickets}
        return tickets

    def share(self, member: Member) -> Message:
        """What it may do by itself if it is cut off: its part of the training that is left."""
        if self.phase != "train" or member.is_paced or self._orders.must_rest:
            return {"count": 0}
        tally = self._tally("train")
        count = math.ceil(self._left("train") * member.robots / max(1, self._robots()))
        return {"count": count, "episodes": tally.trials, "frames": tally.frames}

    def has(self, origin: str) -> bool:
        return origin in self._origins

    def accept(self, name: str, path: Path, digest: Digest, episode: Episode) -> None:
        """Move an episode's file into the run. Once this returns, it is there for good."""
        if self.has(digest.origin):
            path.unlink()
            return
        if not re.fullmatch(r"base|train|final-v[1-9]\d{0,8}", name):
            raise InputError(f"this run has no recordings called {name[:40]!r}")
        is_late = name == "train" and self.phase in ("learning", "final", "done")
        tally = self._tally(LATE if is_late else name)
        digest = replace(digest, index=tally.count)
        tally.recordings.adopt(path, digest)
        tally.add(digest)
        for member in self.members.values():
            if digest.origin.startswith(member.id[-8:]):
                member.episodes, member.version = member.episodes + 1, digest.version
        if not is_late:
            self._emit({"phase": name.partition("-")[0], "digest": vars(digest)})
        if name == "train" and not is_late:
            self._judge(episode, digest, tally.trials)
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
            for member in self.members.values()
            if member.is_working
            for held, number in member.held
        )

    def _robots(self) -> int:
        return sum(member.robots for member in self.members.values() if member.is_connected)

    def _version_for(self, member: Member, number: int) -> int | None:
        """A canary goes to its share of the members, or of the episodes if they are too few."""
        if self.phase != "train":
            return self._final
        if not (canary := self.registry.canary):
            return None
        share = self.config.release.canary_share
        present = [other for other in self.members.values() if other.is_connected]
        if chosen := present[: int(len(present) * share)]:
            return canary if member in chosen else None
        return canary if int((number + 1) * share) > int(number * share) else None

    def _judge(self, episode: Episode, digest: Digest, done: int) -> None:
        config = self.config
        if not config.reward_model.path:
            monitors = config.monitors.model_copy(update=_ROBOTS_OWN)
            config = config.model_copy(update={"monitors": monitors})
        self._slots.choose(digest.index, config.release)  # which brings it up to date
        replay = self._replay if digest.index - self._learned <= 2 else None
        if fault := self._review.add(episode, digest, config, done, replay):
            self._orders.fault(fault)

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
        self._orders.give({"order": "settings", "config": config.to_message()})
        self._emit({"config": config.to_message()})
        self._warn(
            "the first robot runs train.algorithm smoothrl, as an older agent does, so this run "
            "uses that; upgrade the agent to learn with residual"
        )

    def _tally(self, name: str) -> _Tally:
        if name not in self._tallies:
            self._tallies[name] = _Tally(self._run.recordings(name), self._origins)
        return self._tallies[name]

    def _warn(self, text: str) -> None:
        self._emit({"warning": text})
