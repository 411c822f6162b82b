"""What fine-tuning needs of a base, and putting its result back into one.

A base is a torch.nn.Module with `loss(observations, actions)`, or its `trainable()` returns one.
docs/extending.md has the protocol.
"""

import sys
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.storage.files import read_tensors
from smoothrl.storage.schemas import BASE_WEIGHTS


def trainable(base: Any) -> Any:
    module = base.trainable() if hasattr(base, "trainable") else base
    torch = sys.modules.get("torch")
    if not (torch and isinstance(module, torch.nn.Module) and hasattr(module, "loss")):
        raise InputError(
            f"the base {type(base).__name__} cannot be fine-tuned; make it a torch.nn.Module with "
            "a method loss(observations, actions), or give it a method trainable() that returns one"
        )
    return module


def load_weights(base: Any, path: str | None) -> None:
    """The file holds only the tensors that fine-tuning changed."""
    if not path:
        return
    import torch

    arrays, _ = read_tensors(Path(path), BASE_WEIGHTS)
    own = trainable(base).state_dict()
    for name, array in arrays.items():
        if name not in own or own[name].shape != array.shape:
            raise InputError(
                f"model.weights: {path} has a tensor '{name}' of shape {array.shape}, and the base "
                "has none; keep the model.path and model.kwargs that it was fine-tuned with"
            )
    for name, array in arrays.items():
        own[name].copy_(torch.from_numpy(array))
