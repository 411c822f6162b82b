"""A LeRobot checkpoint as a base, with its own pre- and post-processors."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Array, Message
from smoothrl.perception import images
from smoothrl.perception.observation import HISTORY, Observation, flatten, form_of, is_image
from smoothrl.policies.lerobot.checkpoint import (
    checked_statistics,
    load_policy,
    state_range,
    trained_inputs,
)
from smoothrl.policies.lerobot.inputs import sources, unused_cameras
from smoothrl.policies.precision import torch_device

_STATE = "observation.state"
# With one of these set, the postprocessor changes actions in a way that the preprocessor does not
# undo, so committed actions cannot be put in the model's own terms.
_ONE_WAY = ("action_decode_transform", "binarize_gripper", "joint_signs")
_RESIZES = ("resize_imgs_with_padding", "image_resolution")  # with one set, any size will do
_TAKE_NOISE = ("smolvla", "pi0", "pi05")  # flow policies, whose chunk follows from their noise


class LeRobotBase:
    """A LeRobot policy that remembers nothing between calls, so that it can serve many robots.

    `prefix` gives the committed actions to a policy that supports real-time chunking.
    `absent_cameras` names cameras of the checkpoint that a policy which masks them may do without.
    """

    def __init__(
        self,
        path: str,
        device: str = "auto",
        prefix: bool = True,
        allow_constant: bool = False,
        allow_missing: bool = False,
        absent_cameras: Sequence[str] = (),
    ) -> None:
        optional("lerobot", "a LeRobot checkpoint", "lerobot (on Python 3.12 or newer)")
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import make_pre_post_processors
        from lerobot.utils.import_utils import register_third_party_plugins

        register_third_party_plugins()
        if Path(path, "pretrained_model").is_dir():
            path = str(Path(path, "pretrained_model"))
        config = PreTrainedConfig.from_pretrained(path)
        self._config = config
        if config.type == "lingbot_va":
            raise InputError(
                "lingbot_va remembers the episode on the premise that each of its chunks ran whole "
                "and unchanged, and here chunks overlap and are corrected; use another policy"
            )
        config.device = torch_device(device)
        config.pretrained_path = Path(path)
        if getattr(config, "pretrained_backbone_weights", None):
            config.pretrained_backbone_weights = None  # the checkpoint replaces them anyway
        self.policy = load_policy(config, path, allow_missing)
        self._pre, self._post = make_pre_post_processors(
            config,
            path,
            preprocessor_overrides={"device_processor": {"device": config.device}},
            postprocessor_overrides={"device_processor": {"device": "cpu"}},
        )
        takes_prefix = prefix and _takes_prefix(self.policy)
        if takes_prefix:
            _enable_real_time_chunking(self.policy, config)

        steps = self._pre.steps
        renamed = {new: old for s in steps for old, new in getattr(s, "rename_map", {}).items()}
        features = trained_inputs(config, steps)
        self._inputs = {renamed.get(key, key): feature for key, feature in features.items()}
        self._queued = _frames_queued(self.policy)
        statistics = checked_statistics([*steps, *self._post.steps], allow_constant)
        self._optional: set[str] = set()  # inputs
        if hasattr(config, "empty_cameras"):  # such a policy masks a camera that it is not given
            self._optional = unused_cameras(config.image_features, renamed, statistics)
            self._optional |= set(sources(self._inputs, absent_cameras))
        self.metadata = self._described(takes_prefix, statistics)
        self._embeddings: Any = None
        self._tap_embeddings()
        if config.type == "tdmpc" and config.image_features:
            _name_the_camera(self.policy)

    def _described(self, takes_prefix: bool, statistics: Message) -> Message:
        config = self._config
        metadata = {
            "accepts_committed": takes_prefix,
            "action_names": getattr(config, "action_feature_names", None),
            "inputs": {key: {"shape": list(f.shape)} for key, f in self._inputs.items()},
            **state_range(statistics.get(_STATE, {})),
        }
        if config.type in _TAKE_NOISE:
            metadata["noise_shape"] = [config.chunk_size, config.max_action_dim]
        if self._queued > 1:
            metadata["observation_delta_indices"] = list(range(1 - self._queued, 1))
        return metadata

    def conform(self, obs: Observation) -> Observation:
        """Find each input by its full name or its last word, with images as float (C, h, w)."""
        flat = flatten(obs)
        frame: Observation = {"task": str(obs.get("prompt", obs.get("task", "")))}
        found = sources(self._inputs, flat)
        for key, feature in self._inputs.items():
            if key in found:
                frame[key] = self._conformed(key, flat[found[key]], feature)
            elif key not in self._optional:
                raise RequestError(self._lack(key, flat))
        return frame

    def keys_taken(self, flat: Observation) -> list[str]:
        return [*sources(self._inputs, flat).values(), "prompt", "task"]

    def trainable(self) -> Any:
        from smoothrl.policies.lerobot.training import TrainableLeRobot

        return TrainableLeRobot(self.policy, self._pre, self._post, [*self._inputs], self._queued)

    def infer(self, obs: Observation) -> Message:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[Observation]) -> list[Message]:
        """One call to the policy takes one set of cameras, and one length of prefix."""
        groups = defaultdict(list)
        for i, obs in enumerate(batch):
            prefix_rows = len(obs.get("committed_actions", ()))
            groups[frozenset(obs), prefix_rows].append(i)
        results: dict[int, Message] = {}
        for rows in groups.values():
            results |= zip(rows, self._predict([batch[i] for i in rows]), strict=True)
        return [results[i] for i in range(len(batch))]

    def _lack(self, key: str, flat: Observation) -> str:
        text = (
            f"the checkpoint needs '{key}', and the observation has "
            f"{', '.join(list(flat)[:16]) or 'nothing'}; map it in model.inputs"
        )
        if self._inputs[key].type == "VISUAL" and hasattr(self._config, "empty_cameras"):
            text += ", or if it was trained without it, list it in model.kwargs.absent_cameras"
        return text

    def _conformed(self, key: str, given: Any, feature: Any) -> Array:
        value = given
        shape = tuple(feature.shape)
        is_camera = feature.type == "VISUAL"
        if is_camera and is_image(value) and value.ndim < 4:
            value = images.to_float(images.to_hwc(value)).transpose(2, 0, 1)
            if not 0 <= value.min() <= value.max() <= 1:
                raise RequestError(f"'{key}' must be uint8, or floats from 0 to 1")
            if any(getattr(self._config, setting, 0) for setting in _RESIZES):
                shape = (shape[0], *value.shape[1:])
        if np.shape(value) != shape or form_of(value) == "text":
            problem = f"'{key}' is {form_of(given)}, and the checkpoint takes {shape}"
            if is_camera:
                problem += f"; in model.inputs, give it size: {list(shape[1:])}"
            raise RequestError(problem)
        return np.asarray(value, np.float32, order="C")

    def _predict(self, batch: list[Observation]) -> list[Message]:
        import torch

        with torch.no_grad():  # not inference mode: guidance turns autograd back on
            self.policy.reset()  # one model serves many robots, so it must remember none
            if self._queued:
                chunks = self._through_queues(batch)
            elif self._config.type == "gaussian_actor":  # it has no chunks
                chunks = self.policy.select_action(self._preprocessed(batch))[:, None]
            else:
                options = self._prefix(batch) if "committed_actions" in batch[0] else {}
                if "noise" in batch[0]:
                    noise = np.stack([obs["noise"] for obs in batch])
                    options["noise"] = torch.from_numpy(noise).to(self._config.device)
                chunks = self.policy.predict_action_chunk(self._preprocessed(batch), **options)
            chunks = self._post(chunks.float())
        embeddings = [None] * len(batch) if self._embeddings is None else self._embeddings
        return [{"actions": a, "embeddings": e} for a, e in zip(chunks, embeddings, strict=True)]

    def _through_queues(self, batch: list[Observation]) -> Any:
        """(B, H, A), from a policy that reads frames from queues that `select_action` fills."""
        import torch

        actions = self.policy._queues["action"]
        for earlier in zip(*(obs.get(HISTORY, ()) for obs in batch), strict=True):
            actions.append(None)  # while it has an action left, it only stores the frame
            self.policy.select_action(self._preprocessed(earlier))
        first = self.policy.select_action(self._preprocessed(batch))
        return torch.stack([first, *actions], dim=1)

    def _prefix(self, batch: list[Observation]) -> Message:
        """The preprocessor normalises the committed actions, as it does targets in training.

        That pass gives no inputs for the policy, since some write their targets into the prompt.
        """
        import torch

        committed = torch.from_numpy(np.stack([obs["committed_actions"] for obs in batch]))
        rows = committed.shape[1]
        prefix = self._preprocessed(batch, action=committed)["action"][:, :rows]  # less any padding
        if getattr(self._config, "adapt_to_pi_aloha", False):
            prefix = self.policy._pi_aloha_encode_actions_inv(prefix)
        lengths = {"inference_delay": rows, "execution_horizon": rows}
        return {"prev_chunk_left_over": prefix.clamp(-100, 100), **lengths}

    def _preprocessed(self, batch: Sequence[Observation], **targets: Any) -> Any:
        import torch

        keys = (key for key in self._inputs if key in batch[0])
        frame = {key: torch.from_numpy(np.stack([obs[key] for obs in batch])) for key in keys}
        inputs = self._pre({**frame, **targets, "task": [obs["task"] for obs in batch]})
        if targets:
            return inputs
        return {key: value for key, value in inputs.items() if key != "action"}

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


def _takes_prefix(policy: Any) -> bool:
    config = policy.config
    ignores_it = config.type == "groot" and config.use_relative_actions
    is_one_way = any(getattr(config, key, None) for key in _ONE_WAY)
    return bool(policy.supports_rtc()) and not (ignores_it or is_one_way)


def _enable_real_time_chunking(policy: Any, config: Any) -> None:
    from lerobot.policies.rtc.configuration_rtc import RTCConfig

    if not hasattr(config, "rtc_config"):  # GR00T has none, and needs none
        return
    if not getattr(config.rtc_config, "enabled", False):
        config.rtc_config = RTCConfig()
        policy.init_rtc_processor()


def _frames_queued(policy: Any) -> int:
    """Not the config's observation_delta_indices, which for some are the future that they learn."""
    policy.reset()
    queues = getattr(policy, "_queues", {})
    return max((queue.maxlen for key, queue in queues.items() if key != "action"), default=0)


def _name_the_camera(tdmpc: Any) -> None:
    """TD-MPC hands its encoder `observation.image`, which looks for the camera's own name."""
    (camera,) = tdmpc.config.image_features
    tdmpc.model._encoder.register_forward_pre_hook(
        lambda _, given: ({camera: given[0]["observation.image"], **given[0]},)
    )
