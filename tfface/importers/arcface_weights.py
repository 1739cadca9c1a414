"""Finds an arcface_torch or AdaFace backbone among a file's tensors. This loads no TensorFlow."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.importers.state_dicts import read_tensors

log = logging.getLogger(__name__)

SUPPORTED = "tfface imports arcface_torch's r18, r34, r50, r100 and mbf, and AdaFace's networks"

# For each family: a tensor that only it has, and the modules at its top level.
_FAMILIES = {
    "iresnet": (
        "layer1.0.prelu.weight",
        {"conv1", "bn1", "prelu", "layer1", "layer2", "layer3", "layer4", "bn2", "fc", "features"},
    ),
    "mbf": ("conv_sep.layers.0.weight", {"layers", "conv_sep", "features"}),
    "adaface": ("body.0.res_layer.1.weight", {"input_layer", "body", "output_layer"}),
}


@dataclass(frozen=True)
class BackboneWeights:
    path: Path
    #: "iresnet", "mbf" or "adaface".
    family: str
    #: What stands before the backbone's own names in the file, such as "module.".
    prefix: str
    tensors: dict[str, np.ndarray]


def _find(path: Path, names: list[str], part: str) -> tuple[str, str]:
    """The (prefix, family) of the one backbone under `part`."""
    found = {
        name.removesuffix(marker): family
        for name in names
        for family, (marker, _) in _FAMILIES.items()
        if f".{name}".endswith(f".{marker}")
    }
    if not found:
        held = f"its tensors are {first_few([name[:60] for name in names])}" if names else "it has no named tensors"
        raise InputError(f"{path}: holds no known backbone; {held}. {SUPPORTED}")
    chosen = [prefix for prefix in found if not part or (prefix or ".").startswith(part.removesuffix(".") + ".")]
    if len(chosen) != 1:
        choices = first_few([f"--part={prefix.removesuffix('.') or '.'}" for prefix in found], 6)
        raise InputError(f"{path}: holds {len(chosen)} backbones{f' under {part}' * bool(part)}; choose from {choices}")
    return chosen[0], found[chosen[0]]


def read_backbone(path: Path, part: str = "") -> BackboneWeights:
    """`part` chooses among several backbones, by the start of their tensors' names."""
    prefix = family = ""

    def choose(names: list[str]) -> list[str]:
        nonlocal prefix, family
        prefix, family = _find(path, names, part)
        names = [name for name in names if name.startswith(prefix) and not name.endswith(".num_batches_tracked")]
        own = [name for name in names if name.removeprefix(prefix).partition(".")[0] in _FAMILIES[family][1]]
        if others := sorted({*names} - {*own}):
            log.warning("%s: ignoring tensors that the backbone lacks: %s", path, first_few(others))
        return own

    tensors = read_tensors(path, choose)
    return BackboneWeights(path, family, prefix, {name.removeprefix(prefix): tensors[name] for name in tensors})


class Loader:
    """Hands out each tensor once, checked, so that what is left over shows a different network."""

    def __init__(self, weights: BackboneWeights) -> None:
        self._path = weights.path
        self.left = dict(weights.tensors)

    def mismatch(self, cause: str) -> InputError:
        return InputError(f"{self._path}: {cause}. {SUPPORTED}, for 112x112 faces")

    def outputs(self, name: str) -> int:
        if name not in self.left or not self.left[name].ndim:
            raise self.mismatch(f"has no {name}")
        return len(self.left[name])

    def take(self, name: str, *shape: int) -> np.ndarray:
        self.outputs(name)
        stored = self.left.pop(name)
        if stored.shape != shape:
            raise self.mismatch(f"its {name} has the shape {stored.shape}, not {shape}")
        if stored.dtype.kind != "f":
            raise InputError(f"{self._path}: its {name} is {stored.dtype}; quantised weights cannot be imported")
        values = stored.astype(np.float32, copy=False)
        if not np.isfinite(values).all() or (name.endswith("running_var") and values.min() < 0):
            raise InputError(f"{self._path}: its {name} has impossible values; it is damaged, or its training diverged")
        return values

    def finish(self, network: str) -> None:
        if self.left:
            raise self.mismatch(f"has tensors that {network} lacks: {first_few(list(self.left))}")
