"""The half of an algorithm that learns, and the arithmetic that the built-in ones share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.algorithms.replay import Columns, draw
from smoothrl.config.schema import TrainConfig
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec, Weights

Batch = dict[str, Tensor]


@dataclass
class Counters:
    """How far training has come."""

    recordings: int = 0  # of training episodes, including those that were cut short
    episodes: int = 0  # that ran to their end, warm-up included
    frames: int = 0
    updates: int = 0
    stale_episodes: int = 0  # that an on-policy learner has dropped
    version: int = 0  # that the robots have now


class Learner(nn.Module, ABC):
    """It runs in the learner's process, so it may take its time, and may use a GPU.

    A checkpoint holds its `state_dict` and any torch optimiser among its attributes. Unless it
    has a `saved_replay`, a resumed run adds every recorded episode again.
    """

    encoder_recipe = EncoderRecipe()  # if the algorithm `sees`
    is_offline = False  # it is relearning, so no episode will show what its head does

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__()
        self.spec = spec
        self.config = config  # replaced before each episode, with any stage or live change
        self.encoder: Weights = {}  # of the RL token, for `spec.features`, and of any pictures
        self.metrics: dict[str, float] = {}  # of the latest update, for the loggers

    @abstractmethod
    def add_episode(self, episode: Episode) -> None:
        """Put an episode into the replay buffer. It may have been cut short or discarded."""

    def add_demos(self, episodes: Iterable[Episode]) -> None:
        """Take the episodes of `train.demos`, if the algorithm `uses_demos`."""

    def clear_replay(self) -> None:
        """If the algorithm `sees`: forget all that was added. It comes again with new features."""

    def settle(self, rng: np.random.Generator) -> int:
        """Learn from what is there, before the first episode and after the features have changed.

        Returns the number of updates. If there were some before the first episode, the robot
        starts with their result.
        """
        return 0

    @abstractmethod
    def replay_size(self) -> int:
        """The number of transitions that it can learn from."""

    @abstractmethod
    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        """Learn, after the warm-up's last episode and after each later one.

        Returns the number of updates. A new version is published only if there were some.
        """

    def skip_update(self, counters: Counters) -> bool:
        """Called in place of `update` while it is far behind many robots. False has it update."""
        return False

    @abstractmethod
    def head_weights(self) -> dict[str, Array]:
        """Arrays or tensors, by name. The head gets copies of them as its `weights`."""

    def predict(self, episode: Episode) -> Array:
        """Its critic's value for each of an episode's transitions. Empty if it has no critic."""
        return np.zeros(0, np.float32)

    def advantages(self, episode: Episode) -> Array:
        """For each frame that mattered, how much better than expected things went from there on.

        Fine-tuning weights a base's examples by them. Empty if it has no critic to say.
        """
        return np.zeros(0, np.float32)

    def saved_replay(self) -> dict[str, Any] | None:
        """Arrays of all that `add_episode` has built. With None, a resume calls that again."""
        return None

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        """Take back what `saved_replay` gave."""

    def on_pretrained(self) -> None:
        """Called once `train.init_from` has loaded another run's checkpoint into it."""

    def _tensors(self, columns: Columns) -> Batch:
        return {k: torch.from_numpy(v).to(self.config.device) for k, v in columns.items()}

    def _minibatches(
        self, sample: Batch, odds: Array, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Draw shape[0] minibatches of shape[1] rows each."""
        rows = draw(odds, shape, rng)
        drawn = {k: column[rows] for k, column in sample.items()}
        return ({k: column[i] for k, column in drawn.items()} for i in range(shape[0]))


class ActorCritic(Learner):
    """Its critics give the logit of success, or with `train.reward: env` a scaled return."""

    value_scale: Tensor
    _buffer: Any  # a Replay, or whatever else has its `arrays` and `restore`
    # Set once a success has run to the time limit. The limit is then the moment at which the task
    # is judged, not an interruption, and nothing lies beyond it to bootstrap from.
    judged_at_limit = False

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.register_buffer("value_scale", torch.ones(()))

    @property
    def lost_at_limit(self) -> float:
        """A share of the value. Without a loss, stalling would look safer than trying."""
        if self.judged_at_limit:
            return 1.0
        return 0.5 if self.config.reward == "success" else 0.0

    def skip_update(self, counters: Counters) -> bool:
        return True

    def saved_replay(self) -> dict[str, Any] | None:
        return {
            "judged_at_limit": np.array([self.judged_at_limit]),
            **self._buffer.arrays("replay"),
        }

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        self.judged_at_limit = bool(arrays["judged_at_limit"][0])
        self._buffer.restore(arrays, "replay")

    def _note_limit(self, episode: Episode) -> None:
        if self.config.reward == "success" and episode.success and episode.ending == "truncated":
            self.judged_at_limit = True

    def _value(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self.config.reward == "success" else output

    def _error(self, output: Tensor, target: Tensor, squared: float = 1.0) -> Tensor:
        """Cross-entropy for a logit, and otherwise this multiple of the squared error."""
        if self.config.reward == "success":
            return nn.functional.binary_cross_entropy_with_logits(output, target, reduction="none")
        return squared * (output - target).square()


def carried_back(values: Tensor, carry: Tensor) -> Tensor:
    """values[i] += carry[i] * values[i + 1] from the end back, in doubling strides."""
    span = 1
    while carry.any():
        values = torch.addcmul(values, carry, values.roll(-span))
        carry = carry * carry.roll(-span)
        span *= 2
    return values


def as_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in state.items()}
