"""The learner's role: episodes in, head versions out."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from numbers import Integral
from pathlib import Path

import numpy as np
import torch

from smoothrl.algorithms.learner import Counters, Learner, as_arrays
from smoothrl.algorithms.table import find_algorithm
from smoothrl.config import settings
from smoothrl.config.schema import Config, TrainConfig
from smoothrl.core import imports, interrupts, seeds
from smoothrl.core.errors import DiskFull, FolderGone, InputError, NewerFormat
from smoothrl.core.memory import keep_heap
from smoothrl.perception.encoded_images import decoded
from smoothrl.records import changes, events, signals
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.events import Emit
from smoothrl.records.mark import Verdict
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.files import check_not_moved
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.checkpoint import OtherSizes, copy_learned, load_checkpoint, save_checkpoint
from smoothrl.training.demonstrations import Demonstrations, OpenBase
from smoothrl.training.intake import Intake
from smoothrl.training.publishing import Evaluate, Publisher
from smoothrl.training.saved_replay import SavedReplay

_PATIENCE_SEC = 5.0  # of updates, before robots that work in real time get their next version
_SCORE_POLL_SEC = 0.1  # between looks for a reward model's score, which another process writes
_MAX_ONE_THREAD_WIDTH = 128  # up to which a layer is too small to gain from more threads


class Trainer:
    """Answers the schedule driver's requests, which records/signals.py describes.

    Episodes come only from the run's recordings, and heads go to its registry.

    What it learns depends only on the seed and the episodes, so a resumed run can replay the
    recordings made since its checkpoint and arrive at the same weights. The exception is where a
    request `is_urgent`, since the learner may then leave out updates to keep up.
    """

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        emit: Emit,
        evaluate: Evaluate | None = None,
        checkpoint: Path | None = None,
        open_base: OpenBase | None = None,
    ) -> None:
        keep_heap()
        self._open_base = open_base
        self._run = run
        self._emit = emit
        self._counters = Counters()
        self._changed: dict[int, Verdict] = {}  # the changed verdicts that the replay has
        self._checkpoints = run.checkpoints(config.logging)
        self._resume_from = checkpoint
        self._is_scored = bool(config.reward_model.path)
        self._publisher = Publisher(
            run.registry(), config.environment, self._is_scored, evaluate, emit
        )
        self._device = config.train.device
        self._is_torn = False  # an update is under way, so a checkpoint would be inconsistent
        self._configure(config)
        check_device(config.train.device)
        self._saved_at = time.monotonic()
        self._saved_recordings = 0

    def handle(self, request: signals.LearnerRequest) -> signals.LearnerReply:
        self._busy_since = time.monotonic()
        if request.config:
            self._configure(request.config)
        is_last = isinstance(request, signals.FinishLearning)
        with _threads(self._train.actor_hidden + self._train.critic_hidden):
            match request:
                case signals.StartLearning(spec):
                    self._start(spec)
                case signals.Learn(recordings, is_urgent):
                    self._await_scores(self._counters.recordings, recordings)
                    self._catch_up(recordings, _PATIENCE_SEC if is_urgent else math.inf)
                case signals.FinishLearning():
                    self._catch_up(self._await_scores(self._counters.recordings))
            if self._publisher.is_due(self._counters, is_last):
                with self._as_one_step():
                    self._publish()
        if is_last and self._train.episodes and not self._counters.updates:
            self._emit(events.Warning("the learner has made no update, so nothing was learned"))
        if is_last or time.monotonic() - self._saved_at >= self._logging.save_interval_sec:
            self.save()
        self._report()
        replay = self._learner.replay_size() if self._intake.is_open else None
        return signals.LearnerReply(self._counters.recordings, replay, is_last)

    @interrupts.held()
    def close(self) -> None:
        """Save, unless an error or Ctrl-C has left an update half done."""
        if not self._is_torn:
            with suppress(DiskFull, FolderGone):  # the recordings hold all that is needed
                self.save()

    @interrupts.held()
    def save(self) -> None:
        recordings = self._counters.recordings
        if recordings != self._saved_recordings:
            path = self._checkpoints.path_for(recordings)
            save_checkpoint(path, self._learner, self._counters, self._run.id)
            self._saved_replay().save(self._learner, self._publisher.progress)
            self._checkpoints.prune(self._logging.keep_checkpoints)
        self._saved_at = time.monotonic()
        self._saved_recordings = recordings

    def _configure(self, config: Config) -> None:
        # On a cluster, the launcher's config may have another name for this process's device.
        self._train = config.train.model_copy(update={"device": self._device})
        self._logging = config.logging
        self._publisher.configure(self._train, config.release)

    @contextmanager
    def _as_one_step(self) -> Iterator[None]:
        with interrupts.held():
            self._is_torn = True
            yield
            self._is_torn = False

    def _start(self, spec: HeadSpec) -> None:
        demos = None
        if self._train.demos and self._open_base:
            demos = Demonstrations(self._train.demos, spec, self._open_base, self._emit)
        # Only here is that known: an agent, or the run that is relearned, may have had others.
        if demos and demos.are_usable:
            spec = replace(spec, is_taught=True)
        self._spec = spec
        self._demos = demos
        self._learner = make_learner(spec, self._train)
        is_resumed = self._load_weights()
        self._intake = Intake(self._learner, demos, self._read_again, self._emit)
        self._intake.start()
        self._publisher.start(spec)
        if demos and not is_resumed:
            self._counters.updates += self._learner.settle(self._rng("demonstrations", 0))
        is_pretrained = self._train.init_from or (self._counters.updates and not is_resumed)
        if is_pretrained and not self._publisher.latest:
            self._publish()
        recordings = self._await_scores(0)
        if self._counters.recordings:
            self._refill_replay()
        self._catch_up(recordings)
        if self._resume_from:  # so that a restart does not take a newer one that was passed over
            self.save()

    def _load_weights(self) -> bool:
        """Take this run's checkpoint, or else `train.init_from`. Returns whether it had one."""
        saved = self._checkpoints.all()
        checkpoint = self._resume_from or (saved[-1] if saved else None)
        if checkpoint:
            with self._as_one_step():
                self._restore(checkpoint, [path for path in saved if path.name < checkpoint.name])
        elif self._train.init_from:
            self._take_over(self._train.init_from)
        return checkpoint is not None

    def _refill_replay(self) -> None:
        """Bring back the episodes that the checkpoint had already learned from."""
        self._changed = self._run.training.changed_verdicts(self._counters.recordings)
        if progress := self._saved_replay().load(self._learner):
            self._publisher.go_on_from(progress)
        else:
            self._take_all_again()

    def _follow_marks(self) -> None:
        """If a verdict in the replay has changed, go on as a run that was resumed here would.

        That serves every algorithm, since only those that see can clear their replay.
        """
        changed = self._run.training.changed_verdicts(self._counters.recordings)
        if changed == self._changed:
            return
        with self._as_one_step():
            self._changed = changed
            learner = make_learner(self._spec, self._train)
            copy_learned(self._learner, learner)
            self._learner = learner
            self._intake = Intake(learner, self._demos, self._read_again, self._emit)
            self._intake.start()
            self._publisher.forget_episodes()
            self._take_all_again()

    def _take_all_again(self) -> None:
        then = Counters()
        for index in range(self._counters.recordings):
            self._take(self._read(index), then)

    def _saved_replay(self) -> SavedReplay:
        return SavedReplay(self._run, self._train, self._counters.recordings, self._changed)

    def _report(self) -> None:
        now = time.monotonic()
        metrics = self._learner.metrics
        self._emit(
            events.LearnerUpdated(
                updates=self._counters.updates,
                learned=self._counters.recordings,
                replay=self._learner.replay_size(),
                version=self._publisher.latest,
                stale_episodes=self._counters.stale_episodes,
                metrics={k: torch.as_tensor(v).double().mean().item() for k, v in metrics.items()},
                busy_sec=now - self._busy_since,
            )
        )
        self._busy_since = now

    def _publish(self) -> None:
        encoders = {k: v for k, v in self._learner.encoder.items() if not k.startswith("decoder.")}
        own = {**self._learner.head_weights(), **encoders}  # arrays, or tensors
        weights = as_arrays({name: torch.as_tensor(value) for name, value in own.items()})
        is_first = self._counters.recordings and not self._publisher.latest
        decisions = self._read(0, observations=True).decisions[:1] if is_first else []
        for decision in decisions:  # alone, since a whole episode's pictures take gigabytes
            decision.observation = decoded(decision.observation)
        self._publisher.publish(weights, self._counters, decisions)

    def _take_over(self, source: str) -> None:
        """Start from the networks and the scales that another run ended with."""
        try:
            earlier = RunFolder.open(Path(source))
            logging = settings.validate(earlier.read_settings()).logging
            stored = earlier.spec()
            saved = earlier.checkpoints(logging).all()
            if not (stored and saved):
                raise InputError(f"{source} has no checkpoint")
            change = changes.in_robot(stored.robot, self._spec.robot)
            if difference := stored.difference(self._spec) or change:
                raise InputError(f"{source} was trained with {difference}")
            load_checkpoint(saved[-1], self._learner, earlier.id)
        except InputError as error:
            raise InputError(f"train.init_from: {error}") from None
        self._learner.on_pretrained()

    def _restore(self, checkpoint: Path, older: list[Path]) -> None:
        try:
            self._counters = load_checkpoint(checkpoint, self._learner, self._run.id)
        except OtherSizes:
            raise
        except InputError as error:
            fix = "delete it, to learn again from the recordings"
            if older:
                fix = f"go on from the one before it with --resume {older[-1]}"
            raise InputError(f"{error}; {fix}") from None
        self._saved_recordings = self._counters.recordings

    def _catch_up(self, recordings: int, patience_sec: float = math.inf) -> None:
        """It stops at one that the reward model has yet to see.

        Once it has taken so long, the rest share the updates of the last.
        """
        first = self._counters.recordings
        until = time.monotonic() + patience_sec
        self._follow_marks()
        for index in takewhile(self._is_ready, range(first, recordings)):
            if index > first:
                self._report()
                self._follow_marks()
            with self._as_one_step():
                is_late = index < recordings - 1 and time.monotonic() > until
                # The next look at the marks must not take this episode's for news.
                if verdict := self._run.training.changed_verdicts(index + 1).get(index):
                    self._changed[index] = verdict
                self._learn(self._read(index), is_late)

    def _await_scores(self, first: int, count: int | None = None) -> int:
        """Returns the number of recordings, once they are ready from this one on."""
        count = count or len(self._run.training)
        for index in range(first, count):
            while not self._is_ready(index):
                time.sleep(_SCORE_POLL_SEC)
                self._busy_since = time.monotonic()
        return count

    def _is_ready(self, index: int) -> bool:
        return not self._is_scored or bool(self._run.training.score(index))

    def _as_scored(self, episode: Episode) -> Episode:
        """A reward model's word replaces the robot's, and not the operator's."""
        score = self._run.training.score(episode.index)
        if score is None or episode.is_marked:
            return episode
        is_known = score.episode == episode.started_unix_ns and score.success is not None
        return replace(episode, success=score.success if is_known else None)

    def _read(self, index: int, observations: bool = False) -> Episode:
        try:
            episode = self._run.training.read(
                index, observations=observations, decode=not observations, reduced=True
            )
        except NewerFormat:
            raise
        except InputError as error:
            check_not_moved(self._run.training.folder)
            episode = Episode(index, 0, 0, 0, damage=f"{error}; it is left out")
        if episode.damage:
            self._emit(events.Warning(episode.damage))
        return self._as_scored(episode)

    def _read_again(self, index: int) -> Episode:
        return self._as_known(self._read(index))

    def _as_known(self, episode: Episode) -> Episode:
        """An episode that a reward model has left unscored has no known end."""
        is_unjudged = episode.success is None and episode.ending in TRIAL_ENDINGS
        if is_unjudged and self._run.training.score(episode.index):
            return replace(episode, ending="cut_short")
        return episode

    def _rng(self, purpose: str, episode: int) -> np.random.Generator:
        return seeds.generator(self._train.seed, purpose, episode)

    def _take(self, episode: Episode, counters: Counters) -> None:
        """Add and count it, under the settings that hold after those before it."""
        train = self._train
        self._learner.config = train.at(counters.episodes, counters.frames)
        self._intake.add(self._as_known(episode))
        self._publisher.add(episode)
        counters.recordings += 1
        if episode.ending in TRIAL_ENDINGS:
            counters.episodes += 1
            if not (train.start_from and self._run.training.summary(episode.index).inherited):
                counters.frames += len(episode.frames)

    def _learn(self, episode: Episode, is_late: bool = False) -> None:
        train = self._train
        counters = self._counters
        self._take(episode, counters)
        if episode.ending not in TRIAL_ENDINGS or counters.episodes < train.warmup_episodes:
            return
        has_new_features = self._intake.fit_if_due(counters, train.warmup_episodes)
        if not self._intake.is_open:
            return
        if has_new_features and counters.episodes > train.warmup_episodes:
            counters.updates += self._learner.settle(self._rng("features", episode.index))
        is_late = is_late and counters.episodes > train.warmup_episodes
        if is_late and self._learner.skip_update(counters):
            return
        rng = self._rng("learner", episode.index)
        counters.version = self._publisher.current_at(counters.episodes)
        count = self._learner.update(counters, rng)
        if not isinstance(count, Integral):
            method = f"{type(self._learner).__name__}.update"
            raise InputError(f"{method} must return the number of updates, not {count!r:.80}")
        counters.updates += int(count)


def make_learner(spec: HeadSpec, train: TrainConfig) -> Learner:
    kind = find_algorithm(train.algorithm).learner
    make = imports.find(kind, "train.algorithm") if isinstance(kind, str) else kind
    name = f"the learner of {train.algorithm}"
    key = "train.kwargs" if train.kwargs else "train.algorithm"
    with torch.random.fork_rng(devices=[]):  # leave the base's random stream alone
        torch.default_generator.manual_seed(train.seed)
        learner = imports.call(partial(make, spec, train), train.kwargs, key, name)
    if not isinstance(learner, Learner):
        raise InputError(f"{name} must be a subclass of smoothrl.Learner")
    return learner


def check_device(name: str) -> None:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"train.device is {name}, but PyTorch finds {torch.cuda.device_count()} CUDA devices; "
            "set train.device=cpu"
        )


@contextmanager
def _threads(hidden: list[int]) -> Iterator[None]:
    """Small networks are fastest on one thread. Large ones leave a core for the robot."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if max(hidden) <= _MAX_ONE_THREAD_WIDTH else max(1, before - 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)
