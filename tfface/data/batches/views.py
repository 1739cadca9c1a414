"""The view generator's batches: images, the views wanted of them, and images of those views."""

import collections
from collections.abc import Sequence

import cv2
import numpy as np

from tfface.core.options import NOISE_SIZE, ViewOptions
from tfface.data.batches import transforms
from tfface.data.batches.base import LABELED, Batch, Part, Shuffle, each_part
from tfface.data.batches.turning import offsets_of, sources_of, turn
from tfface.data.sources.views import YAWS, ViewSet, nearest_view
from tfface.runtime.pose import facing

_PAIR_CANDIDATES = 6


class ViewBatches:
    def __init__(self, data: ViewSet, options: ViewOptions, seed: int, parts: int) -> None:
        self._data, self._options, self._seed, self._parts = data, options, seed, parts
        each_part(options.batch_size, parts, "replicas times accumulate")
        self._order = Shuffle(len(data.images), seed, LABELED)
        self._showing = collections.defaultdict(list)
        for index, key in enumerate(zip(data.images.labels.tolist(), data.views.tolist(), strict=True)):
            self._showing[key].append(index)

    def _pair(self, image: np.ndarray, identity: int, view: int, noise: float) -> np.ndarray | None:
        """Of a few images of the identity in that view, the most alike: it differs least in light and tilt."""
        found = self._showing.get((identity, view), [])
        start = int(noise * len(found))
        chosen = (found[(start + offset) % len(found)] for offset in range(min(len(found), _PAIR_CANDIDATES)))
        candidates = [pixels for pixels in map(self._data.images.try_read, chosen) if pixels is not None]
        return min(candidates, key=lambda pixels: cv2.norm(pixels, image, cv2.NORM_L1), default=None)

    def _turned(self, face: np.ndarray, yaw: float, wanted: int, noise: float) -> tuple[np.ndarray, int, np.ndarray]:
        """A face as the generator will get it, its view, and where its pair's pixels come from."""
        face, yaw = facing(transforms.mirror(face, noise), -yaw if noise < 0.5 else yaw, YAWS[wanted])
        return face, int(nearest_view(yaw)), sources_of(yaw, YAWS[wanted])

    def __call__(self, step: int, index: int) -> Batch:
        part, data, count = (Part(self._seed, step, index, self._parts), self._data, self._options.batch_size)
        images, read = map(list, zip(*map(data.images.read, part.mine(self._order.take(step, count))), strict=True))
        view_noise, pair_noise = part.uniform(count, 2).T
        changes = part.uniform(count, transforms.NOISE_SIZE)
        identities, views, options = data.images.labels[read], data.views[read], self._options
        sources: Sequence[np.ndarray] = ()
        wanted = (view_noise * len(data.view_names)).astype(np.int32)
        if data.yaws is not None:
            images, views, sources = zip(*map(self._turned, images, data.yaws[read], wanted, pair_noise), strict=True)

        def varied(originals: Sequence[np.ndarray]) -> np.ndarray:
            """An image and its pair change alike, so that they still show one subject."""
            return np.stack(
                [transforms.vary(*both, self._options.variation) for both in zip(originals, changes, strict=True)]
            )

        batch = {
            "images": varied(images),
            "identities": identities,
            "views": np.array(views, np.int32),
            "wanted_views": wanted,
            "noise": part.normal(count, NOISE_SIZE),
        }
        if options.paired_weight and sources and options.cnc and options.cnc_positions and options.radius:
            batch["offsets"] = np.array([offsets_of(some, options.cnc_size) for some in sources])
        if options.paired_weight:
            real_pairs = map(self._pair, images, identities, wanted, pair_noise)
            pairs = list(map(turn, images, sources)) if sources else list(real_pairs)
            batch["has_pair"] = np.array([pair is not None for pair in pairs], np.float32)
            batch["pairs"] = varied([images[0] if pair is None else pair for pair in pairs])
        return batch
