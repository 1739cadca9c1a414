"""Augments aligned faces."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import to_uint8
from tfface.core.options import STYLE_SIZE
from tfface.runtime.camera import Camera
from tfface.runtime.model import Images, Model, Result, Run, collect, each_image, normal_draws


class Augmenter(Model):
    """An augmenter from a run or an exported file. One instance may be shared between threads."""

    kind = "augmenter"

    def stream(self, images: Images, styles: np.ndarray | None = None, *, seed: int | None = None) -> Iterator[Result]:
        """Yields each augmented image or, if it cannot be read, the InputError that says why."""
        style_at: Callable[[int], np.ndarray]
        if styles is None:
            style_at = normal_draws(seed, STYLE_SIZE)
        else:
            images, styles = list(each_image(images)), np.asarray(styles)
            if styles.shape not in ((STYLE_SIZE,), (len(images), STYLE_SIZE)) or not np.isfinite(styles).all():
                raise InputError(
                    f"styles must be finite, of shape ({STYLE_SIZE},) or ({len(images)}, {STYLE_SIZE}); "
                    f"got shape {styles.shape}"
                )
            style_at = np.broadcast_to(styles, (len(images), STYLE_SIZE)).__getitem__

        camera = Camera.from_text(self.info.camera, "the augmenter") if self.info.camera else None

        def compute(run: Run, pixels: np.ndarray, places: Sequence[int]) -> np.ndarray:
            codes = np.array([style_at(place) for place in places], np.float32)
            generated = run([pixels, codes])
            return camera.after(generated, codes) if camera else to_uint8(generated)

        return self._map(images, compute)

    def augment(self, images: Images, styles: np.ndarray | None = None, *, seed: int | None = None) -> np.ndarray:
        """Takes square RGB uint8 arrays or file paths, and returns (n, 112, 112, 3) RGB uint8.

        `styles` is one code of 8 numbers, or one for each image. Without it, each image gets its own
        draw from N(0, I), which `seed` makes repeatable.
        """
        side = self.info.input_size
        return collect(self.stream(images, styles, seed=seed), (side, side, 3), np.uint8)
