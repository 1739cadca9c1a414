"""Multi-view sets: a manifest, the folders of CompCars or Multi-PIE, or ordinary folders of aligned faces."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.files import iterate_lines
from tfface.core.folders import check_folder, list_images
from tfface.core.images import Box
from tfface.core.options import FACE_SIZE
from tfface.core.progress import counted
from tfface.core.threads import default_threads, in_threads
from tfface.core.view_names import as_number, view_name
from tfface.data.sources.faces import FaceSet, load_labeled
from tfface.data.sources.files import Files
from tfface.data.tables import read_table
from tfface.runtime.detector import Detector
from tfface.runtime.pose import yaw_in

MAX_VIEWS = 1000
TEST_SHARE = 0.2
#: The views of faces that come with none.
YAWS = (-30, -15, 0, 15, 30)

_COMPCARS_VIEWS = {1: "front", 2: "rear", 3: "side", 4: "front-side", 5: "rear-side"}
_MULTIPIE_YAWS = dict(
    zip(("090", "080", "130", "140", "051", "050", "041", "190", "200"), range(-60, 61, 15), strict=True)
)
_MULTIPIE_NAME = re.compile(r"(\d{3})_\d\d_\d\d_(\d{3})_\d\d\.\w+")
# DR-GAN's split.
_LAST_MULTIPIE_TRAINING_SUBJECT = 200


def nearest_view(yaws: np.ndarray | float) -> np.ndarray:
    return abs(np.subtract.outer(yaws, YAWS)).argmin(-1).astype(np.int32)


class Picture(NamedTuple):
    name: str
    identity: str
    view: str
    is_test: bool | None = None
    box: Box | None = None


@dataclass(frozen=True)
class ViewSet:
    """Images with their identities, and each one's index into `view_names`."""

    images: FaceSet
    views: np.ndarray
    view_names: tuple[str, ...]
    #: For aligned faces that came with no views, in degrees. They are NaN until `with_yaws` has measured them.
    yaws: np.ndarray | None = None

    def subset(self, indices: Sequence[int]) -> "ViewSet":
        yaws = None if self.yaws is None else self.yaws[list(indices)]
        return ViewSet(self.images.subset(indices), self.views[list(indices)], self.view_names, yaws)

    def with_yaws(self, detector: Detector) -> "ViewSet":
        """Measures each face's yaw, and gives it the nearest view. One that is not found counts as frontal."""

        def measure(index: int) -> float:
            pixels = self.images.try_read(index)
            return math.nan if pixels is None else yaw_in(detector, pixels)

        indices = counted(range(len(self.images)), "measuring poses", "face")
        yaws = np.fromiter(in_threads(measure, indices, default_threads()), float)
        if np.isnan(yaws).mean() > 0.5:
            raise InputError(f"{self.images.roots[0]}: most of its images show no face; other things need a manifest")
        yaws = np.nan_to_num(yaws)
        return ViewSet(self.images, nearest_view(yaws), self.view_names, yaws)

    def read_all(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (pixels, identities, views) of the images that can be read."""
        loaded = {i: pixels for i in range(len(self.views)) if (pixels := self.images.try_read(i)) is not None}
        return np.array(list(loaded.values())), self.images.labels[list(loaded)], self.views[list(loaded)]


def _read_manifest(path: Path) -> Iterator[Picture]:
    for number, cells in read_table(path, ("path", "identity", "view"), ("split",)):
        split = cells["split"].lower() if "split" in cells else None
        if split not in (None, "train", "test"):
            raise InputError(f"{path}, line {number}: split must be train or test; got {cells['split']!r}")
        name, identity = cells["path"].replace("\\", "/"), unicodedata.normalize("NFKC", cells["identity"])
        if not (path.parent / name).is_file():
            raise InputError(f"{path}, line {number}: no such image: {name}")
        yield Picture(name, identity, view_name(cells["view"]), None if split is None else split == "test")


def _read_compcars(root: Path) -> Iterator[Picture]:
    for name in list_images(root / "image"):
        label = (root / "label" / name).with_suffix(".txt")
        try:
            view, _, left, top, right, bottom = map(int, " ".join(line for _, line in iterate_lines(label)).split()[:6])
            identity = "/".join(name.split("/")[:-2])
            if view != -1:
                yield Picture(f"image/{name}", identity, _COMPCARS_VIEWS[view], box=(left - 1, top - 1, right, bottom))
        except (ValueError, KeyError) as error:
            raise InputError(f"{label}: expected a view from 1 to 5 or -1, a count, and x1 y1 x2 y2") from error


def _read_multipie(root: Path) -> Iterator[Picture]:
    for name in list_images(root):
        match = _MULTIPIE_NAME.fullmatch(name.rpartition("/")[2])
        if match and match[2] in _MULTIPIE_YAWS:
            yield Picture(
                name, match[1], str(_MULTIPIE_YAWS[match[2]]), int(match[1]) > _LAST_MULTIPIE_TRAINING_SUBJECT
            )


def layout_of(path: Path) -> Literal["manifest", "CompCars", "Multi-PIE", "faces"]:
    if path.is_file() or (path / "manifest.csv").is_file():
        return "manifest"
    check_folder(path)
    if (path / "image").is_dir() and (path / "label").is_dir():
        return "CompCars"
    return "Multi-PIE" if any(_read_multipie(path)) else "faces"


def _pictures(path: Path, layout: str) -> tuple[Path, list[Picture]]:
    """Returns the folder that the names are relative to, and the pictures."""
    if layout == "manifest":
        manifest = path if path.is_file() else path / "manifest.csv"
        return manifest.parent, list(_read_manifest(manifest))
    return path, list(_read_compcars(path) if layout == "CompCars" else _read_multipie(path))


def _fifth_of(identities: Collection[str]) -> set[str]:
    count = max(round(TEST_SHARE * len(identities)), 2) if len(identities) >= 4 else 0
    return set(np.random.default_rng(0).permutation(sorted(identities))[:count])


def _test_identities(path: Path, pictures: list[Picture]) -> set[str]:
    marked = [{picture.identity for picture in pictures if picture.is_test is side} for side in (None, False, True)]
    unmarked, training, test = marked
    if both := sorted(training & test):
        raise InputError(f"{path}: test identities must be unseen, but these are in both splits: {first_few(both)}")
    return test | _fifth_of(unmarked)


def _parted(everything: ViewSet, held_out: set[str]) -> tuple[ViewSet, ViewSet]:
    is_test = np.array([person in held_out for person in everything.images.people])[everything.images.labels]
    return everything.subset(np.flatnonzero(~is_test).tolist()), everything.subset(np.flatnonzero(is_test).tolist())


def load_faces(path: Path) -> ViewSet:
    """One folder a person, with the views yet to be measured."""
    images = load_labeled([path])
    return ViewSet(images, np.zeros(len(images), np.int32), tuple(map(str, YAWS)), np.full(len(images), np.nan))


def load_views(path: Path, size: int) -> tuple[ViewSet, ViewSet]:
    """Returns (training, test), which share no identity. Data without a split gives a fifth to the test."""
    if (layout := layout_of(path)) == "faces":
        if size != FACE_SIZE:
            raise InputError(f"{path}: has no manifest.csv, so it is taken for faces, which need the recipe `faces`")
        faces = load_faces(path)
        return _parted(faces, _fifth_of(faces.images.people))
    root, pictures = _pictures(path, layout)
    view_names = tuple(sorted({picture.view for picture in pictures}, key=lambda view: (as_number(view) or 0, view)))
    if not 2 <= len(view_names) <= MAX_VIEWS:
        raise InputError(f"{path}: needs from 2 to {MAX_VIEWS} different views; has {len(view_names)}")
    words = [view for view in view_names if as_number(view) is None]
    if 0 < len(words) < len(view_names):
        raise InputError(f"{path}: views must be all numbers or all words; these are no numbers: {first_few(words)}")
    files = Files(
        root,
        [picture.name for picture in pictures],
        [f"{picture.name} {picture.identity} {picture.view}" for picture in pictures],
        [picture.identity for picture in pictures],
        [picture.box for picture in pictures],
    )
    images = FaceSet([path], [files], size)
    images.check()
    index_of = {view: index for index, view in enumerate(view_names)}
    everything = ViewSet(images, np.array([index_of[picture.view] for picture in pictures], np.int32), view_names)
    return _parted(everything, _test_identities(path, pictures))
