"""Makes an embedder of someone else's file, whatever its format: what to feed it, and which output to keep."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.conventions import (
    PIXELS,
    Convention,
    UnknownConventionError,
    ask_for_convention,
    parse_convention,
    parse_input,
)
from tfface.core.errors import InputError, first_few
from tfface.core.metadata import AS_PUBLISHED, DEFAULT_FAR, ModelInfo, foreign_id
from tfface.core.options import FACE_SIZE
from tfface.core.pretrained import find_by_hash

log = logging.getLogger(__name__)

#: Of a model's file, with any data beside it. IResNet-100 has 261 MB.
MAX_BYTES = 2**30
#: Of any one tensor that a model computes.
MAX_VALUES = 2**27
_SIDES = (16, 512)
_MOST_BATCH = 256
_EMBEDDING_SIZES = (8, 4096)
# A shorter output, beside one this long, is a score or a set of attributes.
_USUAL_EMBEDDING = 64
_EMBEDDING_NAME = re.compile("emb", re.IGNORECASE)
_OTHER_NAME = re.compile("logit|landmark|class|score|prob", re.IGNORECASE)
# About where a standardised face's pixels end.
_STANDARD_ENDS = (-2.5, 2.5)

#: Runs the file on one batch of its own shape, and gives its outputs by name.
type Call = Callable[[np.ndarray], dict[str, np.ndarray]]


def read_model_file(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path}: has {size:,} bytes, and a model may have {MAX_BYTES:,}")
    try:
        return path.read_bytes()
    except MemoryError as error:
        raise InputError(f"{path}: its {size:,} bytes do not fit in memory") from error


@dataclass(frozen=True)
class ImageInput:
    #: None if any size will do.
    batch: int | None
    height: int
    width: int
    channels_first: bool

    @classmethod
    def among(cls, shapes: Sequence[Sequence[object]], path: Path, side: int | None) -> "ImageInput":
        """Takes the shapes of a file's inputs, in which anything but a positive number is a free size."""
        sizes = [tuple(size if isinstance(size, int) and size > 0 else None for size in shape) for shape in shapes]
        match sizes:
            case [(batch, 3, height, width)] | [(batch, None, None as height, None as width)]:
                channels_first = True
            case [(batch, height, width, 3)]:
                channels_first = False
            case _:
                raise InputError(f"{path}: is not a face embedder: it takes {first_few(sizes)}, not one colour image")
        if side and (height or width or side) != side:
            raise InputError(f"{path}: takes faces of {height or width} pixels, so leave side= out of --input")
        height, width = height or width or side or FACE_SIZE, width or height or side or FACE_SIZE
        if not _SIDES[0] <= height <= _SIDES[1] or width * 7 not in (height * 7, height * 6):
            raise InputError(
                f"{path}: is not a face embedder (a detector, perhaps): it takes images {width} wide and {height} "
                f"high. An embedder's are square or 6 to 7, and {_SIDES[0]} to {_SIDES[1]} high"
            )
        if (batch or 1) > _MOST_BATCH:
            raise InputError(f"{path}: has a fixed batch of {batch:,}, and the most is {_MOST_BATCH}")
        return cls(batch, height, width, channels_first)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the smallest batch that it takes."""
        image = (3, self.height, self.width) if self.channels_first else (self.height, self.width, 3)
        return (self.batch or 1, *image)

    @property
    def columns(self) -> slice:
        """The 96x112 crop of SphereFace and MobileFaceNet is the middle of the square one."""
        margin = (self.height - self.width) // 2
        return slice(margin, margin + self.width)


def probe_faces(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3)).astype(np.float32)


def _choose_output(outputs: dict[str, np.ndarray], batch: int, wanted: str, path: Path) -> str:
    def length(values: np.ndarray) -> int:
        """Of (batch, d), (batch, d, 1, 1) and the like. A detector's (batch, boxes, 1) is no vector."""
        shape = np.shape(values)
        is_vector = shape[:1] == (batch,) and len(shape) > 1 and math.prod(shape[1:]) == max(shape[1:])
        if not is_vector or (len(shape) == 3 and shape[1] > 1) or values.dtype.kind != "f":
            return 0
        is_softmax = values.min() >= 0 and abs(values.sum() / batch - 1) < 0.01
        return 0 if is_softmax else max(shape[1:])

    vectors = [name for name, values in outputs.items() if _EMBEDDING_SIZES[0] <= length(values) <= _EMBEDDING_SIZES[1]]
    if not vectors:
        shapes = first_few([f"{name} {np.shape(values)}" for name, values in outputs.items()])
        raise InputError(
            f"{path}: is not a face embedder (a detector or a classifier, perhaps): it gives {shapes}, "
            f"and no embedding of {_EMBEDDING_SIZES[0]} to {_EMBEDDING_SIZES[1]} numbers a face"
        )
    if wanted in vectors:
        return wanted
    likely = [name for name in vectors if length(outputs[name]) >= _USUAL_EMBEDDING] or vectors
    likely = [name for name in likely if _EMBEDDING_NAME.search(name)] or likely
    # Beside logits, an unnamed vector may as well be the layer before the embedding.
    if len(likely) == 1 and not wanted and (_EMBEDDING_NAME.search(likely[0]) or not _OTHER_NAME.search(likely[0])):
        return likely[0]
    doubt = "is perhaps not a face embedder: " if all(map(_OTHER_NAME.search, vectors)) else ""
    raise UnknownConventionError(
        f"{path}: {doubt}its embedding may be {first_few(vectors, 6)}; choose one with --input=...,output=NAME"
    )


class ForeignModel:
    """Its convention is `given`'s, or else the one of its hash, or else pixels if it `normalises_itself`."""

    def __init__(
        self, path: Path, sha256: str, image: ImageInput, call: Call, given: str | None, normalises_itself: bool = False
    ) -> None:
        (convention, wanted, _), known = parse_input(given), find_by_hash(sha256)
        # Landmark models normalise themselves too, and give one vector; they take other sizes.
        in_graph = PIXELS if normalises_itself and image.height == FACE_SIZE else None
        own = parse_convention(known.input) if known else in_graph
        self.sha256, self.image, self.convention = sha256, image, convention or own or PIXELS

        # Before the question, so that a file which is no embedder is called that.
        try:
            outputs = call(self.feed(probe_faces(image.shape[0], image.height)))
        except Exception as error:  # the runtimes' errors share no narrower base
            raise InputError(
                f"{path}: cannot be run on a face of {image.height} pixels; if it was made for another size and "
                f"does not say so, add ,side=N to --input ({str(error)[:300]})"
            ) from error
        self.output = _choose_output(outputs, image.shape[0], wanted, path)
        if not (convention or own):
            raise ask_for_convention(path)
        if not np.isfinite(outputs[self.output]).all():
            raise InputError(f"{path}: gives embeddings that are not finite; it is damaged, or --input is wrong")
        if not (convention or known):
            log.info("%s: scales its own pixels as InsightFace's older models do, so it gets RGB as they do", path)
        if known and self.convention != own:
            log.warning("%s: takes --input=%s, and is run with --input=%s as you ask", path, own, self.convention)

        threshold = known.thresholds.get(DEFAULT_FAR) if known and self.convention == own else None
        #: Describes the model as tfface runs it, on RGB pixels.
        self.info = ModelInfo(
            "embedder",
            foreign_id(sha256, self.convention, list(outputs).index(self.output), image.height),
            image.height,
            outputs[self.output][0].size,
            threshold,
            DEFAULT_FAR if threshold else None,
            precision=AS_PUBLISHED,
        )

    def feed(self, pixels: np.ndarray) -> np.ndarray:
        """The file's input for square RGB faces, filled up to its fixed batch."""
        batch = self.convention.apply(pixels[:, :, self.image.columns])
        if missing := self.image.shape[0] - min(len(batch), self.image.shape[0]):
            batch = np.concatenate([batch, batch[:1].repeat(missing, 0)])
        return np.ascontiguousarray(batch.transpose(0, 3, 1, 2) if self.image.channels_first else batch)

    def run(self, call: Call, pixels: np.ndarray) -> np.ndarray:
        # A free batch gets one image at a time too, whose maps stay in the cache.
        size = self.image.shape[0]
        parts = [call(self.feed(pixels[start : start + size]))[self.output] for start in range(0, len(pixels), size)]
        return np.concatenate(parts)[: len(pixels)].reshape(len(pixels), -1).astype(np.float32, copy=False)


def quantise(values: np.ndarray, dtype: np.dtype, scale: float = 0.0, zero: int = 0) -> np.ndarray:
    """Values for an input of this type. Integers with no scale stand for themselves."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    steps, limits = np.rint(values / (scale or 1) + zero), np.iinfo(dtype)
    return np.clip(steps, limits.min, limits.max).astype(dtype)


def check_input_range(convention: Convention, path: Path, dtype: np.dtype, scale: float = 0.0, zero: int = 0) -> None:
    """An integer input shows its range, and so a convention that would be clipped or rounded away."""
    if dtype.kind == "f":
        return
    low, high = ((limit - zero) * (scale or 1) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    black_and_white = np.full((2, 1, 1, 3), [[[[0]]], [[[255]]]], np.float32)
    ends = np.array(_STANDARD_ENDS) if convention.per_image else convention.apply(black_and_white)
    steps = quantise(ends, dtype, scale, zero).astype(float)
    if np.abs((steps - zero) * (scale or 1) - ends).max() > np.ptp(ends) / 10 or np.ptp(steps) < 64:
        raise InputError(
            f"{path}: takes {dtype} for values from {low:g} to {high:g}, "
            f"and --input={convention} gives {ends.min():g} to {ends.max():g}"
        )
