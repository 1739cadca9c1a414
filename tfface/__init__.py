"""Face embedders that learn from unlabeled faces, and run without TensorFlow."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tfface.core import __version__ as __version__
from tfface.core.errors import InputError as InputError

# Else importing onnxruntime starts a thread that reports to its makers, and that hangs a forked process at its exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from tfface.runtime.aligner import Aligner as Aligner
    from tfface.runtime.augmenter import Augmenter as Augmenter
    from tfface.runtime.embedder import Embedder as Embedder
    from tfface.runtime.embeddings import Embeddings as Embeddings
    from tfface.runtime.gallery import Gallery as Gallery
    from tfface.runtime.identifier import Identifier as Identifier
    from tfface.runtime.viewgenerator import ViewGenerator as ViewGenerator
    from tfface.workflows.adapt import adapt as adapt
    from tfface.workflows.align import align_photos as align_photos
    from tfface.workflows.calibrate import calibrate as calibrate
    from tfface.workflows.compare import compare_faces as compare_faces
    from tfface.workflows.embed import embed_images as embed_images
    from tfface.workflows.enroll import enroll as enroll
    from tfface.workflows.evaluate_gallery import evaluate_gallery as evaluate_gallery
    from tfface.workflows.evaluate_ijb import evaluate_ijb as evaluate_ijb
    from tfface.workflows.evaluate_pairs import evaluate_pairs as evaluate_pairs
    from tfface.workflows.evaluate_views import evaluate_views as evaluate_views
    from tfface.workflows.export import export_model as export_model
    from tfface.workflows.generate import generate_images as generate_images
    from tfface.workflows.identify import identify as identify
    from tfface.workflows.import_weights import import_weights as import_weights
    from tfface.workflows.pipeline import run_pipeline as run_pipeline
    from tfface.workflows.report import write_report as write_report
    from tfface.workflows.train import train_augmenter as train_augmenter
    from tfface.workflows.train import train_embedder as train_embedder
    from tfface.workflows.train import train_views as train_views

_CLASSES = ("Aligner", "Augmenter", "Embedder", "Embeddings", "Gallery", "Identifier", "ViewGenerator")
_HOMES = {name: f"runtime.{name.lower()}" for name in _CLASSES} | {
    "adapt": "workflows.adapt",
    "align_photos": "workflows.align",
    "calibrate": "workflows.calibrate",
    "compare_faces": "workflows.compare",
    "embed_images": "workflows.embed",
    "enroll": "workflows.enroll",
    "evaluate_gallery": "workflows.evaluate_gallery",
    "evaluate_ijb": "workflows.evaluate_ijb",
    "evaluate_pairs": "workflows.evaluate_pairs",
    "evaluate_views": "workflows.evaluate_views",
    "export_model": "workflows.export",
    "generate_images": "workflows.generate",
    "identify": "workflows.identify",
    "import_weights": "workflows.import_weights",
    "run_pipeline": "workflows.pipeline",
    "train_augmenter": "workflows.train",
    "train_embedder": "workflows.train",
    "train_views": "workflows.train",
    "write_report": "workflows.report",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    # On demand, so that a command starts at once, and the layers import on a host without the image libraries.
    if name not in _HOMES:
        raise AttributeError(f"module 'tfface' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfface.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
