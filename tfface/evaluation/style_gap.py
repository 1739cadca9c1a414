"""How far one set of faces looks from another, in light, colour and detail."""

import cv2
import numpy as np

# Each band of detail lies between two Gaussian blurs.
_SIGMAS = (0.8, 1.6, 3.2, 6.4)
TRAITS = ("brightness", "contrast", "red", "blue", "colourfulness", "grain", "fine detail", "detail", "coarse detail")


def _traits(face: np.ndarray) -> np.ndarray:
    grey, red, blue = cv2.split(cv2.cvtColor(face.astype(np.float32) / 255, cv2.COLOR_RGB2YCrCb))
    blurs = [grey, *(cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in _SIGMAS)]
    contrast = grey.std() + 1e-3
    spreads = [np.hypot(red.std(), blue.std()), *(np.std(band) for band in np.diff(blurs, axis=0))]
    return np.r_[grey.mean(), np.log(contrast), red.mean(), blue.mean(), np.log((np.array(spreads) + 1e-4) / contrast)]


def traits(faces: np.ndarray) -> np.ndarray:
    """(faces, TRAITS). Colourfulness and detail are shares of the contrast, so a dark face is not called blurred."""
    return np.array([_traits(face) for face in faces])


def style_gaps(faces: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """For each trait, the earth mover's distance between the sets, in the target's standard deviations."""
    ours, theirs, levels = traits(faces), traits(target), np.linspace(0.005, 0.995, 100)
    distances = np.abs(np.quantile(ours, levels, axis=0) - np.quantile(theirs, levels, axis=0)).mean(axis=0)
    return dict(zip(TRAITS, (distances / (theirs.std(axis=0) + 1e-6)).tolist(), strict=True))
