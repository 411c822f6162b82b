"""Linear regression on numbers that move together, as a robot's joints do."""

import torch
from torch import Tensor

_RIDGE = 1e-3  # for inputs that have been scaled to a spread of about 1


def regressed(given: Tensor, wanted: Tensor) -> Tensor:
    """The matrix that best turns the rows of one into those of the other."""
    inputs = given.double()
    gram = inputs.T @ inputs / len(inputs)
    ridge = _RIDGE * torch.eye(len(gram), device=gram.device)
    slopes: Tensor = torch.linalg.solve(gram + ridge, inputs.T @ wanted.double() / len(inputs))
    return slopes.to(given.dtype)
