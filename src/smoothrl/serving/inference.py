"""The inference role of one run: it answers that run's robot."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from secrets import token_hex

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
from smoothrl.policies.pipeline import Outcome, Pipeline
from smoothrl.policies.query import Query
from smoothrl.policies.servers.server import ServerBase
from smoothrl.records.actions import ActionSpace


class InferenceRole:
    def __init__(
        self, base: object, model: ModelConfig, timing: TimingConfig, is_foreign: bool = False
    ) -> None:
        """A foreign base is a server or a LeRobot checkpoint, whose seams are smoothed."""
        self._pipeline = Pipeline(base, model)
        self._timing = timing
        self._model = model
        self._is_foreign = is_foreign
        self._has_answered = False
        self._identity, self._instance = identity(base, model), token_hex(4)
        self._memories: defaultdict[str, Message] = defaultdict(dict)  # by robot

    def handle(self, request: Message) -> Message:
        """The pipeline's answer under the request's `id`, or an `error` that may pass.

        A request without committed actions is an episode's first.
        """
        return self.handle_many([request])[0]

    def handle_many(self, requests: list[Message]) -> list[Message]:
        """From different robots, in one batch."""
        queries, model = [self._query(request) for request in requests], self._model
        abouts = [
            {} if self._has_answered and not request["probe"] else {"about": self._about(query)}
            for request, query in zip(requests, queries, strict=True)
        ]
        counts = [
            max(model.samples, model.first_samples * (query.first and not request["probe"]))
            for request, query in zip(requests, queries, strict=True)
        ]
        wanted = [request.get("candidates", 1) for request in requests]
        batch = [q for q, k, n in zip(queries, counts, wanted, strict=True) for _ in range(k * n)]
        began_ns = time.monotonic_ns()
        outcomes = iter(self._pipeline.infer(batch, at_once=len(requests) > 1))
        cost = {"took_ns": time.monotonic_ns() - began_ns, "batch": len(requests)}
        replies = []
        session = f"{self._instance}-{getattr(self._pipeline.base, 'reconnections', '')}"
        for request, query, k, n, about in zip(
            requests, queries, counts, wanted, abouts, strict=True
        ):
            samples = [_agreed(request["space"], *islice(outcomes, k)) for _ in range(n)]
            reply = self._reply(request, _offered(samples), about) | cost
            # After a restart or a reconnection, each robot checks the base again before using it.
            if "error" not in reply and request.get("checked") != session:
                reply |= (about or {"about": self._about(query)}) | {"session": session}
            replies.append(reply)
        return replies

    def is_patient(self, request: Message) -> bool:
        return bool(request["at_rest"] or self._timing.clock == "virtual")

    def _query(self, request: Message) -> Query:
        frames = self._timing.frames
        if request["committed"] is None and request["seed"] is not None:
            seeds.seed_globals(request["seed"])
        is_masked = request["legal"] is not None and self._pipeline.declared.get("corrected")
        return Query(
            request["observation"] | ({"legal_actions": request["legal"]} if is_masked else {}),
            request["committed"],
            first=request["committed"] is None,
            deadline_ms=frames.duration_ns(frames.budget) / MILLISECOND_NS,
            patient=self.is_patient(request),
            robot=request["robot"],
            history=request.get("history", []),
            noise_scale=request.get("noise_scale", 1.0),
            memory=self._memories[request.get("name", "")],
        )

    def _reply(self, request: Message, outcome: Outcome, about: Message) -> Message:
        is_remote = isinstance(self._pipeline.base, ServerBase)
        layout = self._pipeline.base.action_layout if is_remote else ""
        if not isinstance(outcome, SmoothRLError):
            if layout and not self._has_answered:
                _check_columns(outcome["actions"], request["space"], layout)
            if layout and about:
                about["about"]["action_layout"] = layout
            self._has_answered = True
            return {"id": request["id"], **outcome, **about}
        if not self._has_answered:  # a base that has never worked is bad input
            hint = ""
            if layout:
                hint = f"; the server's columns are {layout}"
            elif is_remote and isinstance(outcome, RequestError):
                sent = ", ".join(about["about"]["sent"])
                hint = f"; it was sent {sent}, which model.inputs can map"
            raise InputError(f"{outcome}{hint}") from outcome
        if is_remote and isinstance(outcome, Unavailable | RequestError | OtherModel):
            halts = isinstance(outcome, OtherModel)
            return {"id": request["id"], "error": str(outcome), "halts": halts}
        raise SmoothRLError(str(outcome)) from outcome

    def _about(self, query: Query) -> Message:
        """What the base declares, and what it is sent."""
        sent = self._pipeline.prepare(query)
        sent.pop(HISTORY, None)
        state = next((sent[key] for key in STATE_KEYS if key in sent), None)
        pictures = {
            key: (f"{'CHW' if is_chw(image) else 'HWC'} {image.dtype}", float(image.max(initial=0)))
            for key, image in images_of(sent).items()
            if could_be_colour(image) or is_picture(image)
        }
        seen = {"sent": forms_of(sent), "state": state, "images": pictures}
        kind = {"is_foreign": self._is_foreign, "can_batch": self._pipeline.can_batch}
        kind_of_base = {"identity": self._identity, "takes": self._pipeline.keys_taken(query)}
        return self._pipeline.declared | seen | kind | kind_of_base


def _check_columns(chunk: Array, space: Message, layout: str) -> None:
    if chunk.shape[1] != (size := len(space["low"])):
        raise InputError(
            f"the base's actions have {chunk.shape[1]} columns, and the robot's {size}; choose "
            f"the robot's with model.actions.columns, from {layout}"
        )


def _agreed(space: Message, outcome: Outcome, *others: Outcome) -> Outcome:
    """One outcome from several samples."""
    if isinstance(outcome, SmoothRLError) or not (others and (chunks := _usable(outcome, others))):
        return outcome
    if chunks[0].shape[1] != len(space["low"]):  # which the robot refuses
        return outcome
    return {**outcome, "actions": consensus(np.stack(chunks), ActionSpace.read(space))}


def _offered(outcomes: list[Outcome]) -> Outcome:
    """The first outcome, with all usable chunks as its `candidates` (N, H, A)."""
    first, *others = outcomes
    if isinstance(first, SmoothRLError) or not (others and (chunks := _usable(first, others))):
        return first
    return {**first, "actions": chunks[0], "candidates": np.stack(chunks)}


def _usable(first: Message, others: Sequence[Outcome]) -> list[Array]:
    chunks = [a["actions"] for a in (first, *others) if not isinstance(a, SmoothRLError)]
    return [c for c in chunks if c.shape == first["actions"].shape and np.isfinite(c).all()]
