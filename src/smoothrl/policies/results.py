"""Reading what a base's `infer` and `infer_batch` return, and refusing what cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.perception.head_inputs import MAX_FEATURES

_LOGPROB_KEYS = ("action_logprob", "logprob", "log_prob")
_STACKED_KEYS = ("actions", "features", "embeddings", *_LOGPROB_KEYS)


@dataclass(frozen=True)
class BaseResult:
    """One answer of a base, in float32. An array that it did not give is empty."""

    actions: Array  # (H, the base's action size)
    features: Array  # (F,)
    embeddings: Array  # (..., N, D)
    logprob: Array | None
    version: int | str


def read_result(result: Any, may_be_empty: bool) -> BaseResult:
    """A base may give features or embeddings alone, for a head that chooses the action."""
    try:
        features = _array(result.get("features"))
        embeddings = _array(result.get("embeddings"))
        needs_actions = not (features.size or embeddings.size or may_be_empty)
        given_actions = result["actions"] if needs_actions else result.get("actions")
        actions = _array(given_actions)
        logprob = _logprob(result)
        version = result.get("version")
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise SmoothRLError(
            "the base's infer(obs) must return a dict whose 'actions' are an array of shape "
            f"(horizon, action size); it returned a {type(result).__name__} "
            f"({type(error).__name__}: {error})"
        ) from None
    if given_actions is None:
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
    if not isinstance(version, int | str):
        version = 0
    return BaseResult(actions, features.ravel(), embeddings, logprob, version)


def unstacked(results: Any, count: int) -> Any:
    """`infer_batch` returns a result for each observation, or one dict of stacked arrays."""
    if not isinstance(results, Mapping):
        return results
    stacked = [key for key in _STACKED_KEYS if key in results]
    return [{**results, **{key: results[key][row] for key in stacked}} for row in range(count)]


def _logprob(result: Any) -> Array | None:
    for key in _LOGPROB_KEYS:
        if result.get(key) is not None:
            return _array(result[key])
    return None


def _array(value: Any) -> Array:
    if value is None:
        return np.zeros(0, np.float32)
    if hasattr(value, "detach"):  # a torch tensor, on any device and of any precision
        value = value.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):  # too large is infinite, which the robot refuses
        return np.asarray(value, np.float32)
