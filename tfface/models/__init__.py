"""Subclassed Keras models. Importing this package lets `keras.saving.load_model` open them.

Those that take images take RGB values from 0 to 255, and normalise inside.
"""

from tfface.models.augmenter import Generator, StyleEncoder, StyleMLP
from tfface.models.backbones import build_backbone
from tfface.models.discriminators import ImageDiscriminator, VectorDiscriminator
from tfface.models.edge import EdgeNet
from tfface.models.imported import ImportedNet
from tfface.models.iresnet import IResNet
from tfface.models.mobilefacenet import MobileFaceNet
from tfface.models.views import ViewDiscriminator, ViewGenerator

__all__ = [
    "EdgeNet",
    "Generator",
    "IResNet",
    "ImageDiscriminator",
    "ImportedNet",
    "MobileFaceNet",
    "StyleEncoder",
    "StyleMLP",
    "VectorDiscriminator",
    "ViewDiscriminator",
    "ViewGenerator",
    "build_backbone",
]
