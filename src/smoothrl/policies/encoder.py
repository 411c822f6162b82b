"""A frozen image model from transformers, as a source of embeddings."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError, describe
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Array
from smoothrl.perception import images
from smoothrl.policies.precision import torch_device

DEFAULT_ENCODER = "facebook/dinov2-small"

# For a model that states no normalisation of its own.
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class FrozenEncoder:
    """A model from the Hugging Face hub or a folder, with its own normalisation of pixels."""

    def __init__(self, name: str, size: int, device: str) -> None:
        transformers = optional("transformers", f"the image encoder {name}", "transformers")
        self._size = size
        self._device = torch_device(device)
        transformers.utils.logging.disable_progress_bar()
        try:
            model = transformers.AutoModel.from_pretrained(name, use_safetensors=True)
        except Exception as error:
            raise InputError(
                f"cannot load the image encoder {name}: {describe(error)[:300]}; "
                "name a model on the Hugging Face hub, or a folder"
            ) from error
        model = getattr(model, "vision_model", model)
        self.network: Any = model.float().eval().requires_grad_(False).to(self._device)
        stated = {}
        with contextlib.suppress(OSError):
            stated, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        self._mean = np.array(stated.get("image_mean") or _IMAGENET_MEAN, np.float32)
        self._std = np.array(stated.get("image_std") or _IMAGENET_STD, np.float32)
        self._options = {}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self._options["interpolate_pos_encoding"] = True

    def embed(self, pictures: Sequence[images.Pixels]) -> Array:
        """B images of any size and layout to (B, N, D)."""
        import torch

        size = (self._size, self._size)
        rgb = np.stack([images.resize(images.to_rgb(picture), size) for picture in pictures])
        pixels = torch.from_numpy((images.to_float(rgb) - self._mean) / self._std)
        with torch.inference_mode():
            inputs = pixels.permute(0, 3, 1, 2).to(self._device)
            output = self.network(pixel_values=inputs, **self._options).last_hidden_state
        if output.ndim == 4:  # a convolutional network's (B, D, h, w)
            output = output.flatten(2).transpose(1, 2)
        embeddings: Array = output.float().cpu().numpy()
        return embeddings
