"""Answers a robot's requests with a base policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smoothrl.core import seeds
from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.core.interfaces import Array, BasePolicy, Message


class InferenceServer:
    def __init__(self, base: BasePolicy) -> None:
        if not callable(getattr(base, "infer", None)):
            raise InputError(
                f"model.path gave a {type(base).__name__}, which has no method infer(obs)"
            )
        metadata = getattr(base, "metadata", None) or {}
        if not isinstance(metadata, Mapping):
            raise InputError(f"the base's metadata must be a dict, not {type(metadata).__name__}")
        self._base = base
        self._accepts_committed = bool(metadata.get("accepts_committed"))
        self._has_answered = False

    def handle(self, request: Message) -> Message:
        """`observation` and `committed` in; `actions` and `features` out, under the same `id`.

        A request without committed actions is an episode's first.
        """
        obs = request["observation"]
        first = request["committed"] is None
        if self._accepts_committed and not first and len(request["committed"]):
            obs["committed_actions"] = request["committed"]
        if first and request["seed"] is not None:
            seeds.seed_globals(request["seed"])
        # A base that has never worked is bad input; one that breaks later is a failure.
        failure = SmoothRLError if self._has_answered else InputError
        try:
            if first and hasattr(self._base, "reset"):
                self._base.reset()
            result = self._base.infer(obs)
        except Exception as error:
            raise failure(f"the base failed: {describe(error)}") from error
        try:
            actions, features = _array(result["actions"]), _array(result.get("features"))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise failure(
                "the base's infer(obs) must return a dict whose 'actions' are an array of shape "
                f"(horizon, action size); it returned a {type(result).__name__} "
                f"({type(error).__name__}: {error})"
            ) from None
        self._has_answered = True
        return {
            "id": request["id"],
            "actions": actions,
            "features": features.ravel(),
            "accepts_committed": self._accepts_committed,
        }


def _array(value: Any) -> Array:
    if hasattr(value, "detach"):  # a torch tensor, on any device and of any precision
        value = value.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):  # too large is infinite, which the robot refuses
        return np.asarray(() if value is None else value, np.float32)
