"""Scores a view generator on identities that it never saw, beside the real images' own scores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import tile, to_uint8
from tfface.core.options import NOISE_SIZE
from tfface.evaluation.verification import METRICS_VERSION

#: (pixels, one-hot views, noise) to pixels.
type Generate = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
#: Pixels to (logits, features).
type Judge = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
#: (pixels, labels, number of classes) to a trained judge.
type Fit = Callable[[np.ndarray, np.ndarray, int], Judge]

_BATCH = 32


class Labeled(NamedTuple):
    pixels: np.ndarray
    identities: np.ndarray
    views: np.ndarray

    def where(self, chosen: np.ndarray) -> "Labeled":
        return Labeled(*(array[chosen] for array in self))

    def with_company(self) -> "Labeled":
        """The identities that have two images or more, numbered from 0."""
        kept = self.where(np.bincount(self.identities)[self.identities] > 1)
        return kept._replace(identities=np.unique(kept.identities, return_inverse=True)[1])


class ViewScores(NamedTuple):
    identities: int
    views: int
    generated_images: int
    real: dict[str, float]
    generated: dict[str, float]
    #: What handing back the input scores, and for aligned faces what mirroring it towards the wanted side does.
    copied: dict[str, float]
    mirrored: dict[str, float] | None = None

    def metrics(self) -> dict[str, Any]:
        return {"format_version": METRICS_VERSION, **self._asdict()}

    def table(self) -> str:
        columns = {
            name: found for name in ("real", "copied", "mirrored", "generated") if (found := getattr(self, name))
        }

        def cell(name: str, scores: dict[str, float]) -> str:
            return format(scores[name], ".1f" if name.endswith("degrees") else ".1%") if name in scores else ""

        rows = [["", *columns], *([name, *(cell(name, some) for some in columns.values())] for name in self.real)]
        counts = f"{self.identities} unseen identities, {self.views} views, {self.generated_images:,} generated images"
        return "\n".join([counts, *(f"{name:<26}" + "".join(f"{cell:>11}" for cell in cells) for name, *cells in rows)])


def copy_input(pixels: np.ndarray, _views: np.ndarray, _noise: np.ndarray) -> np.ndarray:
    return pixels


def generate_views(
    generate: Generate, pixels: np.ndarray, rows: np.ndarray, views: np.ndarray, count: int
) -> np.ndarray:
    """Image `rows[i]` in view `views[i]` of `count`, with seeded noise."""
    noise = np.random.default_rng(0).standard_normal((len(rows), NOISE_SIZE), np.float32)
    codes = np.eye(count, dtype=np.float32)[views]
    batches = [slice(start, start + _BATCH) for start in range(0, len(rows), _BATCH)]
    return np.concatenate([to_uint8(generate(pixels[rows[b]].astype(np.float32), codes[b], noise[b])) for b in batches])


def view_grid(generate: Generate, pixels: np.ndarray, count: int) -> np.ndarray:
    """Each row is a real image, and then that image in every view."""
    rows, views = np.indices((len(pixels), count)).reshape(2, -1)
    generated = generate_views(generate, pixels, rows, views, count).reshape(len(pixels), count, *pixels.shape[1:])
    return tile(np.concatenate([pixels[:, None], generated], axis=1))


def top_k(logits: np.ndarray, labels: np.ndarray, k: int) -> float:
    """Ties count against the true class."""
    rivals = np.sum(logits >= logits[np.arange(len(labels)), labels, None], axis=1) - 1
    return float(np.mean(rivals < k))


def _rank_within_identity(identities: np.ndarray) -> np.ndarray:
    """Numbers each identity's images from 0, in a seeded random order."""
    rng, ranks = np.random.default_rng(0), np.empty(len(identities), int)
    for identity in np.unique(identities):
        ranks[identities == identity] = rng.permutation(np.sum(identities == identity))
    return ranks


def class_counts(identities: np.ndarray, wanted: Sequence[int]) -> list[int]:
    """The numbers of classes to score, in order: by default, every identity that has two images."""
    available = int(np.sum(np.bincount(identities) > 1))
    counts = sorted({*wanted} or {available})
    if not 2 <= counts[0] <= counts[-1] <= available:
        raise InputError(
            f"scoring {', '.join(map(str, counts))} classes takes as many test identities with two images, "
            f"and at least two; there are {available}"
        )
    return counts


class ViewProtocol:
    """For objects: the judges, which see only real images, and so can score any number of generators.

    Half of each test identity's images teach the judges. The other half are the generator's inputs.
    """

    def __init__(self, training: Labeled, test: Labeled, views: int, classes: Sequence[int], fit: Fit) -> None:
        self._test = test = test.with_company()
        self._identities = len(np.unique(test.identities))
        classes = class_counts(test.identities, classes)
        self._views, self._fit = views, fit
        self._ranks = _rank_within_identity(test.identities)
        teaching, self.inputs = test.where(self._ranks % 2 == 0), test.where(self._ranks % 2 == 1)
        self._identity_judges = {n: fit(*teaching.where(teaching.identities < n)[:2], n) for n in classes}
        pixels, _, labels = map(np.concatenate, zip(training, teaching, strict=True))
        self._view_judge = fit(pixels, labels, views)

    def other_views(self, generate: Generate, real: Labeled | None = None) -> Labeled:
        """Each image in every view but its own, which copying would get right."""
        real = real or self.inputs
        rows, views = np.nonzero(real.views[:, None] != np.arange(self._views))
        return Labeled(generate_views(generate, real.pixels, rows, views, self._views), real.identities[rows], views)

    def features(self, pixels: np.ndarray) -> np.ndarray:
        return self._identity_judges[max(self._identity_judges)](pixels)[1]

    def score(self, images: Labeled) -> dict[str, float]:
        scores: dict[str, float] = {}
        for classes, judge in self._identity_judges.items():
            known = images.where(images.identities < classes)
            logits, _ = judge(known.pixels)
            scores |= {f"identity_top{k}_of_{classes}": top_k(logits, known.identities, k) for k in (1, 5)}
        return scores | {"view_accuracy": top_k(self._view_judge(images.pixels)[0], images.views, 1)}

    def few_shot(self, generate: Generate, shots: int) -> tuple[float, float] | None:
        """The accuracy on the remaining real images after learning from `shots` a class: (alone, with views)."""
        real, rest = self._test.where(self._ranks < shots), self._test.where(self._ranks >= shots)
        if not len(rest.pixels):
            return None
        generated = self.other_views(generate, real)
        # The real images are repeated to make up half of the set, so that the views do not drown them.
        repeated = real.where(np.arange(len(generated.pixels)) % len(real.pixels))
        both = Labeled(*map(np.concatenate, zip(repeated, generated, strict=True)))
        alone, with_views = (
            top_k(self._fit(lesson.pixels, lesson.identities, self._identities)(rest.pixels)[0], rest.identities, 1)
            for lesson in (real, both)
        )
        return alone, with_views
