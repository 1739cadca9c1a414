"""Builds small ONNX embedders, and runs them in plain onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Graph:
    """`graph.Relu(x)` adds a node. Arrays and numbers among its inputs become weights."""

    def __init__(self, shape=("n", 3, 32, 32), dtype=np.float32, opset=17):
        self.nodes, self.weights, self.opset = [], [], opset
        self.rng = np.random.default_rng(0)
        self.inputs = [helper.make_tensor_value_info("data", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)]

    def name(self, value):
        if isinstance(value, str):
            return value
        value = np.asarray(value)
        stored = value.astype(np.float32) if value.dtype == np.float64 else value
        self.weights.append(numpy_helper.from_array(stored, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, called=None, **attributes):
            names = [called or f"t{len(self.nodes)}_{place}" for place in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self.name, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def draw(self, *shape):
        return self.rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        size = (size, size) if isinstance(size, int) else size
        kernel = self.draw(outputs, inputs // group, *size)
        return self.Conv(x, kernel, self.rng.normal(0, 0.1, outputs), group=group, **attributes)

    def norm(self, x, channels):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, channels))
        shift, mean = self.rng.normal(0, 0.2, (2, channels))
        return self.BatchNormalization(x, scale, shift, mean, variance, epsilon=1e-3)

    def prelu(self, x, channels):
        return self.PRelu(x, self.rng.uniform(-0.5, 1.5, (channels, 1, 1)))

    def dense(self, x, inputs, outputs=64, **attributes):
        return self.Gemm(self.Flatten(x), self.draw(outputs, inputs), self.draw(1, outputs)[0], transB=1, **attributes)

    def small(self, x, side=32, width=None):
        """A whole embedder of channel-first maps."""
        x = self.prelu(self.norm(self.conv(x, 3, 16, 4, strides=(4, 4), pads=(1, 1, 0, 0)), 16), 16)
        return self.norm(self.dense(x, 16 * (side // 4) * ((width or side) // 4)), 64)

    def save(self, path, *outputs, **options):
        graph = helper.make_graph(
            self.nodes, "g", self.inputs, [onnx.ValueInfoProto(name=n) for n in outputs], self.weights
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        onnx.save(model, path, **options)
        return path


def small_embedder(path, side=32, **options):
    graph = Graph(("n", 3, side, side))
    return graph.save(path, graph.small("data", side), **options)


def run_plainly(path, batch, output=0):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    size = session.get_inputs()[0].shape[0]
    size = size if isinstance(size, int) else len(batch)
    filled = np.concatenate([batch] * size)
    parts = [session.run(None, {"data": filled[at : at + size]})[output] for at in range(0, len(batch), size)]
    return np.concatenate(parts)[: len(batch)].reshape(len(batch), -1)


def noise(side=32, count=5):
    return np.random.default_rng(1).integers(0, 256, (count, side, side, 3), np.uint8)


def centred(pixels):
    return pixels.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1


def assert_close(actual, expected, tolerance=1e-4):
    """Against how much the embeddings differ from each other, which in a random network may be little."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected - expected[0]).max())
