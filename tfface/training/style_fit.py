"""Fits a trained generator's styles to the unlabeled faces. This step is ours, not the paper's.

A short run leaves two gaps. The real faces' codes are still far from N(0, I), so drawn codes give
colours that the generator never practised; and it has learned little blur.
"""

import keras
import numpy as np

from tfface.evaluation.sharpness import matching_sigmas
from tfface.layers.blur import KNOTS
from tfface.models import Generator

_BATCH = 25


def fit_styles(generator: Generator, encoder: keras.Model, clean: np.ndarray | None, target: np.ndarray) -> Generator:
    """Returns a copy on which N(0, I) gives the `target` faces' spread of codes, and with `clean` ones of blur."""
    codes = np.concatenate([encoder(batch) for batch in np.split(target, range(_BATCH, len(target), _BATCH))]).astype(
        np.float32
    )
    fitted = Generator(generator.multi_mode, generator.downsample, blurs=clean is not None)
    fitted([target[:1], codes[:1]])
    for source, copy in zip(generator.trainable_weights, fitted.trainable_weights, strict=True):
        copy.assign(source.numpy())

    # Principal axes, largest first: the last coordinate, which sets the blur, then hardly affects colour.
    variances, axes = np.linalg.eigh(np.cov(codes.T, bias=True))
    spread = (axes * np.sqrt(np.maximum(variances, 0))).T[::-1]
    first = fitted.style_mlp.hidden[0]
    first.bias.assign(first.bias.numpy() + codes.mean(axis=0) @ first.kernel.numpy())
    first.kernel.assign(spread @ first.kernel.numpy())

    if clean is not None:
        fitted.blur.sigmas.assign(matching_sigmas(clean, target, KNOTS.tolist())[:, None])
    return fitted
