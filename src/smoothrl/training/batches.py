"""Batches of examples for fine-tuning, in the base's own keys, units and columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Array, Mask, Message
from smoothrl.perception.encoded_images import decoded
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.query import Query
from smoothrl.records.spec import HeadSpec
from smoothrl.training.examples import Example

_ASKED = 16  # examples, over which any action that the base can change does change
_NO_CHANGE = 1e-4  # in the base's action units: little more than float32's rounding of 100 degrees


@dataclass(frozen=True)
class Batch:
    """What a base's loss is given."""

    observations: list[Message]
    actions: Array  # (N, H, the base's action size)
    is_pad: Mask  # (N, H): the rows that lie beyond their episode


class Batches:
    """Draws each example in proportion to its share."""

    def __init__(
        self,
        pipeline: Pipeline,
        spec: HeadSpec,
        examples: Sequence[Example],
        shares: Array,
        offsets: Sequence[int] | None,
    ) -> None:
        """`offsets` are the frames of a chunk's rows. None is the rows that the base answers."""
        self._pipeline = pipeline
        self._space = spec.space
        self._robot = spec.declared
        self._examples = examples
        self._ends = shares.cumsum()  # of each example's part of the draws
        self._constants: dict[int, float] = {}  # targets, by the base's column
        horizon = len(self._answer(examples[0]))
        self._offsets = offsets or range(horizon)

    def draw(self, rng: np.random.Generator, size: int) -> Batch:
        observations = []
        chunks = []
        pads = []
        for example in self._drawn(rng, size):
            query = self._query(example)
            rows = example.actions(self._offsets, self._space)
            observations.append(self._pipeline.prepare(query))
            chunks.append(self._pipeline.as_the_bases(rows, query, self._space.wraps))
            pads.append(example.is_pad(self._offsets))
        actions = np.stack(chunks)
        for column, value in self._constants.items():
            actions[..., column] = value
        return Batch(observations, actions, np.stack(pads))

    def keep_constant_actions(self) -> None:
        """From now on, an action that the base never changes has the base's value as its target."""
        asked = self._drawn(np.random.default_rng(0), _ASKED)
        rows = np.concatenate([self._answer(example) for example in asked])
        for column in np.flatnonzero(np.ptp(rows, axis=0) < _NO_CHANGE):
            self._constants[int(column)] = float(np.median(rows[:, column]))

    def _drawn(self, rng: np.random.Generator, size: int) -> list[Example]:
        places = self._ends.searchsorted(rng.random(size) * self._ends[-1])
        return [self._examples[place] for place in places]

    def _query(self, example: Example) -> Query:
        history = [decoded(seen) for seen in example.history]
        return Query(decoded(example.observation), first=True, robot=self._robot, history=history)

    def _answer(self, example: Example) -> Array:
        query = self._query(example)
        answer = self._pipeline.infer([query])[0]
        if isinstance(answer, SmoothRLError):
            raise InputError(f"on a recorded observation, {answer}")
        return self._pipeline.as_the_bases(answer["actions"], query, self._space.wraps)
