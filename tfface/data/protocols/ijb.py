"""IJB-B and IJB-C, as InsightFace ships them."""

import logging
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import check_folder
from tfface.data.tables import read_array, read_table
from tfface.evaluation.ijb import Ijb, Subjects

log = logging.getLogger(__name__)

#: The file that tells each set from the others.
MARKERS = {"IJB-B": "ijbb_face_tid_mid.txt", "IJB-C": "ijbc_face_tid_mid.txt", "IJB-S": "cs6_metadata.csv"}
# Template numbers index a table. IJB-C's stay below 200,000.
MAX_TEMPLATE = 10_000_000
MAX_LIST_BYTES = 2**29

_GALLERIES = {"IJB-B": ("S1", "S2"), "IJB-C": ("G1", "G2")}
_FACE = np.dtype([("name", object), ("template", np.int32), ("media", np.int64)])
_DETECTION = np.dtype([("name", object), ("landmarks", np.float32, (5, 2)), ("score", np.float32)])
_PAIR = np.dtype([("templates", np.int32, 2), ("label", np.int32)])


def find_protocol(root: Path) -> tuple[str, Path]:
    """Which set is under `root`, and the folder of its lists."""
    check_folder(root)
    for depth in range(3):
        found = [(name, path.parent) for name, file in MARKERS.items() for path in root.glob("*/" * depth + file)]
        if len(found) > 1:
            folders = first_few(sorted(folder for _, folder in found))
            raise InputError(f"{root}: holds the lists of several sets ({folders}); give --root the folder of one")
        if found:
            return found[0]
    raise InputError(f"{root}: is not IJB-B, IJB-C or IJB-S, as it has none of {', '.join(MARKERS.values())}")


class _Templates:
    """Turns the numbers that the lists give templates into indices."""

    def __init__(self, path: Path, numbers: np.ndarray) -> None:
        if numbers.min() < 0 or numbers.max() > MAX_TEMPLATE:
            worst = numbers.min() if numbers.min() < 0 else numbers.max()
            raise InputError(f"{path}: has template {worst}; they are numbered from 0 to {MAX_TEMPLATE:,}")
        self._path, self._numbers = path, np.unique(numbers)
        # One spare place at each end takes every number that is out of range.
        self._index_of = np.full(self._numbers[-1] + 3, -1, np.int32)
        self._index_of[self._numbers + 1] = np.arange(len(self._numbers))

    def indices(self, path: Path, numbers: np.ndarray) -> np.ndarray:
        indices = self._index_of.take(numbers + 1, mode="clip")
        if indices.min() < 0:
            unknown = first_few(np.unique(numbers[indices < 0]).tolist())
            raise InputError(f"{path}: names templates that are not in {self._path.name}: {unknown}")
        return indices

    def warn_of_unused(self, source: object, indices: np.ndarray) -> None:
        """A list that was cut off between two lines shows in no other way."""
        unused = np.ones(len(self._numbers), bool)
        unused[indices] = False
        if unused.any():
            examples = first_few(self._numbers[unused].tolist())
            log.warning("%s: may be cut off, as these templates are not used: %s", source, examples)


def _read_detections(path: Path, faces: np.ndarray, faces_path: Path, warp: bool) -> np.ndarray:
    detections = read_array(path, _DETECTION, "a name, ten coordinates and a score", MAX_LIST_BYTES)
    if len(detections) != len(faces):
        raise InputError(f"{path}: has {len(detections):,} faces, but {faces_path.name} has {len(faces):,}")
    landmarks, scores = detections["landmarks"], detections["score"]
    unusable = ~np.isfinite(landmarks).all(axis=(1, 2)) | (landmarks == landmarks[:, :1]).all(axis=(1, 2))
    faults = {
        f"is not where {faces_path.name} has it; both must list the faces in one order": (
            detections["name"] != faces["name"]
        ),
        "needs five finite landmarks, not all alike": warp & unusable,
        "needs a detector score of 0 or more": ~np.isfinite(scores) | (scores < 0),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{path}: {detections['name'][rows.argmax()]} {fault}")
    return detections


def _read_pairs(path: Path, templates: _Templates) -> tuple[np.ndarray, np.ndarray]:
    rows = read_array(path, _PAIR, "two templates and 0 or 1", MAX_LIST_BYTES)
    same = rows["label"] == 1
    if (wrong := rows[rows["label"] != same]).size:
        first, second = wrong["templates"][0]
        raise InputError(f"{path}: the pair {first} {second} has the label {wrong['label'][0]}, not 0 or 1")
    if same.all() or not same.any():
        raise InputError(f"{path}: needs pairs of one person, and pairs of two people")
    pairs = templates.indices(path, rows["templates"])
    templates.warn_of_unused(path, pairs)
    return pairs, same


def read_subjects(path: Path) -> dict[int, int]:
    """The subject of each template in a 1:N list, which has a row a face."""
    subject_of: dict[int, int] = {}
    for number, cells in read_table(path, ("template_id", "subject_id")):
        for column, cell in cells.items():
            if not (cell.isdecimal() and len(cell) < 10):
                raise InputError(f"{path}, line {number}: {column} must be a whole number; got {cell[:80]!r}")
        template, subject = int(cells["template_id"]), int(cells["subject_id"])
        if subject_of.setdefault(template, subject) != subject:
            raise InputError(
                f"{path}, line {number}: template {template} is of subject {subject}, "
                f"but earlier of subject {subject_of[template]}"
            )
    if not subject_of:
        raise InputError(f"{path}: has no templates")
    return subject_of


def _read_searches(paths: list[Path], templates: _Templates) -> list[Subjects]:
    """The probes, then each gallery."""
    lists = []
    for path in paths:
        numbers, subjects = np.array(sorted(read_subjects(path).items())).T
        lists.append(Subjects(templates.indices(path, numbers), subjects))
        if not np.isin(subjects, lists[0].labels).any():
            raise InputError(f"{path}: has none of the subjects in {paths[0].name}")
    templates.warn_of_unused(first_few(paths), np.concatenate([entry.templates for entry in lists]))
    return lists


def read_ijb(name: str, meta: Path, *, warp: bool = True) -> Ijb:
    """Reads and checks the lists in `meta`. Either the pair list or the 1:N lists may be absent.

    Unless crops are to be warped, their landmarks may be any numbers.
    """
    prefix = MARKERS[name].partition("_")[0]
    faces_path, pairs_path = meta / MARKERS[name], meta / f"{prefix}_template_pair_label.txt"
    search_names = ["probe_mixed", *(f"gallery_{gallery}" for gallery in _GALLERIES[name])]
    search_paths = [meta / f"{prefix}_1N_{search}.csv" for search in search_names]
    has_pairs, absent = pairs_path.exists(), [path.name for path in search_paths if not path.exists()]
    if absent and not has_pairs:
        raise InputError(f"{meta}: lacks {pairs_path.name} for 1:1, and {', '.join(absent)} for 1:N")
    if absent:
        log.warning("%s: skipping 1:N, for lack of %s", meta, ", ".join(absent))
    if not has_pairs:
        log.warning("%s: skipping 1:1, for lack of %s", meta, pairs_path.name)

    faces = read_array(faces_path, _FACE, "a name, a template and a media number", MAX_LIST_BYTES)
    detections = _read_detections(meta / f"{prefix}_name_5pts_score.txt", faces, faces_path, warp)
    templates = _Templates(faces_path, faces["template"])
    searches = [] if absent else _read_searches(search_paths, templates)
    pairs, same = _read_pairs(pairs_path, templates) if has_pairs else (np.empty((0, 2), int), np.empty(0, bool))
    return Ijb(
        name,
        faces["name"].tolist(),
        detections["landmarks"].copy(),
        detections["score"].copy(),
        templates.indices(faces_path, faces["template"]),
        faces["media"].copy(),
        pairs,
        same,
        searches[0] if searches else None,
        searches[1:],
    )
