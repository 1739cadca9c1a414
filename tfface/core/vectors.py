"""Arithmetic on embeddings."""

import numpy as np


def normalise(embeddings: np.ndarray, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Unit rows. A row of zeros stays zero."""
    wide = np.asarray(embeddings, dtype)
    return wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-30)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row."""
    return np.sum(normalise(first) * normalise(second), axis=-1)
