"""Whether a base's answer may run. The robot and a server that applies a head share this."""

import numpy as np

from smoothrl.core.arrays import is_finite
from smoothrl.core.protocols import Message
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import LEAST_NORM
from smoothrl.records.spec import HeadSpec


def fault_in(answer: Message, observation: Observation, spec: HeadSpec) -> str | None:
    """Why an answer must not run, if it must not."""
    if "error" in answer:
        return str(answer["error"])
    actions, features, state = answer["actions"], answer["features"], spec.reads.state(observation)
    size, rows = len(spec.residual_bound), spec.budget + spec.stride
    advice = 0
    if not spec.corrects:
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
    if not is_finite(state):  # first, since the base may have read it too
        return spec.reads.not_finite(observation)
    for name in ("actions", "features", "embeddings"):
        if answer[name].size and not is_finite(answer[name]):
            return f"there is a NaN or an infinity in the base's {name}"
    for dims in spec.space.rotations if actions.size else ():
        chunks = np.asarray(answer.get("candidates", actions))
        if np.linalg.norm(chunks[..., dims], axis=-1).min() < LEAST_NORM:
            return f"the base's quaternion at dimension {dims.start} is zero, which is no rotation"
    sizes = {
        "state": (spec.state_size, len(state)),
        "features": (spec.feature_size, len(features) + advice),
        "embeddings": (spec.embedding_shape, answer["embeddings"].shape),
    }
    for name, (expected, found) in sizes.items():
        if expected != found:
            return f"the size of the {name} is {found}, and the head was built for {expected}"
    return None
