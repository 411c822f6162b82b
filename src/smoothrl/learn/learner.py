"""The learner's role: episodes in, head versions out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from smoothrl.core import seeds, token
from smoothrl.core.config import Config
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.interfaces import Array, Message
from smoothrl.core.ledger import Episode
from smoothrl.core.memory import keep_heap
from smoothrl.learn.checkpoint import load_checkpoint, save_checkpoint
from smoothrl.learn.replay import Replay
from smoothrl.learn.smoothrl import SmoothRL
from smoothrl.learn.transitions import transitions
from smoothrl.store.run_folder import RunFolder

_ACTOR_EVERY = 2
_TOKEN_SAMPLES = 1000


class Learner:
    """Answers each message of the robot's: its `spec` first, then each `episode`, then `finish`.

    What it learns depends only on the seed and the episodes, so a resumed run can replay the
    recordings made since its checkpoint and arrive at the same weights.
    """

    def __init__(self, config: Config, run: RunFolder) -> None:
        keep_heap()
        self._config, self._train, self._run = config, config.train, run
        self._replay = Replay(config.train.replay_size, _device(config.train.device))
        self._counters = {"recordings": 0, "episodes": 0, "critic_updates": 0, "actor_updates": 0}
        self._encoder: dict[str, Array] = {}  # of the RL token, once the warm-up has fitted it
        self._saved_at = time.monotonic()

    def handle(self, message: Message) -> Message:
        with _threads(self._train.critic_hidden):
            if "spec" in message:
                head = self._start(HeadSpec.from_message(message["spec"]))
            elif "episode" in message:
                head = (
                    self._publish()
                    if self._learn(Episode.from_message(message["episode"]))
                    else None
                )
            else:
                head = None
        overdue = time.monotonic() - self._saved_at >= self._config.logging.save_interval_sec
        if "finish" in message or overdue:
            save_checkpoint(
                self._run.checkpoint_file(self._config),
                self._algorithm,
                self._counters,
                self._encoder,
            )
            self._saved_at = time.monotonic()
        return {"head": head.to_message()} if head else {}

    def _start(self, spec: HeadSpec) -> HeadVersion | None:
        self._spec = spec
        with torch.random.fork_rng(devices=[]):  # leave the base's random stream alone
            torch.default_generator.manual_seed(self._train.seed)
            self._algorithm = SmoothRL(spec, self._train)
        recordings, checkpoint = self._run.training, self._run.checkpoint_file(self._config)
        recorded = len(recordings)
        if recorded and checkpoint.exists():
            self._counters, self._encoder = load_checkpoint(checkpoint, self._algorithm)
        for index in range(self._counters["recordings"]):
            self._remember(recordings.read(index))
        for index in range(self._counters["recordings"], recorded):
            self._learn(recordings.read(index))
        latest = self._run.heads.load(self._run.heads.latest())
        is_current = latest and latest.episodes == self._counters["episodes"]
        return self._publish() if self._counters["actor_updates"] and not is_current else latest

    def _remember(self, episode: Episode) -> None:
        train = self._train
        if self._encoder or not self._spec.token_size:
            self._replay.add(
                transitions(episode, self._spec, train.gamma, train.reward, self._encoder)
            )
        if self._train.reward == "success" and episode.success and episode.ending == "truncated":
            self._algorithm.judged_at_limit = True

    def _learn(self, episode: Episode) -> bool:
        """Take in one episode, and say whether the actor changed."""
        train, counters, algorithm = self._train, self._counters, self._algorithm
        self._remember(episode)
        counters["recordings"] += 1
        if episode.ending == "cut_short":
            return False
        counters["episodes"] += 1
        if counters["episodes"] < train.warmup_episodes:
            return False
        if self._spec.token_size and not self._encoder:
            self._fit_token()
        if not len(self._replay):
            raise InputError(
                "no correction ran in the warm-up: every episode was over, or its outcome fixed, "
                f"within timing.budget ({self._spec.budget} frames); lower the budget"
            )
        rng = seeds.generator(train.seed, "learner", episode.index)
        if counters["episodes"] == train.warmup_episodes:
            algorithm.fit_scales(self._replay.everything())
            for _ in range(train.critic_warmup_updates):
                algorithm.update_critics(self._replay.sample(train.batch_size, rng), rng)
            return False
        for _ in range(train.updates_per_episode):
            batch = self._replay.sample(train.batch_size, rng)
            algorithm.update_critics(batch, rng)
            if counters["critic_updates"] % _ACTOR_EVERY == 0:
                algorithm.update_actor(batch)
                counters["actor_updates"] += 1
            counters["critic_updates"] += 1
        return True

    def _fit_token(self) -> None:
        """Fit the encoder to the warm-up's recordings, which can only then enter replay."""
        warmup, samples = range(self._counters["recordings"]), []
        for index in warmup:
            episode = self._run.training.read(index, observations=False)
            fixed_at = next((f.seq for f in episode.frames if f.outcome_fixed), len(episode.frames))
            useful = [d.embeddings for d in episode.decisions if d.frame <= fixed_at]
            samples += useful[:: 1 + len(useful) * len(warmup) // _TOKEN_SAMPLES]
        self._encoder = token.fit(samples, self._spec.token_size)
        for index in warmup:
            self._remember(self._run.training.read(index, observations=False))

    def _publish(self) -> HeadVersion:
        version, tensors = (
            self._run.heads.latest() + 1,
            self._algorithm.head_tensors() | self._encoder,
        )
        try:
            head = HeadVersion(version, self._counters["episodes"], self._spec, tensors)
        except SmoothRLError as error:
            raise SmoothRLError(
                f"learning diverged: {error}, and was not published; "
                "lower train.lr and train.critic_lr"
            ) from None
        self._run.heads.save(head)
        return head


def _device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"train.device is {name}, but PyTorch finds {torch.cuda.device_count()} CUDA devices; "
            "set train.device=cpu"
        )
    return device


@contextmanager
def _threads(hidden: list[int]) -> Iterator[None]:
    """Small networks are fastest on one thread. Large ones leave a core for the robot."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if max(hidden) <= 128 else max(1, before - 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)
