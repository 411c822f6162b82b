"""A LeRobot checkpoint as a base, with its own pre- and post-processors."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.core import images
from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.imports import optional
from smoothrl.core.observation import Observation, flatten, form_of, is_image
from smoothrl.core.protocols import Message
from smoothrl.policies.precision import torch_device

_STATE = "observation.state"
_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


class LeRobotBase:
    """`prefix` gives the committed actions to a policy that supports real-time chunking."""

    def __init__(
        self, path: str, device: str = "auto", prefix: bool = True, allow_constant: bool = False
    ) -> None:
        optional("lerobot", "a LeRobot checkpoint", "lerobot (on Python 3.12 or newer)")
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import get_policy_class, make_pre_post_processors
        from lerobot.policies.rtc.configuration_rtc import RTCConfig

        path = str(inner) if (inner := Path(path, "pretrained_model")).is_dir() else path
        self._config = config = PreTrainedConfig.from_pretrained(path)
        config.device = torch_device(device)
        if getattr(config, "pretrained_backbone_weights", None):
            config.pretrained_backbone_weights = None  # the checkpoint replaces them anyway
        self.policy = get_policy_class(config.type).from_pretrained(path, config=config)
        self._pre, self._post = make_pre_post_processors(
            config,
            path,
            preprocessor_overrides={"device_processor": {"device": config.device}},
            postprocessor_overrides={"device_processor": {"device": "cpu"}},
        )
        takes_prefix = prefix and self.policy.supports_rtc()
        if takes_prefix and not getattr(config.rtc_config, "enabled", False):
            config.rtc_config = RTCConfig()
            self.policy.init_rtc_processor()

        steps = self._pre.steps
        renamed = {new: old for s in steps for old, new in getattr(s, "rename_map", {}).items()}
        self._inputs = {renamed.get(key, key): f for key, f in config.input_features.items()}
        statistics = _checked_statistics([*steps, *self._post.steps], allow_constant)
        self.metadata = {
            "accepts_committed": takes_prefix,
            "action_names": getattr(config, "action_feature_names", None),
            "inputs": {key: {"shape": list(f.shape)} for key, f in self._inputs.items()},
            **_range(statistics.get(_STATE, {})),
        }
        self._embeddings: Any = None
        self._tap_embeddings()

    def conform(self, obs: Observation) -> Observation:
        """Find each input by its full name or its last word, with images as float (C, h, w)."""
        flat, frame = flatten(obs), {"task": str(obs.get("prompt", obs.get("task", "")))}
        config = self._config
        keys = ("resize_imgs_with_padding", "image_resolution")
        resizes = any(getattr(config, key, 0) for key in keys)
        found = {key: _find(flat, key) for key in self._inputs}
        has_camera = any(is_image(value) for value in found.values())
        for key, feature in self._inputs.items():
            value, shape, is_camera = found[key], tuple(feature.shape), feature.type == "VISUAL"
            if value is None and is_camera and has_camera and hasattr(config, "empty_cameras"):
                continue  # these policies mask a camera that is not there
            if value is None:
                raise RequestError(
                    f"the checkpoint needs '{key}', and the observation has "
                    f"{', '.join(list(flat)[:16]) or 'nothing'}; map it in model.inputs"
                )
            if is_camera and is_image(value) and value.ndim < 4:
                value = images.to_float(images.to_hwc(value)).transpose(2, 0, 1)
                if not 0 <= value.min() <= value.max() <= 1:
                    raise RequestError(f"'{key}' must be uint8, or floats from 0 to 1")
                shape = (shape[0], *value.shape[1:]) if resizes else shape
            if np.shape(value) != shape or form_of(value) == "text":
                fix = f"; in model.inputs, give it size: {list(shape[1:])}" if is_camera else ""
                raise RequestError(
                    f"'{key}' is {form_of(found[key])}, and the checkpoint takes {shape}{fix}"
                )
            frame[key] = np.asarray(value, np.float32)  # type: ignore[assignment]
        return frame

    def keys_taken(self, flat: Observation) -> list[str]:
        names = {key: key for key in flat}
        return [*filter(None, (_find(names, key) for key in self._inputs)), "prompt", "task"]

    def infer(self, obs: Observation) -> Message:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[Observation]) -> list[Message]:
        """One call to the policy takes one length of prefix."""

        def prefix_length(i: int) -> int:
            return len(batch[i].get("committed_actions", ()))

        results: dict[int, Message] = {}
        by_prefix = sorted(range(len(batch)), key=prefix_length)
        for _, group in itertools.groupby(by_prefix, prefix_length):
            rows = list(group)
            results |= zip(rows, self._predict([batch[i] for i in rows]), strict=True)
        return [results[i] for i in range(len(batch))]

    def _predict(self, batch: list[Observation]) -> list[Message]:
        import torch

        frame: dict[str, Any] = {"task": [obs["task"] for obs in batch]}
        for key in batch[0].keys() - {"task"}:
            name = "action" if key == "committed_actions" else key
            frame[name] = torch.from_numpy(np.stack([obs[key] for obs in batch]))
        with torch.no_grad():  # not inference mode: guidance turns autograd back on
            # The preprocessor normalises the prefix, as it does targets in training.
            inputs, options = self._pre(frame), {}
            if (prefix := inputs.pop("action", None)) is not None:
                left_over = prefix.clamp(-100, 100)
                options = {"inference_delay": prefix.shape[1], "prev_chunk_left_over": left_over}
            # A request has one observation, so it is repeated.
            if (steps := self._config.n_obs_steps) > 1:
                for key in self._config.input_features.keys() & inputs.keys():
                    inputs[key] = torch.stack([inputs[key]] * steps, dim=1)
            self.policy.reset()  # one model serves many robots, so it must remember none
            chunks = self._post(self.policy.predict_action_chunk(inputs, **options).float())
        embeddings = [None] * len(batch) if self._embeddings is None else self._embeddings
        return [{"actions": a, "embeddings": e} for a, e in zip(chunks, embeddings, strict=True)]

    def _tap_embeddings(self) -> None:
        """Keep (B, N, D) from ACT's encoder, or from a vision-language policy's prefix."""
        model: Any = getattr(self.policy, "model", None)
        if self._config.type == "act":

            def keep(_: Any, __: Any, output: Any) -> None:
                self._embeddings = output.transpose(0, 1)

            model.encoder.register_forward_hook(keep)
        elif self._config.type in ("smolvla", "pi0", "pi05"):
            embed = model.embed_prefix

            def embed_and_keep(*arguments: Any, **options: Any) -> Any:
                output = embed(*arguments, **options)
                self._embeddings = output[0]
                return output

            model.embed_prefix = embed_and_keep


def _find(flat: Observation, key: str) -> Any:
    if key in flat:
        return flat[key]
    word = key.rpartition(".")[2]
    matches = [v for name, v in flat.items() if name.replace("/", ".").rpartition(".")[2] == word]
    return matches[0] if len(matches) == 1 else None


def _checked_statistics(steps: list[Any], allow_constant: bool) -> Message:
    """LeRobot passes a feature through unnormalised if it has no statistics. Refuse that."""
    statistics: Message = {}
    for step in (step for step in steps if hasattr(step, "norm_map")):
        statistics |= step.stats or {}
        for key, feature in step.features.items():
            mode = getattr(step.norm_map.get(feature.type), "value", "IDENTITY")
            if not (names := _STATISTICS.get(mode)):
                continue
            if not all(name in (step.stats or {}).get(key, {}) for name in names):
                raise InputError(
                    f"the checkpoint has no normalisation statistics ({' and '.join(names)}) for "
                    f"'{key}'; save its processors with the dataset's"
                )
            first, second = (np.ravel(step.stats[key][name]) for name in names)
            constant = np.flatnonzero(~((second if mode == "MEAN_STD" else second - first) > 1e-6))
            if len(constant) and feature.type != "ACTION" and not allow_constant:
                raise InputError(
                    f"dimension {constant[0]} of '{key}' never varied in the checkpoint's data, so "
                    "normalising it divides by almost zero; correct the statistics, or set "
                    "model.kwargs.allow_constant=true if it is just as constant on this robot"
                )
    return statistics


def _range(statistics: Message) -> Message:
    for low, high in (("min", "max"), ("q01", "q99")):
        if low in statistics and high in statistics:
            return {
                "state_low": np.ravel(statistics[low]),
                "state_high": np.ravel(statistics[high]),
            }
    if "mean" in statistics and "std" in statistics:
        mean, std = np.ravel(statistics["mean"]), np.ravel(statistics["std"])
        return {"state_low": mean - 3 * std, "state_high": mean + 3 * std}
    return {}
