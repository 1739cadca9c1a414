"""Pairs of faces to verify, from any protocol."""

import collections
import dataclasses
import hashlib
import itertools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import check_folder, identity_of, list_images, list_labeled
from tfface.core.images import Encoded
from tfface.core.vectors import normalise
from tfface.data.crops.manifest import FOLDER
from tfface.data.protocols.folds import DEFAULT_FOLDS, dealt, has_even_folds
from tfface.data.protocols.pair_bins import read_bin
from tfface.data.protocols.pair_lists import NAME_DEPTHS, PairList, read_pair_list
from tfface.data.sources.faces import digest_files
from tfface.evaluation.verification import pair_cosines

_MOST_IMAGES_TO_CROSS = 5000
_MOST_PAIRS_EACH_KIND = 3000
# Else one much photographed person would give most of the genuine pairs.
_MOST_IMAGES_EACH = 8


@dataclass(frozen=True)
class Pairs:
    """`indices` is (pairs, 2), into `images` and `people`. The folds are contiguous runs of pairs.

    Where a protocol names nobody, `people` is empty, and `verdicts` says which pairs are of one person.
    """

    images: Sequence[str | Encoded]
    people: list[str]
    indices: np.ndarray
    folds: int
    verdicts: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """A number for each of `people`."""
        return np.unique(self.people, return_inverse=True)[1]

    @property
    def same(self) -> np.ndarray:
        if self.verdicts is not None:
            return self.verdicts
        first, second = self.labels[self.indices.T]
        return first == second

    def names(self) -> set[str]:
        """Those of the people or, where the protocol gives none, of the images' folders, which may be theirs."""
        folders = (Path(str(image)).parent.name for image in self.images)
        return set(self.people) or {unicodedata.normalize("NFC", folder) for folder in folders}

    def impostor_cosines(self, embeddings: np.ndarray) -> np.ndarray:
        """Of any two images of different people or, where the people are unknown, of the listed impostor pairs."""
        if self.people:
            stride = -(-len(self.people) // _MOST_IMAGES_TO_CROSS)
            units, labels = normalise(embeddings[::stride]), self.labels[::stride]
            return (units @ units.T)[np.triu(labels[:, None] != labels)]
        return pair_cosines(normalise(embeddings), self.indices[~self.same])

    def fingerprint(self) -> str:
        names = self.people or [hashlib.sha256(np.c_[self.indices, self.same].astype("<i8").tobytes()).hexdigest()]
        return f"{len(self.indices):,} pairs ({digest_files(names, self.images)})"


def balanced_pairs(images: Sequence[str | Encoded], people: list[str]) -> Pairs | None:
    """As many random pairs of one person as of two, the same every time. Each person's images must be adjacent."""
    labels, rng = np.unique(people, return_inverse=True)[1], np.random.default_rng(0)
    runs = itertools.groupby(range(len(images)), key=labels.__getitem__)
    genuine = np.array([pair for _, run in runs for pair in itertools.combinations(run, 2)])
    impostor = np.flatnonzero(np.triu(labels[:, None] != labels))
    each_kind = min(len(genuine), len(impostor), _MOST_PAIRS_EACH_KIND)
    if not each_kind:
        return None
    genuine, impostor = (kind[rng.choice(len(kind), each_kind, replace=False)] for kind in (genuine, impostor))
    # The kinds alternate, so that every fold has both.
    drawn = np.stack([genuine, np.transpose(np.divmod(impostor, len(images)))], axis=1).reshape(-1, 2)
    return Pairs(images, people, drawn, min(DEFAULT_FOLDS, 2 * each_kind))


def pairs_of_people(folder: Path) -> Pairs:
    """Draws pairs from one folder a person."""
    rng, names_of = np.random.default_rng(0), collections.defaultdict(list)
    for name in list_labeled(folder):
        names_of[identity_of(name)].append(name)
    # Those with one image give no genuine pair, so they are the first to go from a large set.
    people = sorted(rng.permutation(sorted(names_of)).tolist(), key=lambda person: len(names_of[person]) < 2)
    names = [name for person in people for name in rng.permutation(names_of[person])[:_MOST_IMAGES_EACH].tolist()]
    names = names[:_MOST_IMAGES_TO_CROSS]
    if not (pairs := balanced_pairs([os.path.join(folder, name) for name in names], list(map(identity_of, names)))):
        raise InputError(f"{folder}: needs one folder a person, for two people or more, and one with two images")
    used, indices = np.unique(pairs.indices, return_inverse=True)
    return Pairs([pairs.images[i] for i in used], [pairs.people[i] for i in used], indices.reshape(-1, 2), pairs.folds)


def _checked(path: Path, pairs: Pairs) -> Pairs:
    if pairs.same.all() or not pairs.same.any():
        raise InputError(f"{path}: needs pairs of one person, and pairs of two people")
    return dataclasses.replace(pairs, folds=min(pairs.folds, len(pairs.indices)))


def _assemble(path: Path, listed: PairList, found: dict[str, str]) -> Pairs:
    """`found` maps each distinct name to its image."""
    names, same, folds = listed.names, listed.same, listed.folds or DEFAULT_FOLDS
    # A header's folds are lost once the lines below it have been sorted or shuffled.
    if listed.protocol != "cfp" and not (listed.folds and has_even_folds(same, folds)):
        names, same = dealt(names, same)
    index_of = {name: index for index, name in enumerate(dict.fromkeys(names))}
    indices = np.array([index_of[name] for name in names], int).reshape(-1, 2)
    people = [listed.person_of[name] for name in index_of] if listed.person_of else []
    return _checked(path, Pairs([found[name] for name in index_of], people, indices, folds, np.array(same, bool)))


def _load_bin(path: Path) -> Pairs:
    """InsightFace's own are ten folds in a row. One that cannot be, such as one sorted by verdict, is dealt."""
    encoded, indices, same = read_bin(path)
    if any(len(fold) > 1 and (fold == fold[0]).all() for fold in np.array_split(np.array(same), DEFAULT_FOLDS)):
        keys, same = dealt([(encoded[index].data, index) for index in indices], same)
        indices = [index for _, index in keys]
    return _checked(path, Pairs(encoded, [], np.reshape(indices, (-1, 2)), DEFAULT_FOLDS, np.array(same, bool)))


def _missing(path: Path, names: list[str], source: object) -> InputError:
    message = f"{path}: names images that are not in {source}: {first_few(names)}"
    if isinstance(source, Path) and (source / FOLDER).is_dir():
        message += ". `tfface align` skips a photo with no face: remove its pairs, or score the photos with --align"
    return InputError(message)


def _locate(path: Path, listed: PairList, available: Sequence[str], source: object) -> dict[str, str]:
    """Finds each name among `available`. Unless a table gives it, it may have any suffix."""

    def key(name: str) -> str:
        return unicodedata.normalize("NFC", "/".join(name.split("/")[-NAME_DEPTHS.get(listed.protocol, 0) :]))

    images_of = collections.defaultdict(list)
    for image in available:
        images_of[key(image if listed.protocol == "table" else os.path.splitext(image)[0])].append(image)
    matches = {name: images_of[key(name)] for name in dict.fromkeys(listed.names)}
    if missing := [name for name, images in matches.items() if not images]:
        raise _missing(path, missing, source)
    if twins := next((images for images in matches.values() if len(images) > 1), None):
        raise InputError(f"{path}: names images that {source} has more than once: {first_few(twins)}")
    return {name: images[0] for name, images in matches.items()}


def _files_of_table(path: Path, listed: PairList, folder: Path) -> dict[str, str]:
    """A table's paths may lead anywhere, so the folder is not listed. macOS stores accents decomposed."""
    check_folder(folder)
    found = {}
    for name in dict.fromkeys(listed.names):
        spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        found[name] = next((text for text in spellings if os.path.isfile(os.path.join(folder, text))), "")
    if missing := [name for name, image in found.items() if not image]:
        raise _missing(path, missing, folder)
    return found


def _check_used(path: Path, names: Iterable[str], images: Path) -> None:
    """Absolute paths pass --images by, so photos would be scored in the place of their crops."""
    if all(os.path.isabs(name) and not any(map(images.samefile, Path(name).parents)) for name in names):
        raise InputError(f"{path}: its paths are all absolute, and none is in {images}; make them relative to it")


def is_bin(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def read_pairs(path: Path, available: Sequence[str], source: object) -> Pairs:
    """Reads a protocol that names its images. The result's `images` are those of `available`, which `source` has."""
    if is_bin(path):
        raise InputError(f"{path}: its images have no names to find in {source}; score it with --model")
    listed = read_pair_list(path)
    return _assemble(path, listed, _locate(path, listed, available, source))


def load_pairs(path: Path, images: Path | None = None) -> Pairs:
    """Reads any protocol, with `images` that can be opened. A .bin needs no folder; a table's default is its own."""
    if is_bin(path):
        if images:
            raise InputError(f"{path}: holds its own images; leave out --images")
        return _load_bin(path)

    listed = read_pair_list(path)
    folder = images or path.parent
    if listed.protocol == "table":
        found = _files_of_table(path, listed, folder)
        if images and found:
            _check_used(path, found.values(), images)
    elif images:
        found = _locate(path, listed, list_images(folder), folder)
    else:
        raise InputError(f"{path}: needs --images, the folder of the faces that it names")
    return _assemble(path, listed, {name: os.path.join(folder, image) for name, image in found.items()})
