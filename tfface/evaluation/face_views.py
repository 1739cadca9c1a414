"""Scores generated views of faces: by a pretrained embedder, and by the turn that their landmarks show."""

from collections.abc import Callable, Sequence

import numpy as np

from tfface.core.errors import InputError
from tfface.evaluation.views import Generate, Labeled, class_counts, generate_views, top_k

#: Pixels to unit embeddings and yaws in degrees. They are zeros and NaN where no face is found.
type Measure = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

#: A smaller turn is hardly told from none, and a copy of the input would pass for it.
LEAST_TURN = 15


class FaceProtocol:
    """One photo of each person is enrolled, and the others are the generator's inputs."""

    def __init__(
        self, test: Labeled, views: int, classes: Sequence[int], measure: Measure, yaws: Sequence[float] | None
    ) -> None:
        """Without `yaws`, each view's is the median of its real images', and the most frontal photo is enrolled."""
        test = test.with_company()
        self._classes, self._measure, self._views = class_counts(test.identities, classes), measure, views
        embeddings, measured = measure(test.pixels)
        order = np.arange(len(measured)) if yaws else np.argsort(abs(measured), kind="stable")
        enrolled = order[np.unique(test.identities[order], return_index=True)[1]]
        self._gallery = embeddings[enrolled]
        by_view = (measured[(test.views == view) & np.isfinite(measured)] for view in range(views))
        self._yaws = np.array(yaws or [np.median(some) if len(some) else np.nan for some in by_view])
        others = np.delete(np.arange(len(measured)), enrolled)
        self.inputs, self._input_yaws = test.where(others), measured[others]

    def other_views(self, generate: Generate) -> Labeled:
        rows, views = np.nonzero(abs(self._input_yaws[:, None] - self._yaws) >= LEAST_TURN)
        if not len(rows):
            raise InputError(
                f"no face was found to be {LEAST_TURN} degrees from a view; for objects, give --subject=objects"
            )
        pixels = generate_views(generate, self.inputs.pixels, rows, views, self._views)
        return Labeled(pixels, self.inputs.identities[rows], views)

    def features(self, pixels: np.ndarray) -> np.ndarray:
        return self._measure(pixels)[0]

    def score(self, images: Labeled) -> dict[str, float]:
        """An image with no face is nobody, and its yaw is as far off as any view."""
        embeddings, yaws = self._measure(images.pixels)
        scores: dict[str, float] = {}
        for classes in self._classes:
            known = images.identities < classes
            cosines = embeddings[known] @ self._gallery[:classes].T
            scores |= {f"identity_top{k}_of_{classes}": top_k(cosines, images.identities[known], k) for k in (1, 5)}
        errors = np.nan_to_num(abs(yaws[:, None] - self._yaws), nan=np.nanmax(self._yaws) - np.nanmin(self._yaws))
        scores["view_accuracy"] = top_k(-errors, images.views, 1)
        return scores | {"yaw_error_degrees": float(errors[np.arange(len(errors)), images.views].mean())}
