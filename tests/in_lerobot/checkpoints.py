"""LeRobot's own policies, tiny and with random weights, saved as lerobot-train saves them."""

from functools import cached_property, partial
from importlib import import_module

import numpy as np
import tokenizers
import torch
import transformers as hf
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

STATE, CAMERA, TASK, SIDE = "observation.state", "observation.images.front", "lift the arm", 64

_LAYER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
_TOWER = _LAYER | {"num_attention_heads": 2}
_MARKS = ["<pad>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_MARKS += ["<img>", "</img>", "<IMG_CONTEXT>"]
_CHAT = (
    "{% for m in messages %}{% for c in m.content %}{% if c.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ c.text }}{% endif %}"
    "{% endfor %}{% endfor %}"
)
_RESNET = {"pretrained_backbone_weights": None}


def frame(index, size=3):
    rng = np.random.default_rng(index)
    image = rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    return {STATE: rng.uniform(-9, 9, size).astype(np.float32), CAMERA: image}


class Reference:
    """A checkpoint as LeRobot's own loop runs it, with none of our code."""

    def __init__(self, path):
        config = PreTrainedConfig.from_pretrained(path)
        self.policy = get_policy_class(config.type).from_pretrained(path, config=config)
        self.pre, self.post = make_pre_post_processors(config, path)
        (self._camera,) = config.image_features

    def act(self, seen, copies=1):
        """(copies, A)"""
        arrays = {STATE: np.array(seen[STATE]), self._camera: np.array(seen[CAMERA])}
        given = prepare_observation_for_inference(dict(arrays), torch.device("cpu"))
        batch = {key: torch.cat([given[key]] * copies) for key in arrays}
        inputs = self.pre(batch | {"task": [TASK] * copies})
        return self.post(self.policy.select_action(inputs)).float().numpy()

    def chunk(self, frames, rows, copies=1):
        """(copies, rows, A): what a policy that plans every `rows` frames plans at the last one.

        It is shown every frame in turn, and its noise is seeded with 0 at the last.
        """
        self.policy.reset()
        for seen in [frames[0]] * (-(len(frames) - 1) % rows) + frames[:-1]:
            self.act(seen, copies)
        torch.manual_seed(0)
        return np.stack([self.act(frames[-1], copies) for _ in range(rows)], axis=1)


class Checkpoints:
    """Each kind has a method that gives its config's options, and makes the backbone they name."""

    def __init__(self, folder, patch):
        self._folder, self._patch = folder, patch

    def saved(self, kind, size=3, statistics=None, camera=CAMERA, **options):
        """The folder of a checkpoint for `size` joints and one camera."""
        folder = self._folder / "-".join([kind, camera, *options, *["given"] * bool(statistics)])
        if folder.exists():
            return str(folder)
        torch.manual_seed(0)
        config = make_policy_config(
            kind,
            device="cpu",
            input_features={
                STATE: PolicyFeature(FeatureType.STATE, (size,)),
                camera: PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)),
            },
            output_features={"action": PolicyFeature(FeatureType.ACTION, (size,))},
            **getattr(self, kind)() | options,
        )
        processors = make_pre_post_processors(config, dataset_stats=statistics or _statistics(size))
        policy = get_policy_class(kind)(config)
        with torch.no_grad():  # some layers start at zero, and would hide their inputs
            for parameter in policy.parameters():
                parameter += 0.05 * torch.randn_like(parameter) * (not parameter.any())
        for part in (policy, *processors):
            part.save_pretrained(folder)
        return str(folder)

    def act(self):
        sizes = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "use_vae": False}
        return _RESNET | sizes | {"chunk_size": 8, "n_action_steps": 8}

    def diffusion(self):
        sizes = {"down_dims": (16, 32), "num_inference_steps": 3}
        return _RESNET | sizes | {"n_obs_steps": 2, "horizon": 16, "n_action_steps": 8}

    def vqbet(self):
        sizes = {f"gpt_{name}_dim": 32 for name in ("input", "output", "hidden")}
        return _RESNET | sizes | {"gpt_n_layer": 1, "crop_shape": None}

    def tdmpc(self):
        sizes = {"mlp_dim": 32, "n_gaussian_samples": 16, "n_pi_samples": 4, "n_elites": 4}
        return sizes | {"n_action_repeats": 1, "n_action_steps": 4}

    def gaussian_actor(self):
        return {"latent_dim": 32}

    def multi_task_dit(self):
        text = _TOWER | {"vocab_size": 300, "eos_token_id": 0, "bos_token_id": 0}
        vision = _TOWER | {"image_size": SIDE}
        clip = self._backbone("clip", hf.CLIPModel, text_config=text, vision_config=vision)
        names = {"vision_encoder_name": clip, "text_encoder_name": clip, "image_crop_shape": None}
        sizes = {"hidden_dim": 32, "num_layers": 1, "num_inference_steps": 3}
        return names | sizes | {"horizon": 16, "n_action_steps": 8}

    def smolvla(self):
        name, folder = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct", self._folder / "smolvlm"
        config = hf.AutoConfig.from_pretrained(name)
        heads = {"num_key_value_heads": 2, "head_dim": 16, "num_hidden_layers": 2}
        config.text_config.update(_TOWER | heads)
        config.vision_config.update(_TOWER | {"image_size": SIDE})
        for part in (config, hf.AutoProcessor.from_pretrained(name)):
            part.save_pretrained(folder)
        sizes = {"num_steps": 3, "num_vlm_layers": 2, "resize_imgs_with_padding": (SIDE, SIDE)}
        return sizes | {"vlm_model_name": str(folder), "chunk_size": 16, "n_action_steps": 16}

    def pi0(self, kind="pi0"):
        """Its sizes and its tokenizer's name are written in its source, so they are replaced."""
        module = import_module(f"lerobot.policies.{kind}.modeling_{kind}")
        from lerobot.policies.pi_gemma import PaliGemmaForConditionalGenerationWithPiGemma as Whole
        from lerobot.processor import TokenizerProcessorStep

        def small(config):
            config.vision_config.update(_TOWER | {"projection_dim": 16})
            return Whole(config=config)

        def tokenizer(tokenizer_name, **options):
            return TokenizerProcessorStep(tokenizer_name=self._tokenizer_folder, **options)

        self._patch.setattr(module, Whole.__name__, small)
        self._patch.setattr(
            module, "get_gemma_config", lambda _: module.GemmaConfig(16, 1, 16, 8, 1, 8)
        )
        self._patch.setattr(
            f"lerobot.policies.{kind}.processor_{kind}.TokenizerProcessorStep", tokenizer
        )
        sizes = {"image_resolution": (28, 28), "num_inference_steps": 3}
        return sizes | {"chunk_size": 16, "n_action_steps": 16}

    def pi05(self):
        return self.pi0("pi05")

    def xvla(self):
        vision = {"model_type": "florence_vision", "embed_dim": [16] * 4, "projection_dim": 32}
        vision |= {"depths": [1] * 4, "num_heads": [2] * 4, "num_groups": [2] * 4, "window_size": 2}
        text = {"d_model": 32, "vocab_size": 300}
        for side in ("encoder", "decoder"):
            text |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
        return {
            "florence_config": {"vision_config": vision, "text_config": text},
            "tokenizer_name": self._tokenizer_folder,
            "hidden_size": 32,
            "depth": 1,
            "num_heads": 2,
            "num_denoising_steps": 3,
            "action_mode": "auto",
            "chunk_size": 8,
            "n_action_steps": 8,
        }

    def evo1(self):
        backbone = self._backbone(
            "internvl",
            hf.InternVLModel,
            text_config=_TOWER | {"num_key_value_heads": 2, "vocab_size": 300},
            vision_config=_TOWER | {"image_size": (56, 56)},
            image_seq_length=4,
            image_token_id=_MARKS.index("<IMG_CONTEXT>"),
        )
        return {
            "vlm_model_name": backbone,
            "vlm_dtype": "float32",
            "image_resolution": (56, 56),
            "embed_dim": 32,
            "hidden_dim": 32,
            "state_hidden_dim": 32,
            "num_layers": 1,
            "num_inference_timesteps": 3,
            "chunk_size": 16,
            "n_action_steps": 16,
        }

    def eo1(self):
        vision = {"fullatt_block_indexes": [0]}
        images, videos = hf.Qwen2VLImageProcessor(), hf.Qwen2VLVideoProcessor()
        processor = partial(hf.Qwen2_5_VLProcessor, images, video_processor=videos)
        backbone = self._qwen("qwen2", hf.Qwen2_5_VLForConditionalGeneration, vision, processor)
        return {"vlm_base": backbone, "num_denoise_steps": 3}

    def vla_jepa(self):
        return {
            "qwen_model_name": self._qwen3,
            "torch_dtype": "float32",
            "gripper_dim": 2,
            "enable_world_model": False,
            "action_hidden_size": 32,
            "action_num_layers": 2,
            "action_num_heads": 2,
            "action_attention_head_dim": 16,
        }

    def groot(self):
        from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config

        attention = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16}
        config = GR00TN17Config(
            model_name=self._qwen3,
            dtype="float32",
            model_dtype="float32",
            backbone_embedding_dim=32,
            hidden_size=32,
            input_embedding_dim=32,
            vl_self_attention_cfg=None,
            diffusion_model_cfg=GR00TN17Config().diffusion_model_cfg
            | attention
            | {"output_dim": 32},
        )
        GR00TN17(config).save_pretrained(base := self._folder / "n1.7")
        self._patch.setattr(
            "lerobot.policies.groot.processor_groot.GROOT_N1_7_BACKBONE_MODEL", self._qwen3
        )
        return {"base_model_path": str(base), "use_bf16": False}

    @cached_property
    def _qwen3(self):
        vision = {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
        images, videos = hf.Qwen2VLImageProcessor(patch_size=16), hf.Qwen3VLVideoProcessor()
        processor = partial(hf.Qwen3VLProcessor, images, video_processor=videos)
        return self._qwen("qwen3", hf.Qwen3VLForConditionalGeneration, vision, processor)

    def _qwen(self, name, model, vision, processor):
        rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
        text = {"num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope}
        sizes = {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
        marks = ("vision_start", "vision_end", "image", "video")
        folder = self._backbone(
            name,
            model,
            text_config=_TOWER | text | {"vocab_size": 400},
            vision_config=_LAYER | sizes | vision,
            **{f"{mark}_token_id": i + 1 for i, mark in enumerate(marks)},
        )
        processor(tokenizer=self._tokenizer, chat_template=_CHAT).save_pretrained(folder)
        return folder

    def _backbone(self, name, model, **config):
        for part in (model(model.config_class(**config)), self._tokenizer):
            part.save_pretrained(self._folder / name)
        return str(self._folder / name)

    @cached_property
    def _tokenizer(self):
        """One token for each byte."""
        words = [*_MARKS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
        made = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
        made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
        made.add_special_tokens(_MARKS)
        return hf.PreTrainedTokenizerFast(
            tokenizer_object=made, pad_token="<pad>", chat_template=_CHAT
        )

    @cached_property
    def _tokenizer_folder(self):
        self._tokenizer.save_pretrained(self._folder / "tokenizer")
        return str(self._folder / "tokenizer")


def _statistics(size):
    figures = {"mean": 3.0, "std": 6.0, "min": -30.0, "max": 40.0, "q01": -20.0, "q99": 30.0}
    joints = {name: value + torch.arange(size) for name, value in figures.items()}
    pixels = {"mean": torch.full((3, 1, 1), 0.4), "std": torch.full((3, 1, 1), 0.2)}
    return {STATE: joints, "action": dict(joints), CAMERA: pixels}
