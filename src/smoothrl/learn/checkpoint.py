"""The learner's networks, optimisers and counters in one file. Replay is the recordings."""

from pathlib import Path

import torch

from smoothrl.core.errors import InputError
from smoothrl.core.interfaces import Array
from smoothrl.learn.smoothrl import SmoothRL
from smoothrl.store.files import read_tensors, write_tensors

FORMAT = 1


def save_checkpoint(
    path: Path, algorithm: SmoothRL, counters: dict[str, int], encoder: dict[str, Array], run: str
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in algorithm.state_dict().items()}
    for owner, optimiser in algorithm.optimisers.items():
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{owner}/{index}/{name}": tensor for name, tensor in state.items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()} | encoder
    write_tensors(path, "checkpoint", FORMAT, arrays, {"counters": counters, "run": run})


def load_checkpoint(
    path: Path, algorithm: SmoothRL, run: str
) -> tuple[dict[str, int], dict[str, Array]]:
    """Restore the algorithm, and return the counters and the token's encoder."""
    arrays, about = read_tensors(path, "checkpoint", FORMAT)
    if about["run"] != run:
        raise InputError(f"{path} is a checkpoint of another run, {about['run']}")

    def under(owner: str) -> dict[str, torch.Tensor]:
        names = [name for name in arrays if name.startswith(f"{owner}/")]
        return {name.partition("/")[2]: torch.tensor(arrays[name]) for name in names}

    try:
        algorithm.load_state_dict(under("model"))
    except RuntimeError:
        raise InputError(
            f"{path} has networks of other sizes than the config asks for; keep "
            "train.actor_hidden, train.critic_hidden and train.critics as they were"
        ) from None
    for owner, optimiser in algorithm.optimisers.items():
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in under(owner).items():
            index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensor
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return about["counters"], {k: array for k, array in arrays.items() if k.startswith("token.")}
