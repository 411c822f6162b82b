"""All that happens around a base's `infer`, for one robot's run and for a server alike."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError, RequestError, SmoothRLError, describe
from smoothrl.core.protocols import Array, Mask, Message
from smoothrl.perception import token
from smoothrl.perception.observation import HISTORY, Observation, flatten, forms_of, listed
from smoothrl.policies.diagnosis import Forms, blame, check_inputs
from smoothrl.policies.language.base import LanguageBase
from smoothrl.policies.mapping import Mapper
from smoothrl.policies.pictures import PictureEncoder, head_inputs
from smoothrl.policies.query import Query
from smoothrl.policies.results import read_result, unstacked
from smoothrl.policies.servers.groot import GrootBase
from smoothrl.policies.servers.server import SERVER, ServerBase
from smoothrl.records.declarations import ages_read, declarations

# The dict that `Pipeline._outcome` makes, or why there is none.
Outcome = Message | SmoothRLError

IF_STATELESS = "if it keeps none, declare keeps_state: false in its metadata"

_Batch = dict[int, Observation]  # what the base is given, by the position of its query


class NoBase:
    """Where the head has the observation alone."""

    def infer(self, obs: Observation) -> Message:
        return {}


class Pipeline:
    """Maps each query to the base's inputs, asks the base, and maps its answer to the robot."""

    def __init__(self, base: Any, config: ModelConfig) -> None:
        if not callable(getattr(base, "infer", None)):
            raise InputError(
                f"model.path gave a {type(base).__name__}, which has no method infer(obs)"
            )
        self.base = base
        self.declared = declarations(base, "base")
        self._config = config
        self._server_batches = isinstance(base, ServerBase) and base.can_batch
        self.can_batch = hasattr(base, "infer_batch") or self._server_batches
        if hasattr(base, "reset") and not self.can_batch:
            self.declared.setdefault("keeps_state", True)
        self.keeps_state = bool(self.declared.get("keeps_state"))
        if self.keeps_state:  # a batch would mix robots
            self.can_batch = False
        self._state_owner: Message | None = None  # the memory of the robot that asked last
        self._takes_query = isinstance(base, ServerBase | LanguageBase)
        self._keeps_unlisted = isinstance(base, GrootBase)  # which finds the rest by name
        self._mappers: dict[str, Mapper] = {}  # by the robot's declarations, as JSON
        self._latest_robot: Message | None = None
        self._latest_key = ""
        self._encoder = PictureEncoder(config)
        self._worked_with: Forms | None = None  # of the last good request

    def infer(self, queries: Sequence[Query], at_once: bool = False) -> list[Outcome]:
        """One outcome for each query. One that fails does not take the others with it.

        `at_once` asks a server over as many connections, so that it can batch them.
        """
        outcomes: dict[int, Outcome] = {}
        batch: _Batch = {}
        for i, query in enumerate(queries):
            try:
                obs = self.prepare(query) | self._noise(query)
                self._take_state(query)
                batch[i] = obs
            except Exception as error:
                outcomes[i] = _as_outcome(error, query)

        if self._server_batches or (at_once and self._takes_query):
            results = self._infer_at_once(queries, batch)
        else:
            results = self._infer_together(queries, batch)

        for i, obs in batch.items():
            try:
                if i not in results:
                    results[i] = self._infer_alone(queries[i], obs)
                outcomes[i] = self._outcome(queries[i], results[i])
            except Exception as error:
                outcomes[i] = _as_outcome(error, queries[i])
        return [outcomes[i] for i in range(len(queries))]

    def prepare(self, query: Query) -> Observation:
        """What the base is given. It is mapped once, however many samples it is for."""
        if query.prepared is not None:
            return dict(query.prepared)
        mapper = self._mapper(query)
        obs = self._mapped(query.observation, mapper)
        if ages_read(self.declared):
            obs[HISTORY] = self._history(query, obs, mapper)
        committed = query.committed
        if self.declared.get("accepts_committed") and committed is not None and len(committed):
            obs["committed_actions"] = mapper.committed(committed, query.observation)
        query.prepared = obs
        return dict(obs)

    def as_the_bases(self, actions: Array, query: Query, wraps: Mask) -> Array:
        """The robot's actions (H, A) as the base would have given them, once it has answered."""
        mapper = self._mapper(query)
        actions = mapper.the_short_way(actions, query.observation, wraps)
        return mapper.committed(actions, query.observation)

    def keys_taken(self, query: Query) -> list[str]:
        """The robot's keys that reach the base, less those that it is known to pass over."""
        if isinstance(self.base, NoBase):
            return []
        flat = flatten(query.observation)
        mapped = [key for recipe in self._config.flat_inputs.values() for key in recipe.source]
        if self._keeps_unlisted:
            given = flatten(self._mapper(query).observation(query.observation))
            keys = [*mapped, *self.base.keys_taken(given)]
        elif mapped:
            keys = [*mapped, "prompt"]
        elif hasattr(self.base, "keys_taken"):
            keys = list(self.base.keys_taken(flat))
        else:
            return list(flat)
        if anchor := self._config.actions.relative_to:
            keys.append(anchor)
        return keys

    def _take_state(self, query: Query) -> None:
        """The state is the newest episode's. A robot whose episode it broke into gets no chunk."""
        if not self.keeps_state:
            return
        goes_on = query.memory.get("has_asked") and not query.first
        if goes_on and query.memory is not self._state_owner:
            raise RequestError(
                "the base keeps state, and another robot has used it during this episode; give "
                f"each robot a server of its own, or {IF_STATELESS}",
                409,
            )
        query.memory["has_asked"] = True
        self._state_owner = query.memory

    def _mapper(self, query: Query) -> Mapper:
        if query.robot != self._latest_robot:  # comparing is much quicker than serialising
            self._latest_key = json.dumps(query.robot)
            self._latest_robot = query.robot
        key = self._latest_key
        if key not in self._mappers:
            self._mappers[key] = Mapper(
                self._config, query.robot, self.declared, self._keeps_unlisted
            )
        return self._mappers[key]

    def _mapped(self, seen: Observation, mapper: Mapper) -> Observation:
        obs = mapper.observation(seen)
        if hasattr(self.base, "conform"):
            obs = self.base.conform(obs)
        elif not getattr(self.base, "is_ours", False):  # that server checks for itself
            check_inputs(obs, self.declared.get("inputs", {}))
        return obs

    def _history(self, query: Query, newest: Observation, mapper: Mapper) -> list[Observation]:
        count = len(ages_read(self.declared))
        if not query.history:  # as at an episode's start
            return [dict(newest)] * count
        if len(query.history) != count:
            raise RequestError(
                f"'{HISTORY}' has {len(query.history)} observations, and the base reads {count}"
            )
        prompt = {key: text for key, text in query.observation.items() if key == "prompt"}
        return [self._mapped(prompt | seen, mapper) for seen in query.history]

    def _noise(self, query: Query) -> Observation:
        """New for each sample. At full scale the base is left to draw its own."""
        shape = self.declared.get("noise_shape")
        if not shape:
            return {}
        given = query.observation.get("noise", ())  # as a client of our server sends it
        if list(np.shape(given)) == shape:
            return {"noise": np.asarray(given, np.float32)}
        if query.noise_scale == 1:
            return {}
        return {"noise": np.float32(query.noise_scale * np.random.standard_normal(shape))}

    def _infer_at_once(self, queries: Sequence[Query], batch: _Batch) -> dict[int, Any]:
        asked = [(obs, queries[i]) for i, obs in batch.items()]
        return dict(zip(batch, self.base.infer_at_once(asked), strict=True))

    def _infer_together(self, queries: Sequence[Query], batch: _Batch) -> dict[int, Any]:
        """The results of all that work in a batch. One that fails is split, and tried again."""
        if not self.can_batch or len(batch) < 2:
            return {}
        with suppress(Exception):
            self._reset_for([queries[i] for i in batch])
            results = self.base.infer_batch([dict(obs) for obs in batch.values()])
            return dict(zip(batch, unstacked(results, len(batch)), strict=True))
        first, second = _split(batch)
        return self._infer_together(queries, first) | self._infer_together(queries, second)

    def _infer_alone(self, query: Query, obs: Observation) -> Any:
        if self._takes_query:
            return self.base.infer(obs, query)
        forms = forms_of(obs)
        try:
            self._reset_for([query])
            result = self.base.infer(obs)
        except SmoothRLError:
            raise
        except Exception as error:
            raise blame(error, forms, self._worked_with) from error
        self._worked_with = forms
        return result

    def _reset_for(self, queries: list[Query]) -> None:
        if hasattr(self.base, "reset") and any(query.first for query in queries):
            self.base.reset()

    def _outcome(self, query: Query, returned: Any) -> Outcome:
        if isinstance(returned, SmoothRLError):
            return returned
        result = read_result(returned, may_be_empty=isinstance(self.base, NoBase))

        features = result.features
        embeddings = result.embeddings
        is_encoded = False
        if self._config.encoder == "pixels":
            features = np.concatenate([features, *self._encoder.pixels(query)])
            is_encoded = True
        elif not (features.size or embeddings.size) and self._encoder.embeds_for(query):
            embeddings = self._encoder.embeddings(query)
            is_encoded = True

        actions = result.actions
        if actions.size:
            actions = self._mapper(query).actions(actions, query.observation)
        return {
            "actions": actions,  # (H, A)
            "features": features,  # (F,)
            "embeddings": _compact(embeddings, query),  # (N, D)
            "is_encoded": is_encoded,  # the robot's pictures went through our encoder
            "logprob": result.logprob,
            "server": returned.get(SERVER, "") if isinstance(self.base, ServerBase) else "",
            "version": result.version,
        }


def _split(batch: _Batch) -> tuple[_Batch, _Batch]:
    """By the shape of the committed actions, or else in half.

    An episode's first request has none, which a base may fail to stack with the others.
    """
    shapes = {i: np.shape(obs.get("committed_actions", ())) for i, obs in batch.items()}
    smallest = min(shapes.values())
    chosen = [i for i in batch if shapes[i] == smallest]
    if len(chosen) == len(batch):
        chosen = chosen[: len(chosen) // 2]
    first = {i: obs for i, obs in batch.items() if i in chosen}
    second = {i: obs for i, obs in batch.items() if i not in chosen}
    return first, second


def _compact(embeddings: Array, query: Query) -> Any:
    if not embeddings.size:
        return np.zeros((0, 0), np.float16)
    return token.compact(embeddings, head_inputs(query).embedding_size)


def _as_outcome(error: Exception, query: Query) -> SmoothRLError:
    if isinstance(error, SmoothRLError):
        return error
    given = listed(forms_of(query.observation))
    return RequestError(f"cannot map an observation with {given}: {describe(error)}")
