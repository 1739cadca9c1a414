"""The published embedders that tfface knows by name, and by hash under any other name."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfface.core.downloads import PublishedFile, fetch
from tfface.core.metadata import ModelInfo, foreign_id
from tfface.core.runs import Run

DEFAULT_MODEL = "sface"


@dataclass(frozen=True)
class Pretrained:
    file: PublishedFile
    #: As --input takes it.
    input: str
    #: For each false-accept rate, from `tfface calibrate`; docs/models.md says on what.
    thresholds: Mapping[float, float] = field(default_factory=dict)
    #: Of a good portrait's embedding, if the model shortens those of poor faces.
    usual_length: float | None = None


PRETRAINED = {
    "sface": Pretrained(
        PublishedFile(
            "opencv/face_recognition_sface",
            "face_recognition_sface_2021dec_int8bq.onnx",
            "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
            10_667_852,
            "Apache-2.0",
        ),
        input="opencv",
        thresholds={1e-1: 0.2028, 1e-2: 0.2946, 1e-3: 0.3617, 1e-4: 0.4173, 1e-5: 0.464, 1e-6: 0.5245},
        usual_length=12.0,
    ),
}


def find_by_hash(sha256: str) -> Pretrained | None:
    return next((model for model in PRETRAINED.values() if model.file.sha256 == sha256), None)


def find_by_id(model_id: str) -> Pretrained | None:
    """Runs and files that were made from it, with no training, have its id too."""
    return next((one for one in PRETRAINED.values() if foreign_id(one.file.sha256, one.input) == model_id), None)


def usual_length(info: ModelInfo) -> float | None:
    pretrained = find_by_id(info.model_id)
    return pretrained.usual_length if pretrained else info.usual_length


def find_by_file(path: Path) -> Pretrained | None:
    if path.stat().st_size not in (model.file.size for model in PRETRAINED.values()):
        return None
    return find_by_hash(hashlib.sha256(path.read_bytes()).hexdigest())


def names_pretrained(model: str | os.PathLike[str] | None) -> bool:
    """None is the default model. A run that has a pretrained model's name is the user's, and comes first."""
    return model is None or (os.fspath(model) in PRETRAINED and not Run(Path(model)).is_started)


def locate_model(model: str | os.PathLike[str] | None, flag: str = "--model", *, runs_first: bool = True) -> Path:
    """A pretrained model's file, which is downloaded once; or any other model's path as it is."""
    name = DEFAULT_MODEL if model is None else os.fspath(model)
    is_pretrained = names_pretrained(model) if runs_first else name in PRETRAINED
    return fetch(PRETRAINED[name].file, f"{flag}=FILE") if is_pretrained else Path(name)
