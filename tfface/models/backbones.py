"""The backbones by name."""

import pkgutil

from tfface.core.options import BACKBONES
from tfface.models.base import Backbone
from tfface.models.storage import build_weights


def build_backbone(name: str, embedding_size: int = 512, synchronized: bool = False) -> Backbone:
    """Returns the named backbone with fresh weights, for 112x112 faces."""
    if name not in BACKBONES:
        raise ValueError(f"backbone must be one of {', '.join(BACKBONES)}; got {name!r}")
    path, arguments = BACKBONES[name]
    model = pkgutil.resolve_name(path)(**arguments, embedding_size=embedding_size, synchronized=synchronized)
    return build_weights(model)
