"""YuNet's ONNX file as TensorFlow operations, with its outputs decoded."""

from collections.abc import Mapping

import numpy as np
import onnx
import tensorflow as tf
from onnx import numpy_helper

from tfface.export.checks import ExportError
from tfface.layers.base import Tensor
from tfface.runtime.yunet import STRIDES


def _convolve(x: Tensor, kernel: np.ndarray, bias: np.ndarray, settings: dict[str, onnx.AttributeProto]) -> Tensor:
    stride, border = settings["strides"].ints[0], settings["pads"].ints[0]
    padding = "SAME" if stride == 1 else [(0, 0), (border, border), (border, border), (0, 0)]
    if settings["group"].i > 1:
        return tf.nn.depthwise_conv2d(x, kernel.transpose(2, 3, 0, 1), [1, stride, stride, 1], padding) + bias
    # The network's colours are BGR.
    kernel = kernel[:, ::-1] if kernel.shape[1] == 3 else kernel
    return tf.nn.conv2d(x, kernel.transpose(2, 3, 1, 0), stride, padding) + bias


def _outputs(graph: onnx.GraphProto, image: Tensor, masks: Mapping[int, Tensor]) -> dict[str, Tensor]:
    """Maps stay channels-last throughout."""
    values: dict[str, Tensor] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values |= {graph.input[0].name: image, "": None}
    for node in graph.node:
        x, *others = (values[name] for name in node.input)
        match node.op_type:
            case "Conv":
                x = x * masks[x.shape[1]] if x.shape[1] in masks and others[0].shape[-1] > 1 else x
                x = _convolve(x, others[0], others[1], {attribute.name: attribute for attribute in node.attribute})
            case "Relu":
                x = tf.nn.relu(x)
            case "Sigmoid":
                x = tf.sigmoid(x)
            case "Add":
                x = x + others[0]
            case "MaxPool":
                x = tf.nn.max_pool2d(x, 2, 2, "VALID")
            case "Resize":
                x = tf.compat.v1.image.resize_nearest_neighbor(x, [2 * side for side in x.shape[1:3]])
            case "Reshape":
                x = tf.reshape(x, (-1, x.shape[-1]))
            case other if other != "Transpose":
                raise ExportError(f"a bundle needs the published float YuNet; this detector has the operator {other}")
        values[node.output[0]] = x
    return values


def _masks(side: int, extent: Tensor) -> dict[int, Tensor]:
    """For each side of a map, 1 where the network would have it if the image ended at `extent`, and else 0."""
    padded, masks = tf.math.ceil(extent / STRIDES[-1]) * STRIDES[-1], {}
    for stride in (2, 4, *STRIDES):
        across, down = tf.unstack(tf.cast(np.arange(0, side, stride, dtype=np.float32) < padded[:, None], tf.float32))
        masks[side // stride] = down[None, :, None, None] * across[:, None]
    return masks


def candidates(graph: onnx.GraphProto, image: Tensor, extent: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Takes one square RGB image, and returns every cell's box, (5, 2) landmarks and score.

    `extent` is the width and height that the picture fills. The black beyond it would shift the landmarks.
    """
    values = _outputs(graph, image, {} if extent is None else _masks(image.shape[1], extent))
    is_face, is_object, boxes, points = (
        tf.concat([values[f"{part}_{stride}"] for stride in STRIDES], 0) for part in ("cls", "obj", "bbox", "kps")
    )
    grids = [np.indices((image.shape[1] // stride,) * 2, np.float32)[::-1].reshape(2, -1).T for stride in STRIDES]
    corners, strides = np.concatenate(grids), np.repeat(np.array(STRIDES, np.float32), list(map(len, grids)))[:, None]
    sizes = tf.exp(tf.minimum(boxes[:, 2:], 10))
    is_inside = True if extent is None else tf.reduce_all(corners * strides < extent, 1)
    return (
        tf.concat([corners + boxes[:, :2] - sizes / 2, sizes], 1) * strides,
        tf.reshape((points + np.tile(corners, 5)) * strides, (-1, 5, 2)),
        tf.sqrt(is_face * is_object)[:, 0] * tf.cast(is_inside, tf.float32),
    )
