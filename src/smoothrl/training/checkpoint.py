"""The learner's networks, optimisers and counters in one file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from smoothrl.algorithms.learner import Counters, Learner
from smoothrl.core.errors import InputError
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.schemas import CHECKPOINT, COUNTERS

_ENCODERS = ("token.", "vision.", "decoder.")


class OtherSizes(InputError):
    """The checkpoint is whole, and the learner has changed."""


def save_checkpoint(path: Path, learner: Learner, counters: Counters, run: str) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in learner.state_dict().items()}
    for name, optimiser in _optimisers(learner).items():
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{name}/{number}/{k}": v for k, v in state.items() if torch.is_tensor(v)}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    arrays.update(learner.encoder)
    write_tensors(path, CHECKPOINT, arrays, {"counters": COUNTERS.of(counters), "run": run})


def copy_learned(source: Learner, target: Learner) -> None:
    """All that a checkpoint holds, which leaves out the replay."""
    target.load_state_dict(source.state_dict())
    for name, optimiser in _optimisers(target).items():
        optimiser.load_state_dict(getattr(source, name).state_dict())
    target.encoder = source.encoder


def load_checkpoint(path: Path, learner: Learner, run: str) -> Counters:
    arrays, about = read_tensors(path, CHECKPOINT)
    if about["run"] != run:
        raise InputError(f"{path} is a checkpoint of another run, {about['run']}")

    _unflatten_optimisers(arrays, learner)

    def under(folder: str) -> dict[str, torch.Tensor]:
        start = f"{folder}/"
        return {k[len(start) :]: torch.tensor(v) for k, v in arrays.items() if k.startswith(start)}

    try:
        learner.load_state_dict(under("model"))
    except RuntimeError as error:
        raise OtherSizes(
            f"{path} has networks of other sizes ({str(error).splitlines()[1].strip()}); keep "
            "train.actor_hidden, train.critic_hidden, train.critics and the learner as they were"
        ) from None
    for name, optimiser in _optimisers(learner).items():
        state: defaultdict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in under(name).items():
            number, _, moment = key.partition("/")
            state[int(number)][moment] = tensor
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    learner.encoder = {key: array for key, array in arrays.items() if key.startswith(_ENCODERS)}
    return Counters(**COUNTERS.read(about["counters"]))


def _unflatten_optimisers(arrays: dict[str, NDArray[Any]], learner: Learner) -> None:
    """Formats 1 and 2 hold a built-in optimiser in the model, with each moment as one vector."""
    for name, optimiser in _optimisers(learner).items():
        if f"model/{name}.steps" not in arrays:
            continue
        steps = arrays.pop(f"model/{name}.steps")
        means = arrays.pop(f"model/{name}.mean")
        squares = arrays.pop(f"model/{name}.square")
        weights = optimiser.param_groups[0]["params"]
        # Networks of other sizes are refused when they are loaded.
        if not steps or len(means) != sum(weight.numel() for weight in weights):
            continue
        start = 0
        for number, weight in enumerate(weights):
            rows = slice(start, start + weight.numel())
            arrays[f"{name}/{number}/step"] = steps
            arrays[f"{name}/{number}/exp_avg"] = means[rows].reshape(weight.shape)
            arrays[f"{name}/{number}/exp_avg_sq"] = squares[rows].reshape(weight.shape)
            start = rows.stop


def _optimisers(learner: Learner) -> dict[str, torch.optim.Optimizer]:
    return {k: v for k, v in vars(learner).items() if isinstance(v, torch.optim.Optimizer)}
