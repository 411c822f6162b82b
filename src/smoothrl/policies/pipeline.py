"""All that happens around a base's `infer`, for one robot's run and for a server alike."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError, RequestError, SmoothRLError, describe
from smoothrl.core.protocols import Array, Message
from smoothrl.perception import images, token
from smoothrl.perception.head_inputs import MAX_FEATURES, HeadInputs
from smoothrl.perception.observation import (
    HISTORY,
    Observation,
    as_numbers,
    flatten,
    form_of,
    forms_of,
    images_of,
    listed,
)
from smoothrl.policies.encoder import DEFAULT_ENCODER, FrozenEncoder
from smoothrl.policies.language.base import LanguageBase
from smoothrl.policies.mapping import Mapper
from smoothrl.policies.query import Query
from smoothrl.policies.servers.groot import GrootBase
from smoothrl.policies.servers.server import SERVER, ServerBase
from smoothrl.records.declarations import ages_read, declarations

# `actions` (H, A), `features` (F,), `embeddings` (N, D), `logprob` and `version`; or why not.
Outcome = Message | SmoothRLError

_LOGPROB_KEYS = ("action_logprob", "logprob", "log_prob")
_STACKED_KEYS = ("actions", "features", "embeddings", *_LOGPROB_KEYS)


class NoBase:
    """Where the head has the observation alone."""

    def infer(self, obs: Observation) -> Message:
        return {}


class Pipeline:
    def __init__(self, base: Any, config: ModelConfig) -> None:
        if not callable(getattr(base, "infer", None)):
            raise InputError(
                f"model.path gave a {type(base).__name__}, which has no method infer(obs)"
            )
        self.base, self._config = base, config
        self.declared = declarations(base, "base")
        self._server_batches = isinstance(base, ServerBase) and base.can_batch
        self.can_batch = hasattr(base, "infer_batch") or self._server_batches
        self._keeps_unlisted = isinstance(base, GrootBase)  # which finds the rest by name
        if hasattr(base, "reset") and not self.can_batch:
            self.declared.setdefault("keeps_state", True)
        self._mappers: dict[str, Mapper] = {}
        self._latest: tuple[Message, Mapper] | None = None  # a robot's declarations, and its own
        self._encoder: FrozenEncoder | None = None
        self._embedded: tuple[Query | None, Array] = None, np.zeros(0, np.float32)
        self._worked_with: dict[str, str] | None = None  # the forms of the last good request
        if config.encoder not in ("auto", "none", "pixels"):
            self._load_encoder()

    def infer(self, queries: Sequence[Query], at_once: bool = False) -> list[Outcome]:
        """One outcome for each query. One that fails does not take the others with it.

        `at_once` asks a server over as many connections, so that it can batch them.
        """
        outcomes: dict[int, Any] = {}
        prepared: dict[int, Observation] = {}
        for i, query in enumerate(queries):
            try:
                prepared[i] = self.prepare(query) | self._noise(query)
            except Exception as error:
                outcomes[i] = _as_outcome(error, query)
        if self._server_batches or (at_once and isinstance(self.base, ServerBase | LanguageBase)):
            asked = [(obs, queries[i]) for i, obs in prepared.items()]
            results = dict(zip(prepared, self.base.infer_at_once(asked), strict=True))
        else:
            results = self._infer_together(queries, prepared)
        for i, obs in prepared.items():
            try:
                result = results[i] if i in results else self._infer_alone(queries[i], obs)
                is_error = isinstance(result, SmoothRLError)
                outcomes[i] = result if is_error else self._finish(queries[i], result)
            except Exception as error:
                outcomes[i] = _as_outcome(error, queries[i])
        return [outcomes[i] for i in range(len(queries))]

    def prepare(self, query: Query) -> Observation:
        """What the base is given. It is mapped once, however many samples it is for."""
        if query.prepared is not None:
            return dict(query.prepared)
        mapper = self._mapper(query)
        obs = self._mapped(query.observation, mapper)
        if count := len(ages_read(self.declared)):
            if len(query.history) not in (0, count):
                raise RequestError(
                    f"'{HISTORY}' has {len(query.history)} observations, and the base reads {count}"
                )
            prompt = {key: text for key, text in query.observation.items() if key == "prompt"}
            earlier = [self._mapped(prompt | seen, mapper) for seen in query.history]
            # Without any, as at an episode's start, the newest stands for them all.
            obs[HISTORY] = earlier or [dict(obs)] * count
        committed = query.committed
        if self.declared.get("accepts_committed") and committed is not None and len(committed):
            obs["committed_actions"] = mapper.committed(committed, query.observation)
        query.prepared = obs
        return dict(obs)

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

    def as_the_bases(self, actions: Array, query: Query) -> Array:
        """The robot's actions (H, A) as the base would have given them, once it has answered."""
        return self._mapper(query).committed(actions, query.observation)

    def _mapped(self, seen: Observation, mapper: Mapper) -> Observation:
        obs = mapper.observation(seen)
        if hasattr(self.base, "conform"):
            obs = self.base.conform(obs)
        elif not getattr(self.base, "is_ours", False):  # that server checks for itself
            _check_inputs(obs, self.declared.get("inputs", {}))
        return obs

    def keys_taken(self, query: Query) -> list[str]:
        """The robot's keys that reach the base, less those that it is known to pass over."""
        flat, config = flatten(query.observation), self._config
        if isinstance(self.base, NoBase):
            return []
        anchor = [config.actions.relative_to] if config.actions.relative_to else []
        mapped = [key for recipe in config.flat_inputs.values() for key in recipe.source]
        if self._keeps_unlisted:
            given = flatten(self._mapper(query).observation(query.observation))
            return [*mapped, *self.base.keys_taken(given), *anchor]
        if mapped:
            return [*mapped, "prompt", *anchor]
        if hasattr(self.base, "keys_taken"):
            return [*self.base.keys_taken(flat), *anchor]
        return list(flat)

    def _infer_together(
        self, queries: Sequence[Query], batch: dict[int, Observation]
    ) -> dict[int, Any]:
        """The results of all that work in a batch. One that fails is split, and tried again."""
        if not self.can_batch or len(batch) < 2:
            return {}
        with suppress(Exception):
            self._reset_for([queries[i] for i in batch])
            results = self.base.infer_batch([dict(obs) for obs in batch.values()])
            if isinstance(results, Mapping):  # stacked
                stacked = [name for name in _STACKED_KEYS if name in results]
                rows = range(len(batch))
                results = [{**results, **{n: results[n][i] for n in stacked}} for i in rows]
            return dict(zip(batch, results, strict=True))
        # An episode's first request has no committed actions, which a base may fail to stack.
        shapes = {i: np.shape(obs.get("committed_actions", ())) for i, obs in batch.items()}
        part = [i for i in batch if shapes[i] == min(shapes.values())]
        part = part[: len(part) // 2] if len(part) == len(batch) else part
        halves = ({i: batch[i] for i in batch if (i in part) == side} for side in (True, False))
        return {i: r for half in halves for i, r in self._infer_together(queries, half).items()}

    def _infer_alone(self, query: Query, obs: Observation) -> Any:
        if isinstance(self.base, ServerBase | LanguageBase):
            return self.base.infer(obs, query)
        forms = forms_of(obs)
        try:
            self._reset_for([query])
            result = self.base.infer(obs)
        except SmoothRLError:
            raise
        except Exception as error:
            raise self._attribute(error, forms) from error
        self._worked_with = forms
        return result

    def _reset_for(self, queries: list[Query]) -> None:
        if hasattr(self.base, "reset") and any(query.first for query in queries):
            self.base.reset()

    def _attribute(self, error: Exception, forms: dict[str, str]) -> SmoothRLError:
        """A request is at fault if it differs from one that worked, or if none has."""
        failed, good = f"the base failed: {describe(error)}", self._worked_with
        if good is None:
            return RequestError(f"{failed}; it was given {listed(forms) or 'an empty observation'}")
        # These come and go, so they are the last to be blamed.
        optional = ("committed_actions", "noise")
        for key in sorted(good | forms, key=lambda key: key in ("prompt", *optional)):
            if good.get(key) != forms.get(key) and (key in forms or key not in optional):
                found, expected = (side.get(key, "absent") for side in (forms, good))
                differs = f"'{key}' is {found}, where the base has taken {expected}"
                return RequestError(f"{differs}; {failed}")
        return SmoothRLError(failed)

    def _finish(self, query: Query, result: Any) -> Message:
        try:
            actions, features, embeddings = (_array(result.get(key)) for key in _STACKED_KEYS[:3])
            stated = [result[key] for key in _LOGPROB_KEYS if result.get(key) is not None]
            logprob = _array(stated[0]) if stated else None
            version = result.get("version")
            if not (features.size or embeddings.size or isinstance(self.base, NoBase)):
                result["actions"]
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise SmoothRLError(
                "the base's infer(obs) must return a dict whose 'actions' are an array of shape "
                f"(horizon, action size); it returned a {type(result).__name__} "
                f"({type(error).__name__}: {error})"
            ) from None
        if result.get("actions") is None:  # features alone, for a head that chooses
            actions = np.zeros((0, 0), np.float32)
        elif actions.ndim != 2 or not actions.size:
            raise SmoothRLError(
                f"the base's actions must be (horizon, action size), not {actions.shape}"
            )
        if features.size > MAX_FEATURES:
            raise InputError(
                f"the base's 'features' have {features.size:,} numbers, and the limit is "
                f"{MAX_FEATURES:,}; return them as 'embeddings', which are compressed into a token"
            )
        is_encoded = self._config.encoder == "pixels"
        if is_encoded:
            size = self._config.encoder_size
            small = [images.colours(picture, size).ravel() for picture in _pictures(query)]
            features = np.concatenate([features.ravel(), *small])
        elif not (features.size or embeddings.size) and self._embeds_for(query):
            if self._embedded[0] is not query:  # several samples share one observation
                self._embedded = query, self._embed(query)
            embeddings, is_encoded = self._embedded[1], True
        if actions.size:
            actions = self._mapper(query).actions(actions, query.observation)
        return {
            "actions": actions,
            "features": features.ravel(),
            "embeddings": token.compact(embeddings, _head_inputs(query).embedding_size)
            if embeddings.size
            else np.zeros((0, 0), np.float16),
            "is_encoded": is_encoded,  # the robot's pictures went through our encoder
            "logprob": logprob,
            "server": result.get(SERVER, "") if isinstance(self.base, ServerBase) else "",
            "version": version if isinstance(version, int | str) else 0,
        }

    def _embeds_for(self, query: Query) -> bool:
        """`auto` leaves the pictures to a head that has an encoder of its own."""
        if self._config.encoder == "auto":
            return not _head_inputs(query).sees
        return self._config.encoder != "none"

    def _embed(self, query: Query) -> Array:
        """(cameras, N, D), from the robot's own images, for a base that shows nothing."""
        if not (images_of(query.observation) and (pictures := _pictures(query))):
            return np.zeros(0, np.float32)
        encoder = self._encoder or self._load_encoder()
        try:
            return encoder.embed(pictures)
        except Exception as error:
            raise RequestError(
                f"model.encoder cannot read {', '.join(images_of(query.observation))}: "
                f"{describe(error)}; or do without it, with model.encoder=none"
            ) from error

    def _load_encoder(self) -> FrozenEncoder:
        config = self._config
        name = DEFAULT_ENCODER if config.encoder == "auto" else config.encoder
        try:
            self._encoder = FrozenEncoder(name, config.encoder_size, config.device)
        except InputError as error:
            raise InputError(
                f"{error}; or keep images from the head with model.encoder=none"
            ) from error
        return self._encoder

    def _mapper(self, query: Query) -> Mapper:
        if self._latest and self._latest[0] == query.robot:
            return self._latest[1]
        key = json.dumps(query.robot) if query.robot else ""
        if key not in self._mappers:
            self._mappers[key] = Mapper(
                self._config, query.robot, self.declared, self._keeps_unlisted
            )
        self._latest = query.robot, self._mappers[key]
        return self._mappers[key]


def _head_inputs(query: Query) -> HeadInputs:
    """A client that says nothing of its head gets the first release's choice."""
    return HeadInputs.read(query.robot.get("inputs", {}))


def _pictures(query: Query) -> list[images.Pixels]:
    pictures = _head_inputs(query).pictures(query.observation)
    if query.robot.get("color_order") == "bgr":
        return [images.swap_red_and_blue(picture) for picture in pictures]
    return pictures


def _as_outcome(error: Exception, query: Query) -> SmoothRLError:
    if isinstance(error, SmoothRLError):
        return error
    given = listed(forms_of(query.observation))
    return RequestError(f"cannot map an observation with {given}: {describe(error)}")


def _check_inputs(obs: Observation, declared: Message) -> None:
    flat = flatten(obs) if declared else {}
    for key, expected in declared.items():
        shape, dtype, value = tuple(expected["shape"]), expected.get("dtype"), flat.get(key)
        if value is None:
            raise RequestError(
                f"the base needs '{key}', and the observation has "
                f"{', '.join(list(flat)[:16]) or 'nothing'}; map it in model.inputs"
            )
        if (array := as_numbers(value)) is not None:
            value, dtype_fits = array, not dtype or (dtype == "uint8") == (array.dtype == np.uint8)
            if array.shape == shape and dtype_fits:
                continue
        fix = ""
        if len(shape) == 3:
            chw = images.is_chw(np.broadcast_to(0, shape))
            size, layout = list(shape[1:] if chw else shape[:2]), "chw" if chw else "hwc"
            layout = f"size: {size}, layout: {layout}"
            fix = f"; in model.inputs, give it {layout}{f', dtype: {dtype}' if dtype else ''}"
        raise RequestError(
            f"'{key}' is {form_of(value)}, and the base takes {dtype or 'shape'} {shape}{fix}"
        )


def _array(value: Any) -> Array:
    if value is None or (type(value) is np.ndarray and value.dtype == np.float32):
        return np.zeros(0, np.float32) if value is None else value
    if hasattr(value, "detach"):  # a torch tensor, on any device and of any precision
        value = value.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):  # too large is infinite, which the robot refuses
        return np.asarray(value, np.float32)
