"""The cosine that different people exceed, at any rate."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import check_version, write_json
from tfface.core.metadata import ModelInfo
from tfface.core.pretrained import find_by_id

FORMAT_VERSION = 1
#: For a search: the share of people outside the gallery who get a name.
DEFAULT_FPIR = 0.01
#: For taking two faces for one person unasked, among very many pairs: in a track, a cluster or a gallery.
SURE_FAR = 1e-6
# Some people resemble many others, which a few faces do not average out.
_FEWEST_FACES = 10
# Strangers before one camera are more alike than in any portraits. A clear face loses little by allowing for that.
_FEWEST_FACES_IF_CLEAR, _CLEAR_QUALITIES = 100, (0.7, 0.95)
_MOST_BYTES = 2**16


def check_rate(name: str, rate: float) -> None:
    if not 1e-9 <= rate <= 0.5:
        raise InputError(f"--{name} is a share, from 1e-09 to 0.5, such as 0.01 for 1%; got {rate:g}")


def _deviations(far: float) -> float:
    return -NormalDist().inv_cdf(far)


@dataclass(frozen=True)
class Thresholds:
    model_id: str
    #: For each false-accept rate that was measured, its threshold.
    measured: Mapping[float, float]
    #: An adapted model's, as its metadata describes them. `portrait` has the same rates.
    portrait: Mapping[float, float] | None = None
    lean: Sequence[float] | None = None

    def beside(self, *units: np.ndarray) -> "Thresholds":
        """For a pair with these faces in it. The camera makes strangers alike only as far as both are from it."""
        if self.portrait is None or self.lean is None:
            return self
        share = float(np.clip(np.min(np.array(units) @ np.array(self.lean)), 0, 1))
        levels = {far: low + share * (self.measured[far] - low) for far, low in self.portrait.items()}
        return Thresholds(self.model_id, levels)

    def at(self, far: float) -> float:
        """Impostors' cosines are nearly normal after Fisher's transform, so a line there reaches the other rates."""
        points = sorted((_deviations(rate), math.atanh(cosine)) for rate, cosine in self.measured.items())
        # Strangers are about perpendicular, or a little closer. So with few points, a line from there is safe.
        if len(points) < 3:
            points.insert(0, (0.0, 0.0))
        (places, values), wanted = np.transpose(points), _deviations(far)
        # Over a few points, as the last alone is the least certain.
        slope = (values[-1] - values[-3:][0]) / (places[-1] - places[-3:][0])
        beyond = wanted - np.clip(wanted, places[0], places[-1])
        return math.tanh(np.interp(wanted, places, values) + slope * beyond)

    def for_search(self, fpir: float, faces: int, quality: float = 0.0) -> float:
        """Each face in a gallery is one more chance to name a stranger. `quality` is the sought face's."""
        fewest = np.interp(quality, _CLEAR_QUALITIES, (_FEWEST_FACES, _FEWEST_FACES_IF_CLEAR))
        return self.at(-math.expm1(math.log1p(-fpir) / max(faces, fewest)))

    def for_model(self, info: ModelInfo, source: object) -> "Thresholds":
        if self.model_id != info.model_id:
            raise InputError(f"{source}: was measured for model {self.model_id}, and this one is {info.model_id}")
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"model_id": self.model_id, "threshold_at_far": {f"{far:g}": t for far, t in self.measured.items()}}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Thresholds":
        measured = {float(far): float(cosine) for far, cosine in stored["threshold_at_far"].items()}
        cosines = [measured[far] for far in sorted(measured, reverse=True)]
        in_range = all(0 < far < 0.5 and abs(cosine) < 1 for far, cosine in measured.items())
        if not (measured and in_range and cosines == sorted(cosines)):
            raise ValueError("thresholds must lie between -1 and 1, and rise as their rates fall from 0.5 to 0")
        return cls(str(stored["model_id"]), measured)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(Path(path), {"format_version": FORMAT_VERSION, **self.to_dict()})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Thresholds":
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES)
        try:
            stored = json.loads(content)
            check_version(Path(path), stored["format_version"], FORMAT_VERSION)
            return cls.from_dict(stored)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path}: is damaged, or not from `tfface calibrate` ({error})") from error

    @classmethod
    def of(cls, info: ModelInfo) -> "Thresholds | None":
        """Those that come with a model."""
        if (pretrained := find_by_id(info.model_id)) and pretrained.thresholds:
            return cls(info.model_id, pretrained.thresholds)
        if info.thresholds:
            measured, portrait = (
                cls.from_dict({"model_id": info.model_id, "threshold_at_far": stored}).measured if stored else {}
                for stored in (info.thresholds, info.portrait_thresholds)
            )
            return cls(info.model_id, measured, portrait or None, info.lean)
        if info.threshold is None or info.far is None or not (0 < info.threshold < 1 and 0 < info.far < 0.5):
            return None
        return cls(info.model_id, {info.far: info.threshold})
