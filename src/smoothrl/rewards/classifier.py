"""A logistic regression on a frozen image encoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import InputError
from smoothrl.core.images import Pixels, viewable
from smoothrl.core.protocols import Array, Mask
from smoothrl.policies.encoder import FrozenEncoder
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.schemas import CLASSIFIER

FOLDS = 5

_REGIONS = (
    64  # an encoder's embeddings are averaged down to this many, which keeps where things are
)
_PENALTIES = (1.0, 0.1, 0.01, 0.001)


class Classifier:
    def __init__(self, encoder: str, size: int, cameras: Sequence[str]) -> None:
        self.cameras = list(cameras)
        self._about = {"encoder": encoder, "size": size, "cameras": self.cameras}
        self._encoder = FrozenEncoder(encoder, size, "auto")
        self._tensors: dict[str, Array] = {}

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        tensors, about = read_tensors(path, CLASSIFIER)
        classifier = cls(**about)
        classifier._tensors = tensors
        return classifier

    def save(self, path: Path) -> None:
        write_tensors(path, CLASSIFIER, self._tensors, self._about)

    def __call__(self, pictures: Mapping[str, Pixels]) -> float:
        """The probability of success."""
        logit = self.features(pictures) @ self._tensors["weights"] + self._tensors["bias"][0]
        return float(_sigmoid(logit))

    def features(self, pictures: Mapping[str, Pixels]) -> Array:
        if missing := [name for name in self.cameras if name not in pictures]:
            raise InputError(
                f"the classifier looks through '{missing[0]}', and the robot's cameras are "
                f"{', '.join(pictures)}; train one on this robot's recordings"
            )
        embeddings = self._encoder.embed([viewable(pictures[name]) for name in self.cameras])
        regions = np.array_split(embeddings, min(_REGIONS, embeddings.shape[1]), axis=1)
        return np.concatenate([region.mean(axis=1).ravel() for region in regions])

    def fit(self, features: Array, labels: Mask) -> Mask:
        """Returns each episode's verdict by a fit without it, which also chooses the penalty."""
        mean = features.mean(axis=0)
        scale = float(np.sqrt(np.square(features - mean).sum(axis=1).mean())) or 1.0
        x = (features - mean) / scale
        kernel = (x @ x.T).astype(float) + 1  # the 1 is the bias
        fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS  # each gets some of both
        logits = np.zeros((len(_PENALTIES), len(x)))
        for row, penalty in zip(logits, _PENALTIES, strict=True):
            for out in (fold == k for k in range(FOLDS)):
                solution = _solve(kernel[~out][:, ~out], labels[~out], penalty)
                row[out] = kernel[out][:, ~out] @ solution
        best = int((np.logaddexp(0, np.where(labels, -logits, logits)) @ _balance(labels)).argmin())
        shares = _solve(kernel, labels, _PENALTIES[best])
        weights = shares @ x / scale
        bias = np.array([shares.sum() - weights @ mean], np.float32)
        self._tensors = {"weights": weights.astype(np.float32), "bias": bias}
        verdicts: Mask = logits[best] > 0
        return verdicts


def _solve(kernel: NDArray[Any], labels: Mask, penalty: float) -> NDArray[Any]:
    """Newton's method, with one unknown an episode, since features far outnumber episodes."""
    shares, ridge = np.zeros(len(labels)), penalty * np.eye(len(labels))
    weights = _balance(labels)
    for _ in range(20):
        p = _sigmoid(kernel @ shares)
        curvature = (weights * p * (1 - p))[:, None] * kernel + ridge
        shares += np.linalg.solve(curvature, weights * (labels - p) - penalty * shares)
    return shares


def _balance(labels: Mask) -> NDArray[Any]:
    """Both outcomes count alike, or a rare one would never be predicted."""
    return np.asarray(0.5 / np.where(labels, labels.mean(), 1 - labels.mean()))


def _sigmoid(logit: Any) -> Any:
    return (1 + np.tanh(logit / 2)) / 2
