"""The backbones by name."""

from collections.abc import Callable
from functools import partial

from tfface.models.base import Backbone
from tfface.models.edge import EdgeNet
from tfface.models.iresnet import STAGE_DEPTHS, IResNet
from tfface.models.mobilefacenet import MobileFaceNet
from tfface.models.storage import build_weights

_CONSTRUCTORS: dict[str, Callable[..., Backbone]] = {
    "edge": EdgeNet,
    "mobilefacenet": MobileFaceNet,
    "mbf": partial(MobileFaceNet, wide=True),
    **{f"iresnet{depth}": partial(IResNet, depth=depth) for depth in STAGE_DEPTHS},
}


def build_backbone(name: str, embedding_size: int = 512, synchronized: bool = False) -> Backbone:
    """Returns the named backbone with fresh weights, for 112x112 faces."""
    if name not in _CONSTRUCTORS:
        raise ValueError(f"backbone must be one of {', '.join(_CONSTRUCTORS)}; got {name!r}")
    return build_weights(_CONSTRUCTORS[name](embedding_size=embedding_size, synchronized=synchronized))
