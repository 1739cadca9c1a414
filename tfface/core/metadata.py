"""What a finished model says about itself, in a run's model.json and inside every exported file."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.conventions import parse_convention
from tfface.core.errors import InputError
from tfface.core.files import check_version
from tfface.core.options import FACE_SIZE

FORMAT_VERSION = 4
# The version that brought each later field.
_SINCE = dict.fromkeys(("space", "thresholds", "portrait_thresholds", "lean", "usual_length", "quality_floor"), 3)
_SINCE |= {"camera": 4, "turns_crops": 4}
# Version 1 has the same fields, but its readers take any other convention for the second of these.
_VERSION_1_CONVENTIONS = ("rgb", "insightface")
#: The false-accept rate for comparing two faces.
DEFAULT_FAR = 1e-3
METADATA_KEY = "tfface"
#: The `precision` of someone else's file.
AS_PUBLISHED = "as published"

_TENSOR_NAMES = {
    "embedder": ("image", "embedding"),
    "augmenter": ("image", "style", "restyled"),
    "view generator": ("image", "view", "noise", "generated"),
}


def foreign_id(sha256: str, convention: object, output: int = 0, side: int = FACE_SIZE) -> str:
    """The `model_id` of someone else's file, which embeds otherwise if it is fed or read otherwise."""
    identity = f"{sha256} {convention} {output}" + f" {side}" * (side != FACE_SIZE)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ModelInfo:
    #: "embedder", "augmenter" or "view generator".
    kind: str
    #: A digest of the trained weights, which all exports of one run share.
    model_id: str
    input_size: int
    embedding_size: int | None = None
    #: Faces with a cosine above `threshold` match. At most `far` of the validation impostors did.
    threshold: float | None = None
    far: float | None = None
    #: A view generator's views, in the order of its one-hot input.
    views: list[str] | None = None
    precision: str = "fp32"
    #: "rgb" is NHWC from 0 to 255. Any other is NCHW, and is written as --input takes it.
    convention: str = "rgb"
    #: An augmenter's, which films the network's output: see `runtime/camera.py`.
    camera: str | None = None
    #: True for a view generator of aligned faces, whose views are yaws.
    turns_crops: bool | None = None
    #: The rest is an adapted embedder's. `space` is the `model_id` of the first model in its embedding space.
    space: str | None = None
    #: For each false-accept rate, as text.
    thresholds: dict[str, float] | None = None
    #: Faces from one camera are alike, and need those. These are for pairs with a face from elsewhere.
    portrait_thresholds: dict[str, float] | None = None
    #: Its dot product with a unit embedding is 1 or more for most of the camera's faces, and about 0 for others.
    lean: list[float] | None = None
    #: Of a good portrait's embedding, if the model shortens those of poor faces.
    usual_length: float | None = None
    #: The score below which its faces are too poor to judge. Qualities are scaled so that this is always 0.5.
    quality_floor: float | None = None

    @property
    def space_id(self) -> str:
        """Equal for models whose embeddings may be compared."""
        return self.space or self.model_id

    @property
    def tensor_names(self) -> tuple[str, ...]:
        """The inputs, then the output."""
        return _TENSOR_NAMES[self.kind]

    def expect(self, kind: str, source: Path) -> None:
        if self.kind != kind:
            raise InputError(f"{source}: holds a trained {self.kind}, and a trained {kind} is needed here")

    def adapt(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Turns batches in the "rgb" convention into what this file takes."""
        if self.convention == "rgb":
            return inputs
        return [parse_convention(self.convention).apply(inputs[0]).transpose(0, 3, 1, 2)]

    @property
    def format_version(self) -> int:
        """The oldest that holds it, so that devices with an earlier tfface still open what they can run."""
        later = [since for name, since in _SINCE.items() if getattr(self, name) is not None]
        return max(later, default=1 if self.convention in _VERSION_1_CONVENTIONS else 2)

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        fields = {name: fields[name] for name in fields if _SINCE.get(name, 1) <= self.format_version}
        return json.dumps({**fields, "format_version": self.format_version})

    @classmethod
    def from_json(cls, text: str | bytes | None, source: Path) -> "ModelInfo":
        if text is None:
            raise InputError(f"{source}: has no tfface metadata; make the file with `tfface export`")
        try:
            fields = json.loads(text)
            check_version(source, fields.pop("format_version"), FORMAT_VERSION)
            return cls(**fields)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source}: its tfface metadata is damaged ({error})") from error
