"""Weights that bitsandbytes keeps in 8 or 4 bits, and that their layers read as plain tensors.

Each is a PyTorch parametrisation: the layer keeps its own code, and `.weight` unpacks the weight.
The layers of bitsandbytes would not do. They are only linear, and their `.weight` is the packed
bytes, which breaks a parent that reads it, as attention does.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from bitsandbytes import functional as bnb
from torch import Tensor, nn
from torch.nn.utils import parametrize

from smoothrl.core.errors import InputError
from smoothrl.core.memory import release_heap

# Not embeddings, where one look-up would unpack the whole table, nor recurrent layers, whose
# weights cuDNN reads by their address.
_LAYERS = (
    nn.Linear,
    nn.MultiheadAttention,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
_SPARED_SHARE = 0.02  # of all that could be quantised
_BLOCK = 64  # weights that share a scale
_MOST_PIXEL_CHANNELS = 4  # RGB and depth


class PackedWeight(nn.Module):
    """One weight's codes and scales. The blocks run over the flattened weight, of any width."""

    codes: Tensor
    scales: Tensor  # the largest magnitude in each block
    int8_levels: Tensor

    def __init__(self, weight: Tensor, precision: str) -> None:
        super().__init__()
        self.precision = precision
        self.shape = weight.shape
        levels = bnb.create_linear_map()  # type: ignore[no-untyped-call]
        self.register_buffer("int8_levels", levels.to(weight.device), persistent=False)
        for name, tensor in self.pack(weight).items():
            self.register_buffer(name, tensor)

    def pack(self, weight: Tensor) -> dict[str, Tensor]:
        flat = weight.detach().flatten().float()
        blocks = nn.functional.pad(flat, (0, -len(flat) % _BLOCK)).view(-1, _BLOCK)
        if self.precision == "int8":
            levels = self.int8_levels.to(blocks)
            codes, state = bnb.quantize_blockwise(blocks, levels, blocksize=_BLOCK)
        else:
            codes, state = bnb.quantize_4bit(blocks, blocksize=_BLOCK, quant_type="nf4")
        return {"codes": codes, "scales": state.absmax}

    def forward(self, placeholder: Tensor) -> Tensor:
        """The weight, in the dtype of the empty parameter that took its place."""
        scales = self.scales.float()  # `Module.to` converts them along with the parameters
        if self.precision == "int8":
            levels = self.int8_levels.float()
            blocks = bnb.dequantize_blockwise(
                self.codes, absmax=scales, code=levels, blocksize=_BLOCK
            )
        else:
            state = bnb.QuantState(  # type: ignore[no-untyped-call]
                scales,
                shape=torch.Size([len(scales), _BLOCK]),
                blocksize=_BLOCK,
                quant_type="nf4",
                dtype=torch.float32,
            )
            blocks = bnb.dequantize_4bit(self.codes, state)
        return blocks.flatten()[: self.shape.numel()].view(self.shape).to(placeholder.dtype)


@dataclass
class _Weight:
    """A parameter, as each module that holds it and its name there. A tied one has several."""

    holders: list[tuple[nn.Module, str]]

    @property
    def tensor(self) -> Tensor:
        module, name = self.holders[0]
        return module.get_parameter(name)

    @property
    def reads_pixels(self) -> bool:
        module, _ = self.holders[0]
        return isinstance(module, nn.Conv2d) and module.in_channels <= _MOST_PIXEL_CHANNELS

    @property
    def can_be_packed(self) -> bool:
        tensor = self.tensor
        if type(tensor) is not nn.Parameter:  # not yet initialised, or quantised by something else
            return False
        if not tensor.is_floating_point() or tensor.numel() == 0:
            return False
        return all(
            isinstance(module, _LAYERS) and name.endswith("weight") for module, name in self.holders
        )


def quantise(modules: Sequence[nn.Module], precision: str) -> None:
    """Replace the weights in place. `modules` has every module of the base, the inner ones too."""
    packed_before = [module for module in modules if isinstance(module, PackedWeight)]
    for packed in packed_before:
        if packed.precision != precision:
            raise InputError(
                f"the base's weights were rounded to {packed.precision} already; "
                f"make the base anew for {precision}"
            )
    weights = [weight for weight in _weights_of(modules) if weight.can_be_packed]
    if not weights and not packed_before:
        raise InputError(
            f"precision {precision} applies to the linear, attention and convolution layers of "
            "torch.nn, and the base has none (TorchScript hides them); use fp32, fp16 or bf16"
        )
    total = sum(weight.tensor.numel() for weight in weights)
    total += sum(packed.shape.numel() for packed in packed_before)
    with torch.inference_mode(False):
        for weight in _less_the_sensitive(weights, spared=_SPARED_SHARE * total):
            _pack(weight, precision)
    _release_originals(modules)


def _weights_of(modules: Sequence[nn.Module]) -> list[_Weight]:
    holders = defaultdict(list)
    for module in modules:
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            holders[id(parameter)].append((module, name))
    return [_Weight(tied) for tied in holders.values()]


def _less_the_sensitive(weights: list[_Weight], spared: float) -> list[_Weight]:
    """The layers that read pixels, and then the smallest, cause most error and save least."""
    ranked = sorted(weights, key=lambda weight: (not weight.reads_pixels, weight.tensor.numel()))
    while ranked and ranked[0].tensor.numel() <= spared:
        spared -= ranked.pop(0).tensor.numel()
    return ranked


def _pack(weight: _Weight, precision: str) -> None:
    packed = PackedWeight(weight.tensor, precision)
    # Models ask `next(parameters())` for their dtype and device, so that must not be the codes.
    placeholder = nn.Parameter(weight.tensor.new_empty(0), requires_grad=False)
    for module, name in weight.holders:
        setattr(module, name, placeholder)
        # `unsafe` allows the weight another shape than its placeholder.
        parametrize.register_parametrization(module, name, packed, unsafe=True)
        hook = partial(_pack_when_loaded, name)
        module.register_load_state_dict_pre_hook(hook)  # type: ignore[no-untyped-call]


def _pack_when_loaded(
    name: str, module: Any, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """So that a quantised base can still load a checkpoint of plain weights."""
    parametrisation = module.parametrizations[name]
    packed = parametrisation[0]
    weight = state_dict.get(prefix + name)
    if weight is None or weight.shape != packed.shape:
        return
    del state_dict[prefix + name]
    inner = f"{prefix}parametrizations.{name}"
    state_dict[f"{inner}.original"] = parametrisation.original
    for key, tensor in packed.pack(weight).items():
        state_dict[f"{inner}.0.{key}"] = tensor


def _release_originals(modules: Sequence[nn.Module]) -> None:
    """A checkpoint that was mapped into memory stays there whole while one bias points into it."""
    for module in modules:
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            is_plain = type(tensor) in (nn.Parameter, Tensor) and tensor.layout == torch.strided
            if is_plain and tensor.is_cpu and not tensor.untyped_storage().resizable():
                tensor.data = tensor.data.clone()
    release_heap()
