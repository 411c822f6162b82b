"""The learner's role: episodes in, head versions out."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import torch

from smoothrl.algorithms.direct.learner import Direct
from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.dqn.learner import DQN
from smoothrl.algorithms.ppo.learner import PPO
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.smoothrl.learner import SmoothRL
from smoothrl.algorithms.torch_learner import Algorithm
from smoothrl.core import seeds, settings, token
from smoothrl.core.config import Config, TrainConfig
from smoothrl.core.episode import TRIAL_ENDINGS, Episode
from smoothrl.core.errors import InputError, NewerFormat
from smoothrl.core.memory import keep_heap
from smoothrl.core.protocols import Array, Message
from smoothrl.core.spec import HeadSpec
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.checkpoint import load_checkpoint, save_checkpoint
from smoothrl.training.demonstrations import Demonstrations, OpenBase
from smoothrl.training.publishing import Evaluate, Publisher

_TOKEN_SAMPLES = 1000
_TOKEN_EPISODES = 20  # that it is fitted to where there is no warm-up


class Learner:
    """Answers each message of the robot's: its `spec` first, then each `episode`, then `finish`.

    A fleet's foreman sends no episode, but the number of `recordings` that are on the disk.
    Any of them may bring a changed `config`. Heads go to the run's registry.

    What it learns depends only on the seed and the episodes, so a resumed run can replay the
    recordings made since its checkpoint and arrive at the same weights.
    """

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        emit: Callable[[Message], None],
        evaluate: Evaluate | None = None,
        checkpoint: Path | None = None,
        open_base: OpenBase | None = None,
    ) -> None:
        keep_heap()
        self._open_base = open_base
        self._demos: Demonstrations | None = None  # until the algorithm has them
        self._config, self._train, self._run, self._emit = config, config.train, run, emit
        self._checkpoints, self._resume_from = run.checkpoints(config), checkpoint
        self._publisher = Publisher(run.registry(), evaluate, emit)
        _check_device(config.train.device)
        names = ("recordings", "episodes", "frames", "critic_updates", "actor_updates")
        self._counters = dict.fromkeys((*names, "stale_episodes"), 0)
        self._encoder: dict[str, Array] = {}  # of the RL token, once the warm-up has fitted it
        self._saved_at, self._saved_recordings = time.monotonic(), 0

    def handle(self, message: Message) -> Message:
        self._busy_since = time.monotonic()
        if "config" in message:
            self._config = Config.model_validate(message["config"])
            self._train = self._config.train
        with _threads(self._train.actor_hidden + self._train.critic_hidden):
            if "spec" in message:
                self._start(HeadSpec.from_message(message["spec"]))
            elif "episode" in message:
                episode = Episode.from_message(message["episode"])
                self._catch_up(episode.index)
                if episode.index == self._counters["recordings"] and self._is_ready(episode.index):
                    self._learn(self._as_scored(episode))
            elif "recordings" in message:
                self._catch_up(
                    self._await_scores(self._counters["recordings"], message["recordings"])
                )
            elif "finish" in message:
                self._catch_up(self._await_scores(self._counters["recordings"]))
            if self._publisher.is_due(self._counters, self._config, "finish" in message):
                self._publish()
        overdue = time.monotonic() - self._saved_at >= self._config.logging.save_interval_sec
        if "finish" in message or overdue:
            self.save()
        self._tell()
        is_filling = self._encoder or not self._spec.token_size
        replay = self._algorithm.replay_size() if is_filling else None
        return {"replay": replay, "learned": self._counters["recordings"]}

    def save(self) -> None:
        if (recordings := self._counters["recordings"]) != self._saved_recordings:
            path = self._checkpoints.path_for(recordings)
            save_checkpoint(path, self._algorithm, self._counters, self._encoder, self._run.id)
            self._checkpoints.prune(self._config.logging.keep_checkpoints)
        self._saved_at, self._saved_recordings = time.monotonic(), recordings

    def _start(self, spec: HeadSpec) -> None:
        self._spec = spec
        with torch.random.fork_rng(devices=[]):  # leave the base's random stream alone
            torch.default_generator.manual_seed(self._train.seed)
            self._algorithm = _algorithm_for(spec, self._train)
        saved = self._checkpoints.all()
        if checkpoint := self._resume_from or (saved[-1] if saved else None):
            self._restore(checkpoint, [path for path in saved if path.name < checkpoint.name])
        elif self._train.init_from:
            self._take_over(self._train.init_from)
        if self._train.demos and self._open_base:
            self._demos = Demonstrations(self._train.demos, spec, self._open_base)
            for event in self._demos.events():
                self._emit(event)
            self._add_demos()
        self._publisher.start(spec, self._config)
        if self._train.init_from and not self._publisher.latest:
            self._publish()
        recordings = self._await_scores(0)
        for index in range(self._counters["recordings"]):
            episode = self._read(index)
            self._add_episode(episode)
            self._publisher.note(episode, self._config)
        self._catch_up(recordings)
        if self._resume_from:  # so that a restart does not take a newer one that was passed over
            self.save()

    def _tell(self) -> None:
        """What it has done since it last told."""
        counters, now = self._counters, time.monotonic()
        figures: Message = {
            "updates": counters["critic_updates"],
            "learned": counters["recordings"],
        }
        figures |= {"replay": self._algorithm.replay_size(), "version": self._publisher.latest}
        figures["stale_episodes"] = counters["stale_episodes"]
        figures["update"] = self._algorithm.figures
        self._emit({"learner": {**figures, "busy_sec": now - self._busy_since}})
        self._busy_since = now

    def _publish(self) -> None:
        tensors = self._algorithm.head_weights() | self._encoder
        self._publisher.publish(self._spec, tensors, self._counters, self._config)

    def _take_over(self, source: str) -> None:
        """Start from the networks and the scales that another run ended with."""
        try:
            earlier = RunFolder.open(Path(source))
            stored, saved = (
                earlier.spec(),
                earlier.checkpoints(settings.validate(earlier.read_settings())).all(),
            )
            if not (stored and saved):
                raise InputError(f"{source} has no checkpoint")
            if difference := stored.difference(self._spec):
                raise InputError(f"{source} was trained with {difference}")
            self._encoder = load_checkpoint(saved[-1], self._algorithm, earlier.id)[1]
        except InputError as error:
            raise InputError(f"train.init_from: {error}") from None
        assert isinstance(self._algorithm, Direct)
        self._algorithm.taken_in.zero_()

    def _restore(self, checkpoint: Path, older: list[Path]) -> None:
        try:
            self._counters, self._encoder = load_checkpoint(
                checkpoint, self._algorithm, self._run.id
            )
        except InputError as error:
            offer = (
                f"go on from the one before it with --resume {older[-1]}"
                if older
                else "delete it, to learn again from the recordings"
            )
            raise InputError(f"{error}; {offer}") from None
        self._saved_recordings = self._counters["recordings"]

    def _catch_up(self, recordings: int) -> None:
        """It stops at one that the reward model has yet to see."""
        for index in takewhile(self._is_ready, range(self._counters["recordings"], recordings)):
            self._learn(self._read(index))
            self._tell()

    def _await_scores(self, first: int, count: int | None = None) -> int:
        """Returns the number of recordings, once they are ready from this one on."""
        for index in range(first, count := count or len(self._run.training)):
            while not self._is_ready(index):
                time.sleep(0.1)
                self._busy_since = time.monotonic()
        return count

    def _is_ready(self, index: int) -> bool:
        return not self._config.reward_model.path or bool(self._run.training.score(index))

    def _as_scored(self, episode: Episode) -> Episode:
        """A reward model's word replaces the robot's."""
        if (score := self._run.training.score(episode.index)) is None:
            return episode
        is_known = score.episode == episode.started_unix_ns and score.success is not None
        return replace(episode, success=score.success if is_known else None)

    def _read(self, index: int) -> Episode:
        try:
            episode = self._run.training.read(index, observations=False)
        except NewerFormat:
            raise
        except InputError as error:
            episode = Episode(index, 0, 0, 0, damage=f"{error}; it is left out")
        if episode.damage:
            self._emit({"warning": episode.damage})
        return self._as_scored(episode)

    def _add_episode(self, episode: Episode) -> None:
        if (
            episode.success is None
            and episode.ending in TRIAL_ENDINGS
            and self._run.training.score(episode.index)
        ):
            episode = replace(episode, ending="cut_short")  # unscored, so its end is unknown
        if self._encoder or not self._spec.token_size:
            self._algorithm.add_episode(episode, self._encoder)

    def _add_demos(self) -> None:
        """Like episodes, they wait for the token's encoder."""
        if self._demos and (self._encoder or not self._spec.token_size):
            self._algorithm.add_demos(self._demos.episodes(), self._encoder)
            self._demos = None

    def _learn(self, episode: Episode) -> None:
        train, counters, algorithm = self._train, self._counters, self._algorithm
        algorithm.configure(train.at(counters["episodes"], counters["frames"]))
        self._add_episode(episode)
        self._publisher.note(episode, self._config)
        counters["recordings"] += 1
        if episode.ending not in TRIAL_ENDINGS:
            return
        counters["episodes"] += 1
        if not (train.start_from and self._run.training.summary(episode.index).inherited):
            counters["frames"] += len(episode.frames)
        if counters["episodes"] < train.warmup_episodes:
            return
        if self._spec.token_size and not self._encoder:
            if counters["episodes"] < (train.warmup_episodes or _TOKEN_EPISODES):
                return
            self._fit_token()
        rng = seeds.generator(train.seed, "learner", episode.index)
        algorithm.improve(counters, self._publisher.current_at(counters["episodes"]), rng)

    def _fit_token(self) -> None:
        """Fit the encoder to the warm-up's recordings, which can only then enter replay."""
        warmup, samples = range(self._counters["recordings"]), []
        for index in warmup:
            episode = self._read(index)
            fixed_at = next((f.seq for f in episode.frames if f.outcome_fixed), len(episode.frames))
            useful = [d.embeddings for d in episode.decisions if d.frame <= fixed_at]
            samples += useful[:: 1 + len(useful) * len(warmup) // _TOKEN_SAMPLES]
        self._encoder = token.fit(samples, self._spec.token_size)
        self._add_demos()
        for index in warmup:
            self._add_episode(self._read(index))


def _algorithm_for(spec: HeadSpec, train: TrainConfig) -> Algorithm:
    if isinstance(spec, DirectSpec):
        return (PPO if spec.algorithm == "ppo" else DQN)(spec, train)
    return Residual(spec, train) if isinstance(spec, ResidualSpec) else SmoothRL(spec, train)


def _check_device(name: str) -> None:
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
    torch.set_num_threads(1 if max(hidden) <= 128 else max(1, before - 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)
