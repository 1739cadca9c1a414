"""Shows a person or object from other sides."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.images import to_uint8
from tfface.core.options import NOISE_SIZE
from tfface.core.view_names import view_name
from tfface.runtime.detector import Detector
from tfface.runtime.engines.devices import Device
from tfface.runtime.model import Images, Model, Result, Run, collect, normal_draws
from tfface.runtime.pose import facing, yaw_in


class ViewGenerator(Model):
    """A view generator from a run or an exported file. One instance may be shared between threads."""

    kind = "view generator"

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        *,
        detector: str | os.PathLike[str] | None = None,
        device: Device = "auto",
    ) -> None:
        """A generator of aligned faces needs the `detector`, to mirror those that look away from the wanted side."""
        super().__init__(path, threads, device=device)
        self._detector = Detector(detector) if self.info.turns_crops else None

    @property
    def views(self) -> list[str]:
        """The names of the views, in the order of the model's one-hot input."""
        return self.info.views or []

    def stream(
        self, images: Images, views: Sequence[str] | None = None, *, seed: int | None = None
    ) -> Iterator[Result]:
        """Yields each image's stack of views or, if it cannot be read, the InputError that says why."""
        wanted = [view_name(str(view)) for view in ([views] if isinstance(views, str) else views or self.views)]
        if unknown := [view for view in wanted if view not in self.views]:
            raise InputError(f"the model has no view {first_few(unknown)}; its views are {first_few(self.views, 30)}")
        codes = np.eye(len(self.views), dtype=np.float32)[[self.views.index(view) for view in wanted]]
        noise_at = normal_draws(seed, NOISE_SIZE)

        def compute(run: Run, pixels: np.ndarray, places: Sequence[int]) -> np.ndarray:
            noise = np.array([noise_at(place) for place in places])
            yaws = [yaw_in(self._detector, to_uint8(face)) for face in pixels] if self._detector else []

            def in_view(view: str, code: np.ndarray) -> np.ndarray:
                turned = [facing(pixels[row], yaw, float(view))[0] for row, yaw in enumerate(yaws)]
                faces = np.array(turned) if turned else pixels
                return to_uint8(run([faces, np.tile(code, (len(places), 1)), noise]))

            return np.stack(list(map(in_view, wanted, codes)), axis=1)

        return self._map(images, compute)

    def generate(self, images: Images, views: Sequence[str] | None = None, *, seed: int | None = None) -> np.ndarray:
        """Takes square RGB uint8 arrays or file paths, and returns (n, views, side, side, 3) RGB uint8.

        By default it makes all of `self.views`. `seed` makes the noise repeatable.
        """
        side, count = self.info.input_size, 1 if isinstance(views, str) else len(views or self.views)
        return collect(self.stream(images, views, seed=seed), (count, side, side, 3), np.uint8)
