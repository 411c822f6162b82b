"""The inference role of one run: it answers that run's robot."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from secrets import token_hex
from typing import cast

import numpy as np

from smoothrl.config.schema import ModelConfig, TimingConfig
from smoothrl.core import seeds
from smoothrl.core.errors import InputError, OtherModel, RequestError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import MILLISECOND_NS
from smoothrl.perception.images import could_be_colour, is_chw, is_picture
from smoothrl.perception.observation import HISTORY, forms_of, images_of
from smoothrl.policies.consensus import consensus
from smoothrl.policies.identity import identity
from smoothrl.policies.mapping import STATE_KEYS
from smoothrl.policies.pipeline import IF_STATELESS, Outcome, Pipeline
from smoothrl.policies.query import Query
from smoothrl.policies.servers.server import ServerBase
from smoothrl.records.actions import ActionSpace
from smoothrl.records.inference import Answer, BaseDescription, InferenceReply, InferenceRequest


class InferenceRole:
    """Turns robots' requests into queries of the base, and its samples into replies."""

    def __init__(
        self,
        base: object,
        model: ModelConfig,
        timing: TimingConfig,
        is_foreign: bool = False,
        robots: int = 1,
    ) -> None:
        """A foreign base is a server or a LeRobot checkpoint, whose seams are smoothed."""
        self._pipeline = Pipeline(base, model)
        if self._pipeline.keeps_state and robots > 1:
            raise InputError(
                f"{robots} robots would share a base that keeps state, as one with reset() does; "
                f"set environment.num_envs and async.rollout_workers to 1, or {IF_STATELESS}"
            )
        self._server = base if isinstance(base, ServerBase) else None
        self._deadline_ms = timing.frames.duration_ns(timing.budget) / MILLISECOND_NS
        self._model = model
        self._is_foreign = is_foreign
        self._has_answered = False
        self._identity = identity(base, model)
        self._instance = token_hex(4)
        self._memories: defaultdict[str, Message] = defaultdict(dict)  # by robot

    def handle(self, message: Message) -> Message:
        """As the far end of one robot's channel."""
        (reply,) = self.handle_many([InferenceRequest.read(message)])
        return reply.record()

    def handle_many(self, requests: list[InferenceRequest]) -> list[InferenceReply]:
        """From different robots, in one batch."""
        queries = [self._query(request) for request in requests]
        abouts = []
        batch = []
        for request, query in zip(requests, queries, strict=True):
            is_described = request.probe or not self._has_answered
            abouts.append(self._about(query) if is_described else None)
            batch += [query] * (request.candidates * self._samples_per_candidate(request))

        began_ns = time.monotonic_ns()
        outcomes = iter(self._pipeline.infer(batch, at_once=len(requests) > 1))
        took_ns = time.monotonic_ns() - began_ns

        replies = []
        session = f"{self._instance}-{getattr(self._pipeline.base, 'reconnections', '')}"
        for request, query, about in zip(requests, queries, abouts, strict=True):
            reply = self._reply(request, self._outcome(request, outcomes), about)
            reply.took_ns = took_ns
            reply.batch = len(requests)
            # After a restart or a reconnection, each robot checks the base again before using it.
            if reply.answer is not None and request.checked != session:
                reply.session = session
                reply.about = about or self._about(query)
            replies.append(reply)
        return replies

    def _query(self, request: InferenceRequest) -> Query:
        is_first = request.committed is None
        if is_first and request.seed is not None:
            seeds.seed_globals(request.seed)
        observation = dict(request.observation)
        if request.legal is not None and self._pipeline.declared.get("corrected"):
            observation["legal_actions"] = request.legal
        return Query(
            observation,
            request.committed,
            first=is_first,
            deadline_ms=self._deadline_ms,
            patient=request.is_patient,
            robot=request.robot,
            history=request.history,
            noise_scale=request.noise_scale,
            memory=self._memories[request.name],
        )

    def _samples_per_candidate(self, request: InferenceRequest) -> int:
        if request.committed is None and not request.probe:  # an episode's first
            return max(self._model.samples, self._model.first_samples)
        return self._model.samples

    def _outcome(self, request: InferenceRequest, outcomes: Iterator[Outcome]) -> Outcome:
        """From this request's samples, which are the next of the batch's."""
        samples = self._samples_per_candidate(request)
        candidates = [
            _agreed(list(islice(outcomes, samples)), request.space)
            for _ in range(request.candidates)
        ]
        return _offered(candidates)

    def _reply(
        self, request: InferenceRequest, outcome: Outcome, about: BaseDescription | None
    ) -> InferenceReply:
        if isinstance(outcome, SmoothRLError):
            return self._error_reply(request, outcome, about)
        if not self._has_answered and self._server and self._server.action_layout:
            _check_columns(outcome["actions"], request.space, self._server.action_layout)
        self._has_answered = True
        return InferenceReply(request.id, request.env, cast(Answer, outcome), about=about)

    def _error_reply(
        self, request: InferenceRequest, error: SmoothRLError, about: BaseDescription | None
    ) -> InferenceReply:
        """Only a server's error may pass. Any other is raised, and ends the run."""
        server = self._server
        if not self._has_answered:  # a base that has never worked is bad input
            hint = ""
            if server and server.action_layout:
                hint = f"; the server's columns are {server.action_layout}"
            elif server and about and isinstance(error, RequestError):
                hint = f"; it was sent {', '.join(about.sent)}, which model.inputs can map"
            raise InputError(f"{error}{hint}") from error
        if server and isinstance(error, Unavailable | RequestError | OtherModel):
            halts = isinstance(error, OtherModel)
            return InferenceReply(request.id, request.env, error=str(error), halts=halts)
        raise SmoothRLError(str(error)) from error

    def _about(self, query: Query) -> BaseDescription:
        sent = self._pipeline.prepare(query)
        sent.pop(HISTORY, None)
        pictures = {
            key: (f"{'CHW' if is_chw(image) else 'HWC'} {image.dtype}", float(image.max(initial=0)))
            for key, image in images_of(sent).items()
            if could_be_colour(image) or is_picture(image)
        }
        return BaseDescription(
            declared=self._pipeline.declared,
            identity=self._identity,
            is_foreign=self._is_foreign,
            can_batch=self._pipeline.can_batch,
            takes=self._pipeline.keys_taken(query),
            sent=forms_of(sent),
            state=next((sent[key] for key in STATE_KEYS if key in sent), None),
            images=pictures,
        )


def _check_columns(chunk: Array, space: Message, layout: str) -> None:
    size = len(space["low"])
    if chunk.shape[1] != size:
        raise InputError(
            f"the base's actions have {chunk.shape[1]} columns, and the robot's {size}; choose "
            f"the robot's with model.actions.columns, from {layout}"
        )


def _agreed(samples: list[Outcome], space: Message) -> Outcome:
    """The first outcome, with the consensus of all usable chunks as its `actions`."""
    first = samples[0]
    if isinstance(first, SmoothRLError) or len(samples) == 1:
        return first
    chunks = _usable(samples, first["actions"].shape)
    if not chunks or chunks[0].shape[1] != len(space["low"]):  # which the robot refuses
        return first
    return {**first, "actions": consensus(np.stack(chunks), ActionSpace.read(space))}


def _offered(candidates: list[Outcome]) -> Outcome:
    """The first outcome, with all usable chunks as its `candidates` (N, H, A)."""
    first = candidates[0]
    if isinstance(first, SmoothRLError) or len(candidates) == 1:
        return first
    chunks = _usable(candidates, first["actions"].shape)
    if not chunks:
        return first
    return {**first, "actions": chunks[0], "candidates": np.stack(chunks)}


def _usable(outcomes: list[Outcome], shape: tuple[int, ...]) -> list[Array]:
    chunks = [each["actions"] for each in outcomes if not isinstance(each, SmoothRLError)]
    return [chunk for chunk in chunks if chunk.shape == shape and np.isfinite(chunk).all()]
