"""Weights that bitsandbytes keeps in 8 or 4 bits, and that their layers read as plain tensors."""

import copy
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import accumulate, chain
from typing import Any

import torch
from bitsandbytes import functional as bnb
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from smoothrl.core.errors import InputError
from smoothrl.core.memory import release_heap

# Not embeddings, where one look-up would unpack the whole table, nor recurrent layers, whose
# weights cuDNN reads by their address.
_LAYERS = (nn.Linear, nn.MultiheadAttention, nn.modules.conv._ConvNd)
_SPARED_SHARE = 0.02  # of all that could be quantised
_BLOCK = 64  # the weights that share a scale
_INT8_LEVELS = bnb.create_linear_map()  # type: ignore[no-untyped-call]

_Tied = list[tuple[nn.Module, str]]  # each module that holds one weight, with its name there


class _Packed:
    """The blocks run over the flattened weight, so a layer may have any width."""

    def __init__(self, weight: Tensor, precision: str) -> None:
        self.precision = precision
        self.write(weight)

    def write(self, weight: Tensor) -> None:
        self.shape, self.dtype = weight.shape, weight.dtype
        flat = weight.detach().flatten()
        flat = flat.float() if flat.dtype == torch.float64 else flat
        blocks = nn.functional.pad(flat, (0, -len(flat) % _BLOCK)).view(-1, _BLOCK)
        if self.precision == "int8":
            self.codes, self.state = bnb.quantize_blockwise(blocks, _INT8_LEVELS, blocksize=_BLOCK)
        else:
            self.codes, self.state = bnb.quantize_4bit(blocks, blocksize=_BLOCK, quant_type="nf4")

    def read(self) -> Tensor:
        unpack = bnb.dequantize_blockwise if self.precision == "int8" else bnb.dequantize_4bit
        blocks: Tensor = unpack(self.codes, self.state)
        return blocks.flatten()[: self.shape.numel()].view(self.shape).to(self.dtype)


class QuantisedWeight(Tensor):
    """It has the shape, dtype and device of the weight, and is unpacked for each operation.

    The layers stay as they are. A library's own quantised layers break code that reads `.weight`.
    """

    packed: _Packed
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __new__(cls, packed: _Packed) -> "QuantisedWeight":
        weight: QuantisedWeight = Tensor._make_wrapper_subclass(
            cls, packed.shape, dtype=packed.dtype, device=packed.codes.device
        )
        weight.packed = packed
        return weight

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # PyTorch refuses a view that is an inference tensor, where its source is not one.
        with torch.inference_mode(False) if op.is_view else nullcontext():
            if op is torch.ops.aten.detach.default:
                return cls(args[0].packed)
            plain, options = tree_map_only(cls, lambda w: w.packed.read(), (args, kwargs or {}))
            result = op(*plain, **options)
        if op._schema.is_mutable and isinstance(args[0], cls):
            args[0].packed.write(plain[0])
            return args[0]
        return result

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, weight: Tensor) -> None:
        """This is how `Module.to` gives a parameter another device or dtype."""
        if getattr(weight, "packed", None) is not self.packed:
            self.packed.write(weight)
            torch._C.TensorBase.data.__set__(self, QuantisedWeight(self.packed))  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return nn.Parameter(QuantisedWeight(copy.copy(self.packed)), requires_grad=False)

    def numpy(self, *, force: bool = False) -> Any:
        return self.packed.read().numpy(force=force)

    def tolist(self) -> Any:
        return self.packed.read().tolist()


def quantise(modules: Sequence[nn.Module], precision: str) -> None:
    """Replace the weights in place. `modules` has every module of the base, the inner ones too."""
    holders: dict[int, _Tied] = defaultdict(list)
    for module in modules:
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            holders[id(weight)].append((module, name))
    chosen = [tied for tied in holders.values() if all(_is_matrix(*holder) for holder in tied)]
    if not chosen:
        raise InputError(
            f"precision {precision} applies to the linear, attention and convolution layers of "
            "torch.nn, and the base has none (TorchScript hides them); use fp32, fp16 or bf16"
        )
    for tied in _less_the_sensitive(chosen):
        weight = getattr(*tied[0])
        if not isinstance(weight, QuantisedWeight):
            with torch.inference_mode(False):
                weight = nn.Parameter(QuantisedWeight(_Packed(weight, precision)), False)
        elif weight.packed.precision != precision:
            raise InputError(
                f"the base's weights were rounded to {weight.packed.precision} already; "
                f"make the base anew for {precision}"
            )
        for module, name in tied:
            setattr(module, name, weight)
    _release_originals(modules)


def _less_the_sensitive(weights: list[_Tied]) -> list[_Tied]:
    """The layers that read pixels, and then the smallest, cause most error and save least."""

    def rank(tied: _Tied) -> tuple[bool, int]:
        reads_pixels = isinstance(layer := tied[0][0], nn.Conv2d) and layer.in_channels <= 4
        return not reads_pixels, getattr(*tied[0]).numel()

    ranked = sorted(weights, key=rank)
    totals = list(accumulate(rank(tied)[1] for tied in ranked))
    return ranked[bisect_right(totals, _SPARED_SHARE * totals[-1]) :]


def _release_originals(modules: Sequence[nn.Module]) -> None:
    """A checkpoint that was mapped into memory stays there whole while one bias points into it."""
    for module in modules:
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            is_plain = type(tensor) in (nn.Parameter, Tensor) and tensor.layout == torch.strided
            if is_plain and tensor.is_cpu and not tensor.untyped_storage().resizable():
                tensor.data = tensor.data.clone()
    release_heap()


def _is_matrix(module: nn.Module, name: str) -> bool:
    """Another type of tensor is not yet initialised, or was quantised by something else."""
    weight = getattr(module, name)
    return (
        isinstance(module, _LAYERS)
        and name.endswith("weight")
        and type(weight) in (nn.Parameter, QuantisedWeight)
        and weight.is_floating_point()
        and weight.numel() > 0
    )
