"""Which device a frozen PyTorch model runs on."""

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional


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
