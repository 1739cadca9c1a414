"""Face embedders that learn from unlabeled faces, and run without TensorFlow."""

import importlib
from typing import TYPE_CHECKING

from tfface.core import __version__
from tfface.core.errors import InputError

if TYPE_CHECKING:
    from tfface.runtime.aligner import Aligner
    from tfface.runtime.augmenter import Augmenter
    from tfface.runtime.embedder import Embedder
    from tfface.runtime.embeddings import Embeddings
    from tfface.runtime.viewgenerator import ViewGenerator

__all__ = ["Aligner", "Augmenter", "Embedder", "Embeddings", "InputError", "ViewGenerator", "__version__"]


def __getattr__(name: str) -> type:
    # On demand, so that the layers and methods import on a host without the image libraries.
    if name in __all__:
        return getattr(importlib.import_module(f"tfface.runtime.{name.lower()}"), name)
    raise AttributeError(f"module 'tfface' has no attribute {name!r}")
