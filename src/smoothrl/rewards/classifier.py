"""A logistic regression on a frozen image encoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Mask
from smoothrl.perception.images import Pixels, viewable
from smoothrl.policies.encoder import FrozenEncoder
from smoothrl.rewards.logistic import balance, folds, solve
from smoothrl.rewards.refit import Ending, Refit
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.schemas import CLASSIFIER

_REGIONS = 64  # embeddings are averaged down to this many, which keeps where things are
_PENALTIES = (1.0, 0.1, 0.01, 0.001)  # L2, of which cross-validation chooses one


class Classifier:
    """Tells success from failure by an episode's last pictures. `refit` has the last word."""

    def __init__(self, encoder: str, size: int, cameras: Sequence[str]) -> None:
        self.cameras = list(cameras)
        self._about = {"encoder": encoder, "size": size, "cameras": self.cameras}
        self._encoder = FrozenEncoder(encoder, size, "auto")
        self._tensors: dict[str, Array] = {}
        self._start_refit()

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        tensors, about = read_tensors(path, CLASSIFIER)
        classifier = cls(**about)
        classifier._tensors = tensors
        classifier._start_refit()
        return classifier

    def save(self, path: Path) -> None:
        write_tensors(path, CLASSIFIER, self._tensors, self._about)

    def see(self, pictures: Mapping[str, Pixels], state: Array) -> Ending:
        """What `refit` judges."""
        features = self.features(pictures)
        logit = float(features @ self._tensors["weights"] + self._tensors["bias"][0])
        return Ending(logit, state, features)

    def features(self, pictures: Mapping[str, Pixels]) -> Array:
        if missing := [name for name in self.cameras if name not in pictures]:
            raise InputError(
                f"the classifier looks through '{missing[0]}', and the robot's cameras are "
                f"{', '.join(pictures)}; train one on this robot's recordings"
            )
        embeddings = self._encoder.embed([viewable(pictures[name]) for name in self.cameras])
        regions = np.array_split(embeddings, min(_REGIONS, embeddings.shape[1]), axis=1)
        return np.concatenate([region.mean(axis=1).ravel() for region in regions])

    def fit(self, features: Array, states: Array, labels: Mask) -> Mask:
        """Returns each episode's verdict by a fit without it, which also chooses the penalty."""
        mean = features.mean(axis=0)
        scale = float(np.sqrt(np.square(features - mean).sum(axis=1).mean())) or 1.0
        x = (features - mean) / scale
        kernel = (x @ x.T).astype(float) + 1  # the 1 is the bias
        logits = np.array([_held_out_logits(kernel, labels, penalty) for penalty in _PENALTIES])
        losses = np.logaddexp(0, np.where(labels, -logits, logits)) @ balance(labels)
        best = int(losses.argmin())
        shares = solve(kernel, labels, balance(labels), _PENALTIES[best])
        weights = shares @ x / scale
        bias = np.array([shares.sum() - weights @ mean], np.float32)
        self._tensors = {"weights": weights.astype(np.float32), "bias": bias}
        known = {"logits": logits[best], "states": states, "labels": labels}
        self._tensors |= {name: column.astype(np.float32) for name, column in known.items()}
        self._start_refit()
        return self.refit.held_out()

    def _start_refit(self) -> None:
        """A file from the first release has nothing of its training set."""
        tensors = self._tensors
        none = np.zeros(0, np.float32)
        states = tensors.get("states", none.reshape(0, 0))
        self.refit = Refit(tensors.get("logits", none), states, tensors.get("labels", none) > 0)


def _held_out_logits(kernel: NDArray[Any], labels: Mask, penalty: float) -> NDArray[Any]:
    logits = np.zeros(len(labels))
    for out in folds(labels):
        kept = ~out
        shares = solve(kernel[kept][:, kept], labels[kept], balance(labels[kept]), penalty)
        logits[out] = kernel[out][:, kept] @ shares
    return logits
