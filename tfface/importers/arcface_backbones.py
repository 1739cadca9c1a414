"""Builds a backbone from arcface_torch's weights."""

import itertools
import logging

import keras
import numpy as np

from tfface.core.conventions import CENTRED, Convention
from tfface.core.errors import InputError
from tfface.core.options import EmbedderOptions
from tfface.importers.arcface_weights import BackboneWeights, Loader
from tfface.layers import BatchNorm, ConvUnit
from tfface.models.backbones import build_backbone
from tfface.models.base import Backbone
from tfface.models.iresnet import STAGE_DEPTHS
from tfface.models.mobilefacenet import Bottleneck

log = logging.getLogger(__name__)

# The output channels of mbf's first layer. At half the width it is the original MobileFaceNet.
_MOBILE_NAMES = {128: "mbf", 64: "mobilefacenet"}
_NORM_TENSORS = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}


class _Loader(Loader):
    def norm(self, layer: BatchNorm, name: str) -> None:
        for weight in layer.weights:
            weight.assign(self.take(f"{name}.{_NORM_TENSORS[weight.name]}", *weight.shape))

    def unit(self, unit: ConvUnit, conv: str, norm: str, prelu: str) -> None:
        kernel = unit.conv.kernel
        # PyTorch's kernels are (outputs, inputs of a group, height, width).
        axes = (2, 3, 0, 1) if isinstance(unit.conv, keras.layers.DepthwiseConv2D) else (3, 2, 0, 1)
        kernel.assign(self.take(f"{conv}.weight", *(kernel.shape[axis] for axis in axes)).transpose(np.argsort(axes)))
        self.norm(unit.norm, norm)
        if isinstance(unit.activation, keras.Layer):
            slopes = unit.activation.alpha
            slopes.assign(self.take(f"{prelu}.weight", slopes.shape[-1]).reshape(slopes.shape))

    def sequence(self, unit: ConvUnit, name: str) -> None:
        self.unit(unit, *(f"{name}.{place}" for place in range(3)))


def _name_iresnet(loader: _Loader) -> str:
    depths = tuple(
        next(block for block in itertools.count() if f"layer{stage}.{block}.conv1.weight" not in loader.left)
        for stage in (1, 2, 3, 4)
    )
    for depth, known in STAGE_DEPTHS.items():
        if depths == known:
            return f"iresnet{depth}"
    raise loader.mismatch(f"is an IResNet whose stages have {depths} blocks")


def _load_iresnet(loader: _Loader, model: Backbone) -> None:
    stem, *blocks, last_norm = model.blocks
    loader.unit(stem, "conv1", "bn1", "prelu")
    stage = place = 0
    for block in blocks:
        stage, place = (stage, place + 1) if block.shortcut is None else (stage + 1, 0)
        name = f"layer{stage}.{place}"
        loader.norm(block.norm, f"{name}.bn1")
        loader.unit(block.first, f"{name}.conv1", f"{name}.bn2", f"{name}.prelu")
        loader.unit(block.second, f"{name}.conv2", f"{name}.bn3", "")
        if block.shortcut is not None:
            loader.sequence(block.shortcut, f"{name}.downsample")
    loader.norm(last_norm, "bn2")

    (inputs, size), channels = model.dense.kernel.shape, last_norm.beta.shape[0]
    # PyTorch flattens channel by channel, and Keras pixel by pixel.
    kernel = loader.take("fc.weight", size, inputs).reshape(size, channels, -1).transpose(2, 1, 0).reshape(inputs, size)
    # The last norm has no scale of its own. Scaling what it is given, and its mean, gives the same output.
    scale = loader.take("features.weight", size)
    if (scale != 1).any():
        log.warning("The last batch norm's scale is not 1. The import is exact, but fine-tuning will reset that scale")
    model.dense.set_weights([kernel * scale, loader.take("fc.bias", size) * scale])
    loader.norm(model.norm, "features")
    model.norm.moving_mean.assign(model.norm.moving_mean * scale)


def _name_mobile(loader: _Loader) -> str:
    width = loader.outputs("layers.0.layers.0.weight")
    if width not in _MOBILE_NAMES:
        raise loader.mismatch(f"is a MobileFaceNet that opens with {width} channels")
    return _MOBILE_NAMES[width]


def _load_mobile(loader: _Loader, model: Backbone) -> None:
    def bottleneck(block: Bottleneck, name: str) -> None:
        for place, unit in enumerate((block.expand, block.depthwise, block.project)):
            loader.sequence(unit, f"{name}.layers.{place}.layers")

    first, second, *blocks, widening, pooling = model.blocks
    loader.sequence(first, "layers.0.layers")
    loader.sequence(second, "layers.1.layers")
    # A block of stride 2 is one of PyTorch's `layers`, and so is each run of residual blocks.
    for index, (is_residual, run) in enumerate(itertools.groupby(blocks, lambda block: block.is_residual), 2):
        for place, block in enumerate(run):
            bottleneck(block, f"layers.{index}.layers.{place}" if is_residual else f"layers.{index}")
    loader.sequence(widening, "conv_sep.layers")
    loader.sequence(pooling, "features.layers.0.layers")
    model.dense.kernel.assign(loader.take("features.layers.2.weight", *model.dense.kernel.shape[::-1]).T)
    loader.norm(model.norm, "features.layers.3")


_FAMILIES = {
    "iresnet": (_name_iresnet, "fc.weight", _load_iresnet),
    "mbf": (_name_mobile, "features.layers.2.weight", _load_mobile),
}


def import_backbone(weights: BackboneWeights, convention: Convention = CENTRED) -> tuple[str, Backbone]:
    """Returns the backbone's name, as --backbone has it, and the model."""
    # The first kernel can take in another scale and order. Another mean would change its zero border.
    if convention.mean != CENTRED.mean:
        raise InputError(
            f"{weights.path}: imports only with a mean of 127.5. For --input={convention}, import its ONNX"
        )
    loader, (identify, dense, load) = _Loader(weights), _FAMILIES[weights.family]
    name, size = identify(loader), loader.outputs(dense)
    try:
        EmbedderOptions(backbone=name, embedding_size=size)
    except InputError as error:
        raise InputError(f"{weights.path}: {error}") from error
    model = build_backbone(name, size)
    load(loader, model)
    loader.finish(name)
    first = model.blocks[0].conv.kernel
    scaled = first.numpy() * np.divide(CENTRED.scale, convention.scale)[:, None]
    first.assign(scaled[:, :, ::-1] if convention.bgr else scaled)
    return name, model
