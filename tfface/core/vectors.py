"""Arithmetic on embeddings and weights."""

import numpy as np

INT8_LIMIT = 127
# Kernels with fewer input channels stay in float: they see raw pixels or are depthwise, so they are
# the most sensitive, and they hold few of the weights.
FEWEST_INT8_INPUTS = 16
_SCORES_AT_ONCE = 2**20


def normalise(embeddings: np.ndarray, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Unit rows. A row of zeros stays zero."""
    wide = np.asarray(embeddings, dtype)
    return wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-30)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row."""
    return np.sum(normalise(first) * normalise(second), axis=-1)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Of each row, without the copy that `np.linalg.norm` makes."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def nearest(queries: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the first row of `vectors` with the largest dot product, and that product."""
    rows, best = np.zeros(len(queries), np.intp), np.full(len(queries), -np.inf, np.float32)
    step = max(_SCORES_AT_ONCE // max(len(queries), 1), 1024)
    for start in range(0, len(vectors), step):
        scores = queries @ vectors[start : start + step].T
        places = scores.argmax(axis=1)
        tops = scores[np.arange(len(queries)), places]
        rows, best = np.where(tops > best, start + places, rows), np.maximum(best, tops)
    return rows, best


def quantise_channels(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns symmetric int8 values, and a float32 scale for each index of `axis`."""
    others = tuple(i for i in range(weights.ndim) if i != axis)
    # Weight decay can leave a channel at zero, and runtimes refuse a scale that is zero or subnormal.
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / INT8_LIMIT, 1e-12).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales.reshape(-1)
