"""Arithmetic in 16 bits, for code that was written for 32."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_TO_NUMPY = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__)


class _NumpyInFloat32(TorchFunctionMode):
    """NumPy has no bfloat16, and its float16 overflows at 65,504 and has no linear algebra.

    Any such mode also turns off attention's fast path, which fails under autocast on a CPU.
    """

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TO_NUMPY and args[0].dtype in _DTYPES.values():
            args = (args[0].float(), *args[1:])
        return func(*args, **(kwargs or {}))


def unify_halves(modules: Iterable[torch.nn.Module], precision: str) -> None:
    """Autocast cannot mix the two 16-bit types, and a VLA loads some of its weights as bf16."""
    for module in modules:
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.dtype in _DTYPES.values():
                tensor.data = tensor.data.to(_DTYPES[precision])


@contextmanager
def autocast(devices: Iterable[str], precision: str) -> Iterator[None]:
    """The weights and inputs stay as they are."""
    with ExitStack() as stack, _NumpyInFloat32():
        for device in devices:
            stack.enter_context(torch.autocast(device, _DTYPES[precision]))
        yield
