"""From a base's answer to a decision. The robot and a server that applies a head share this."""

from typing import Any

import numpy as np

from smoothrl.control.head import Head
from smoothrl.control.scheduler import Seam
from smoothrl.control.seams import smooth_seam
from smoothrl.core.direct_spec import DirectSpec
from smoothrl.core.head_spec import HISTORY_DECAY, HeadSpec
from smoothrl.core.interfaces import Array, Message
from smoothrl.core.ledger import Decision
from smoothrl.core.observation import Observation, state_of


def decide(
    head: Head,
    answer: Message,
    observation: Observation,
    committed: Array | None,
    seam: Seam | None,
    earlier: Decision | None,
    rejoining: int = 0,
) -> Decision:
    """Bound the reference, smooth its seam, and only then have the head correct it.

    `rejoining` is a number of frames over which every dimension is smoothed, after a takeover.
    """
    spec = head.spec
    reference = spec.bounded(answer["actions"])
    previous = seam.correction[-1] if seam else np.zeros_like(reference[0])
    if earlier and spec.ramps_speed and previous.any():
        previous = spec.pace(earlier.correction)
    if seam and (frames := spec.seam_frames or rejoining):
        lead_in = seam.reference + seam.correction * spec.absorbs_corrections
        smoothed = smooth_seam(reference, seam.row, lead_in, frames, spec.is_delta)
        dims = slice(None) if rejoining else spec.dims
        reference[:, dims] = spec.bounded(smoothed)[:, dims]
    decision = Decision(
        frame=0,
        latency_ns=0,
        state=state_of(observation),
        features=answer["features"],
        committed=reference[: spec.budget] if committed is None else committed,
        reference=reference,
        previous=previous,
        history=previous + np.float32(HISTORY_DECAY) * (earlier.history if earlier else 0),
        correction=np.zeros(0, np.float32),
        observation=observation,
        embeddings=answer["embeddings"],
    )
    decision.correction = head.correct(decision)
    return decision


def decide_directly(
    head: Head,
    answer: Message,
    observation: Observation,
    committed: Array | None,
    frame: int,
    legal: Any = None,
) -> Decision:
    """For a head that chooses. Its action is the reference, from the first row to the last."""
    spec = head.spec
    assert isinstance(spec, DirectSpec)
    features, advice = answer["features"], None
    if spec.is_advised:
        row = min(spec.budget if frame else 0, len(answer["actions"]) - 1)
        advice = spec.encoded(spec.bounded(answer["actions"][row]))
        features = np.concatenate([features, advice])
    nothing = np.zeros(len(spec.residual_bound), np.float32)
    is_masked = spec.choices and np.shape(legal) == (spec.choices,) and np.any(legal)
    decision = Decision(
        frame=frame,
        latency_ns=0,
        state=state_of(observation),
        features=features,
        committed=np.tile(nothing, (spec.budget, 1)) if committed is None else committed,
        reference=nothing,
        previous=nothing,
        history=nothing,
        correction=nothing[None],
        legal=np.array(legal, bool).astype(np.float32) if is_masked else None,
        observation=observation,
        embeddings=answer["embeddings"],
    )
    decision.reference = np.tile(head.choose(decision, advice), (spec.rows, 1))
    return decision


def fault_in(answer: Message, observation: Observation, spec: HeadSpec) -> str | None:
    """Why an answer must not run, if it must not."""
    if "error" in answer:
        return str(answer["error"])
    actions, features, state = answer["actions"], answer["features"], state_of(observation)
    size, rows = len(spec.residual_bound), spec.budget + spec.stride
    advice = 0
    if isinstance(spec, DirectSpec):
        rows, advice = 0, spec.action_size * spec.is_advised
        if bool(actions.size) != spec.is_advised:
            return "the base returns actions only some of the time, or did not in training"
    elif not actions.size:
        return "the base returned no 'actions'; to learn on its features, use ppo or dqn"
    if actions.size and actions.shape[1] != size:
        return (
            f"the base's actions have size {actions.shape[1]} (a chunk of shape {actions.shape}), "
            f"but the robot's action space has size {size}; make them match, or choose the "
            "robot's with model.actions.columns"
        )
    if len(actions) < rows:
        return (
            f"the base's chunk has {len(actions)} rows, but timing.budget + timing.stride is "
            f"{spec.budget} + {spec.stride} = {rows}; lengthen the chunk, or set "
            f"timing.budget={len(actions) // 2} timing.stride={max(len(actions) // 2, 1)}"
        )
    parts = {f"base's {name}": answer[name] for name in ("actions", "features", "embeddings")}
    for name, values in {**parts, "robot's state": state}.items():
        if not np.isfinite(values).all():
            return f"there is a NaN or an infinity in the {name}"
    sizes = {
        "state": (spec.state_size, len(state)),
        "features": (spec.feature_size, len(features) + advice),
        "embeddings": (spec.embedding_shape, answer["embeddings"].shape),
    }
    for name, (expected, found) in sizes.items():
        if expected != found:
            return f"the size of the {name} is {found}, and the head was built for {expected}"
    return None
