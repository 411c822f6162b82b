"""Loading a LeRobot checkpoint, and refusing one that LeRobot would load only in part."""

from dataclasses import replace
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message

_LEAST_SPREAD = 1e-6  # below this, a dimension counts as constant
_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


def load_policy(config: Any, path: str, allow_missing: bool) -> Any:
    """A PEFT checkpoint holds an adapter, and names the checkpoint that it adapts."""
    if not config.use_peft:
        return _with_weights(config, path, allow_missing)
    peft = optional("peft", "a checkpoint with an adapter", '"lerobot[peft]"')
    adapted = peft.PeftConfig.from_pretrained(path).base_model_name_or_path
    policy = _with_weights(config, adapted, allow_missing)
    return peft.PeftModel.from_pretrained(policy, path).merge_and_unload().eval()


def _with_weights(config: Any, path: str, allow_missing: bool) -> Any:
    """LeRobot leaves a missing tensor random, and its pi0 family every tensor of a broken file."""
    from lerobot.policies.factory import get_policy_class

    shapes: Message = {}

    class Policy(get_policy_class(config.type)):  # type: ignore[misc]
        """Notes the shape of each tensor that the checkpoint supplies."""

        def load_state_dict(self, state_dict: Message, *arguments: Any, **options: Any) -> Any:
            shapes.update({name: tensor.shape for name, tensor in state_dict.items()})
            return super().load_state_dict(state_dict, *arguments, **options)

    policy = Policy.from_pretrained(path, config=config)
    if allow_missing or (config.type == "groot" and not shapes):  # transformers loads NVIDIA's own
        return policy
    tensors = policy.state_dict()
    # By address, since a file has tied tensors under one of their names.
    filled = {t.data_ptr() for name, t in tensors.items() if shapes.get(name) == t.shape}
    if missing := [name for name, t in tensors.items() if t.numel() and t.data_ptr() not in filled]:
        raise InputError(
            f"{path} has no weights for {len(missing)} of its policy's {len(tensors)} tensors, "
            f"such as '{missing[0]}', so they would be random; copy or save the checkpoint again, "
            "or set model.kwargs.allow_missing=true if the policy does not use them"
        )
    return policy


def trained_inputs(config: Any, steps: list[Any]) -> Message:
    """The features that it was last trained on.

    A fine-tuned checkpoint's config keeps its base's sizes. Its statistics are its own dataset's.
    """
    features = dict(config.input_features)
    for step in steps:
        for key, figures in (getattr(step, "stats", None) or {}).items():
            if key not in features or len(features[key].shape) != 1:
                continue
            # The count is a single number, and so is a figure that serves every dimension.
            size = max((np.prod(np.shape(figure)) for figure in figures.values()), default=1)
            if size > 1:
                features[key] = replace(features[key], shape=(int(size),))
    return features


def checked_statistics(steps: list[Any], allow_constant: bool) -> Message:
    """LeRobot passes a feature through unnormalised if it has no statistics. Refuse that."""
    statistics: Message = {}
    for step in steps:
        if hasattr(step, "norm_map"):
            statistics |= step.stats or {}
            for key, feature in step.features.items():
                _check_feature(step, key, feature, allow_constant)
    return statistics


def _check_feature(step: Any, key: str, feature: Any, allow_constant: bool) -> None:
    mode = getattr(step.norm_map.get(feature.type), "value", "IDENTITY")
    if mode not in _STATISTICS:
        return
    names = _STATISTICS[mode]
    stored = (step.stats or {}).get(key, {})
    if not all(name in stored for name in names):
        raise InputError(
            f"the checkpoint has no normalisation statistics ({' and '.join(names)}) for "
            f"'{key}'; save its processors with the dataset's"
        )
    first, second = (np.ravel(stored[name]) for name in names)
    spread = second if mode == "MEAN_STD" else second - first
    constant = np.flatnonzero(~(spread > _LEAST_SPREAD))  # written so that NaN counts too
    if len(constant) and feature.type != "ACTION" and not allow_constant:
        raise InputError(
            f"dimension {constant[0]} of '{key}' never varied in the checkpoint's data, so "
            "normalising it divides by almost zero; correct the statistics, or set "
            "model.kwargs.allow_constant=true if it is just as constant on this robot"
        )


def state_range(statistics: Message) -> Message:
    for low, high in (("min", "max"), ("q01", "q99")):
        if low in statistics and high in statistics:
            return {
                "state_low": np.ravel(statistics[low]),
                "state_high": np.ravel(statistics[high]),
            }
    if "mean" in statistics and "std" in statistics:
        mean = np.ravel(statistics["mean"])
        std = np.ravel(statistics["std"])
        return {"state_low": mean - 3 * std, "state_high": mean + 3 * std}
    return {}
