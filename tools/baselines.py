"""What tfface's exports are timed against: the same networks, with the same weights, in their usual forms."""

from collections.abc import Sequence

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from tfface.export.checks import in_batches
from tfface.layers import BatchNorm, ConvUnit, PairedConv
from tfface.models import Generator
from tfface.models.base import Backbone
from tfface.models.iresnet import IResNetBlock
from tfface.models.mobilefacenet import Bottleneck


class _TwinWriter:
    """Writes the operators that PyTorch's ONNX export gives InsightFace's backbones."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, kind: str, inputs: list[str], *weights: np.ndarray, **attributes: object) -> str:
        name = f"{kind}_{len(self.nodes)}"
        constants = [numpy_helper.from_array(w.astype(np.float32), f"{name}_{i}") for i, w in enumerate(weights)]
        self.weights += constants
        self.nodes.append(helper.make_node(kind, inputs + [c.name for c in constants], [name], **attributes))
        return name

    def norm(self, layer: BatchNorm, x: str) -> str:
        weights = layer.get_weights() if layer.scale else [np.ones(layer.beta.shape), *layer.get_weights()]
        return self.node("BatchNormalization", [x], *weights, epsilon=layer.epsilon)

    def unit(self, unit: ConvUnit, x: str) -> str:
        kernel, groups = unit.conv.kernel.numpy(), 1
        if isinstance(unit.conv, PairedConv):
            groups, strides, padding = kernel.shape[3] // 2, (1, 1), 1
        else:
            strides, padding = (unit.conv.strides, unit.border or (unit.conv.padding == "same") * (len(kernel) // 2))
            if isinstance(unit.conv, keras.layers.DepthwiseConv2D):
                kernel, groups = kernel.swapaxes(2, 3), kernel.shape[2]
        scale, shift = unit.norm.affine()
        kernel = (kernel * scale).transpose(3, 2, 0, 1)
        x = self.node("Conv", [x], kernel, shift, strides=strides, pads=[padding] * 4, group=groups)
        if isinstance(unit.activation, keras.layers.PReLU):
            x = self.node("PRelu", [x], unit.activation.alpha.numpy().reshape(-1, 1, 1))
        return x

    def block(self, block: keras.Layer, x: str) -> str:
        if isinstance(block, Bottleneck):
            output = self.unit(block.project, self.unit(block.depthwise, self.unit(block.expand, x)))
            return self.node("Add", [output, x]) if block.is_residual else output
        if isinstance(block, IResNetBlock):
            output = self.unit(block.second, self.unit(block.first, self.norm(block.norm, x)))
            return self.node("Add", [output, x if block.shortcut is None else self.unit(block.shortcut, x)])
        return self.unit(block, x) if isinstance(block, ConvUnit) else self.norm(block, x)


def insightface_twin(model: Backbone) -> bytes:
    """An IResNet or MobileFaceNet as InsightFace ships it: NCHW from -1 to 1, PRelu, grouped convolutions."""
    writer, x = _TwinWriter(), "input"
    for block in model.blocks:
        x = writer.block(block, x)
    kernel, *bias = model.dense.get_weights()
    channels_first = kernel.reshape(-1, 512, kernel.shape[1]).transpose(2, 1, 0).reshape(kernel.shape[::-1])
    x = writer.norm(model.norm, writer.node("Gemm", [writer.node("Flatten", [x])], channels_first, *bias, transB=1))
    graph = helper.make_graph(
        writer.nodes,
        "twin",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, 112, 112])],
        [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None)],
        writer.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7).SerializeToString()


def stock_generator(ours: Generator) -> keras.Model:
    """The paper's generator out of Keras's own layers."""

    def conv(source: keras.Layer, x: keras.KerasTensor) -> keras.KerasTensor:
        layer = keras.layers.Conv2D.from_config(source.get_config())
        x = layer(keras.ops.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect"))
        layer.set_weights(source.get_weights())
        return x

    def instance_norm(x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.GroupNormalization(-1, epsilon=1e-5, center=False, scale=False)(x)

    image, style = keras.Input((112, 112, 3), batch_size=1), keras.Input((8,), batch_size=1)
    x = keras.layers.Rescaling(1 / 127.5, -1)(image)
    for source in ours.opening:
        x = keras.ops.relu(instance_norm(conv(source, x)))
    scale, shift = (keras.layers.Reshape((1, 1, -1))(half) for half in ours.style_mlp(style))
    x = keras.ops.relu(instance_norm(conv(ours.styled, x)) * scale + shift)
    for source, our_norm in zip(ours.closing, ours.layer_norms, strict=True):
        norm = keras.layers.GroupNormalization(1, epsilon=1e-5)
        x = keras.ops.relu(norm(conv(source, x)))
        norm.set_weights(our_norm.get_weights())
    return keras.Model([image, style], keras.layers.Rescaling(127.5, 127.5)(keras.ops.tanh(conv(ours.to_rgb, x))))


def stock_tflite(model: keras.Model, inputs: Sequence[np.ndarray], int8: bool = False) -> bytes:
    """The converter as its guide uses it; for int8, calibrated on `inputs`."""
    forward = tf.function(lambda *batch: model(list(batch) if len(batch) > 1 else batch[0]), autograph=False)
    graph = forward.get_concrete_function(*(tf.TensorSpec((1, *batch.shape[1:])) for batch in inputs))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: in_batches(inputs, 1)
    return converter.convert()
