"""The RL token: a few numbers from which a base's embeddings can best be reconstructed.

The encoder is linear, in two stages: each embedding to a few channels, then all of them together
to the token. Each stage's least-squares solution is exact, so there is nothing to tune, and a
warm-up of a few hundred decisions is enough to fit it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array

MAX_EMBEDDINGS = 128  # for one decision, which bounds what is sent and recorded
_CHANNELS = 32  # that the first stage keeps of each embedding


def compact(embeddings: Array, size: int | None = None) -> NDArray[np.float16]:
    """(..., D) to (N, D) in half precision, averaging neighbours until N is within the limit.

    `size` limits N times D. It comes second, so that a server may do the first step alone.
    """
    rows = embeddings.reshape(-1, embeddings.shape[-1])
    rows = _pooled(rows, MAX_EMBEDDINGS)
    if size:
        rows = _pooled(rows, max(1, size // rows.shape[1]))
    largest = np.finfo(np.float16).max
    return np.where(np.isfinite(rows), rows.clip(-largest, largest), rows).astype(np.float16)


def _pooled(rows: Array, count: int) -> Array:
    if len(rows) <= count:
        return rows
    return np.stack([group.mean(axis=0) for group in np.array_split(rows, count)])


def fit(samples: Sequence[NDArray[Any]], size: int) -> dict[str, Array]:
    """An encoder for samples of shape (N, D). Any components beyond their rank are zero."""
    mean = sum(sample.astype(np.float64) for sample in samples) / len(samples)
    width = samples[0].shape[1]
    scatter = np.zeros((width, width))
    for sample in samples:
        centred = (sample - mean).astype(np.float32)
        scatter += centred.T @ centred
    _, ascending = np.linalg.eigh(scatter)
    channels = ascending[:, ::-1][:, :_CHANNELS]
    reduced = np.stack([((sample - mean) @ channels).ravel() for sample in samples])
    _, spread, directions = np.linalg.svd(reduced, full_matrices=False)
    rank = min(size, int((spread > 1e-6 * spread[0]).sum()))
    weight = np.pad(directions[:rank], ((0, size - rank), (0, 0)))
    parts = {"channels": channels, "weight": weight, "bias": -weight @ (mean @ channels).ravel()}
    return {f"token.{name}": np.ascontiguousarray(part, np.float32) for name, part in parts.items()}


def condense(encoder: Mapping[str, Array], samples: Sequence[NDArray[Any]]) -> dict[str, Any]:
    """One episode's embeddings as their mean, and what this encoder reads of the rest."""
    mean = np.asarray(np.mean(samples, axis=0, dtype=np.float32), np.float16)
    tokens = np.stack([encode(encoder, sample) for sample in samples]) - encode(encoder, mean)
    return {
        "mean": mean,
        "tokens": tokens,
        "weight": encoder["token.weight"],
        "channels": encoder["token.channels"],
    }


def expand(condensed: Mapping[str, Array]) -> list[Array]:
    """Embeddings that have the same tokens as before, since both stages are orthonormal."""
    mean = condensed["mean"]
    reduced = condensed["tokens"] @ condensed["weight"]
    return [mean + row.reshape(len(mean), -1) @ condensed["channels"].T for row in reduced]


def encode(encoder: Mapping[str, Array], embeddings: NDArray[Any]) -> Array:
    """(N, D) to (size,)."""
    reduced = embeddings.astype(np.float32) @ encoder["token.channels"]
    token: Array = encoder["token.weight"] @ reduced.ravel() + encoder["token.bias"]
    return token
