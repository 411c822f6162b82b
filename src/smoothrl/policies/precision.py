"""A PyTorch base's device, and running it at a lower precision without changing its code."""

import gc
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional

Scope = Callable[[], AbstractContextManager[Any]]

_DEPTH = 5  # the base, and four attributes down. Containers and inner modules do not count.


class _Scoped:
    """The base, whose inference runs inside a scope."""

    def __init__(self, base: Any, scope: Any) -> None:
        self._base = base
        self._scope = scope

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._base, name)
        return self._scope()(found) if name in ("infer", "infer_batch") else found


def unwrapped(base: Any) -> Any:
    return base._base if isinstance(base, _Scoped) else base


def at_precision(base: Any, precision: str) -> Any:
    scope = apply_precision(base, precision)
    return base if scope is nullcontext else _Scoped(base, scope)


def apply_precision(model: Any, precision: str) -> Scope:
    """The scope to run the model in. int8 and int4 need none, as they change its weights."""
    if precision == "fp32":
        return nullcontext
    modules = _modules_in(model)
    devices = {p.device.type for module in modules for p in module.parameters(recurse=False)}
    if not devices:
        raise InputError(
            f"precision {precision} needs a base that is, or holds, a torch.nn.Module with "
            "parameters, or a factory that takes a 'precision' argument; use fp32"
        )
    if precision in ("fp16", "bf16"):
        from smoothrl.policies.autocast import autocast, unify_halves

        unify_halves(modules, precision)
        return partial(autocast, devices - {"meta"}, precision)
    optional("bitsandbytes", f"precision {precision}", "bitsandbytes")
    from smoothrl.policies.quantised import quantise

    quantise(modules, precision)
    return nullcontext


def _modules_in(base: Any) -> list[Any]:
    """Every torch.nn.Module that the base is or holds, the inner ones too, each once."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    seen: dict[int, Any] = {}
    modules = []
    found = [base]
    for _ in range(_DEPTH):
        waiting = found
        found = []
        while waiting:
            value = waiting.pop()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, torch.nn.Module):
                modules.append(value)
                waiting.extend(value.children())
            if isinstance(value, dict):
                waiting.extend(value.values())
            elif isinstance(value, list | tuple | set | frozenset | deque):
                waiting.extend(value)
            found.extend(_attributes(value))
    return modules


def _attributes(value: Any) -> list[Any]:
    """What an object or a callable holds, without running its properties."""
    if isinstance(value, type | ModuleType | str | int | float):
        return []
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, FunctionType):
        return gc.get_referents(*value.__closure__ or ())
    return gc.get_referents(value)  # its __dict__, its slots, or a partial's arguments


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
