"""Whether a base's answer may run. The robot and a server that applies a head share this."""

import numpy as np

from smoothrl.core.arrays import is_finite
from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import LEAST_NORM
from smoothrl.records.inference import Answer
from smoothrl.records.spec import HeadSpec


def fault_in(answer: Answer, observation: Observation, spec: HeadSpec) -> str | None:
    """Why an answer must not run, if it must not."""
    state = spec.reads.state(observation)
    if fault := _fault_in_shape(answer["actions"], spec):
        return fault
    if not is_finite(state):  # before the answer's numbers, since the base may have read it too
        return spec.reads.not_finite(observation)
    return _fault_in_numbers(answer, spec) or _fault_in_sizes(answer, state, spec)


def _fault_in_shape(actions: Array, spec: HeadSpec) -> str | None:
    if spec.corrects and not actions.size:
        return "the base returned no 'actions'; to learn on its features, use ppo or dqn"
    if not spec.corrects and bool(actions.size) != spec.is_advised:
        return "the base returns actions only some of the time, or did not in training"
    size = len(spec.residual_bound)
    if actions.size and actions.shape[1] != size:
        return (
            f"the base's actions have size {actions.shape[1]} (a chunk of shape {actions.shape}), "
            f"but the robot's action space has size {size}; make them match, or choose the "
            "robot's with model.actions.columns"
        )
    rows = spec.budget + spec.stride
    if spec.corrects and len(actions) < rows:
        return (
            f"the base's chunk has {len(actions)} rows, but timing.budget + timing.stride is "
            f"{spec.budget} + {spec.stride} = {rows}; lengthen the chunk, or set "
            f"timing.budget={len(actions) // 2} timing.stride={max(len(actions) // 2, 1)}"
        )
    return None


def _fault_in_numbers(answer: Answer, spec: HeadSpec) -> str | None:
    for name in ("actions", "features", "embeddings"):
        if answer[name].size and not is_finite(answer[name]):
            return f"there is a NaN or an infinity in the base's {name}"
    if not answer["actions"].size:
        return None
    chunks = answer.get("candidates", answer["actions"])
    for dims in spec.space.rotations:
        if np.linalg.norm(chunks[..., dims], axis=-1).min() < LEAST_NORM:
            return f"the base's quaternion at dimension {dims.start} is zero, which is no rotation"
    return None


def _fault_in_sizes(answer: Answer, state: Array, spec: HeadSpec) -> str | None:
    feature_size = len(answer["features"])
    if spec.is_advised and not spec.corrects:  # the base's own action is among the features
        feature_size += spec.action_size
    sizes = {
        "state": (spec.state_size, len(state)),
        "features": (spec.feature_size, feature_size),
        "embeddings": (spec.embedding_shape, answer["embeddings"].shape),
    }
    for name, (expected, found) in sizes.items():
        if expected != found:
            return f"the size of the {name} is {found}, and the head was built for {expected}"
    return None
