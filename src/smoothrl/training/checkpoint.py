"""The learner's networks, optimisers and counters in one file. Replay is the recordings."""

from pathlib import Path

import torch

from smoothrl.algorithms.torch_learner import Algorithm
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.storage.files import read_tensors, write_tensors

FORMAT = 1


def save_checkpoint(
    path: Path, algorithm: Algorithm, counters: dict[str, int], encoder: dict[str, Array], run: str
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in algorithm.state_dict().items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()} | encoder
    write_tensors(path, "checkpoint", FORMAT, arrays, {"counters": counters, "run": run})


def load_checkpoint(
    path: Path, algorithm: Algorithm, run: str
) -> tuple[dict[str, int], dict[str, Array]]:
    """Restore the algorithm, and return the counters and the token's encoder."""
    arrays, about = read_tensors(path, "checkpoint", FORMAT)
    if about["run"] != run:
        raise InputError(f"{path} is a checkpoint of another run, {about['run']}")

    model = {k.removeprefix("model/"): torch.tensor(v) for k, v in arrays.items() if "/" in k}
    try:
        algorithm.load_state_dict(model)
    except RuntimeError:
        raise InputError(
            f"{path} has networks of other sizes than the config asks for; keep "
            "train.actor_hidden, train.critic_hidden and train.critics as they were"
        ) from None
    return about["counters"], {k: array for k, array in arrays.items() if k.startswith("token.")}
