"""A PyTorch base's device, and running it at a lower precision without changing its code."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional


class _Autocast:
    """The base, with its arithmetic in 16 bits. Its weights and inputs stay as they are."""

    def __init__(self, base: Any, scope: Callable[[], Any]) -> None:
        self._base, self._scope = base, scope

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._base, name)
        return self._scope()(found) if name in ("infer", "infer_batch") else found


def unwrapped(base: Any) -> Any:
    return base._base if isinstance(base, _Autocast) else base


def at_precision(base: Any, precision: str) -> Any:
    if precision == "fp32":
        return base
    torch: Any = sys.modules.get("torch")
    networks = list(_networks(base, torch, depth=3)) if torch else []
    parameters = [parameter for *_, network in networks for parameter in network.parameters()]
    if not parameters:
        raise InputError(
            f"precision {precision} needs a base that is, or holds, a torch.nn.Module, or a "
            "factory that takes a 'precision' argument; use fp32"
        )
    device = parameters[0].device.type
    if precision != "int8":
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}[precision]
        return _Autocast(base, lambda: torch.autocast(device, dtype))
    if device != "cpu":
        raise InputError(f"precision int8 runs on the CPU, and the base is on {device}; use bf16")
    for owner, name, network in networks:
        holder = torch.nn.Sequential(network)  # so that a lone Linear can be replaced too
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.ao.quantization.quantize_dynamic(holder, {torch.nn.Linear}, inplace=True)
        if owner is not None:
            setattr(owner, name, holder[0])
    return base


def _networks(value: Any, torch: Any, depth: int, owner: Any = None, name: str = "") -> Any:
    """(owner, attribute, module) for the outermost modules among an object's attributes."""
    if isinstance(value, torch.nn.Module):
        yield owner, name, value
    elif depth and not isinstance(value, type | type(sys)):
        for attribute, inner in list(getattr(value, "__dict__", {}).items()):
            yield from _networks(inner, torch, depth - 1, value, attribute)


def torch_device(name: str) -> str:
    """`auto` is CUDA where there is one."""
    found = optional("torch", "this model", "torch").cuda.device_count()
    if name == "auto":
        return "cuda" if found else "cpu"
    if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= found:
        raise InputError(
            f"model.device is {name}, but PyTorch finds {found} CUDA devices; use cpu or auto"
        )
    return name
