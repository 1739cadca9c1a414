"""Reads AdaFace's IR and IR-SE networks (its net.py) as plain steps. This loads no TensorFlow."""

import itertools

import numpy as np

from tfface.core.conventions import Convention
from tfface.core.options import FACE_SIZE
from tfface.importers.arcface_weights import BackboneWeights, Loader
from tfface.importers.steps import Step, affine, opening, simplify
from tfface.runtime.engines.foreign import ImageInput

_EPSILON = 1e-5
_STAGES = 4


class _Reader(Loader):
    """Each method takes a step and a module's name, and keeps count of the `channels`."""

    channels = 3

    def norm(self, x: Step, name: str) -> Step:
        mean, variance = (self.take(f"{name}.running_{part}", self.channels) for part in ("mean", "var"))
        gamma, beta = np.ones_like(mean), np.zeros_like(mean)
        if f"{name}.weight" in self.left:
            gamma, beta = (self.take(f"{name}.{part}", self.channels) for part in ("weight", "bias"))
        scale = gamma / np.sqrt(variance + _EPSILON)
        return affine(x, scale, beta - mean * scale)

    def conv(self, x: Step, name: str, stride: int = 1) -> Step:
        outputs = self.outputs(f"{name}.weight")
        side = 1 if self.left[f"{name}.weight"].shape[-1] == 1 else 3
        kernel, self.channels = self.take(f"{name}.weight", outputs, self.channels, side, side), outputs
        # Every map has an even side, so at stride 2 no window reaches the far border.
        pads = [[side // 2, side // 2 if stride == 1 else 0]] * 2
        settings = {"strides": [stride] * 2, "dilations": [1, 1], "pads": pads}
        return Step("conv", [x], settings, {"kernel": kernel.transpose(2, 3, 1, 0), "bias": np.zeros(outputs)})

    def excitation(self, x: Step, name: str) -> Step:
        squeezed = self.conv(Step("mean", [x], {"axes": [1, 2]}), f"{name}.fc1")
        gate = self.conv(Step("clip", [squeezed], {"low": 0, "high": None}), f"{name}.fc2")
        return Step("multiply", [x, Step("sigmoid", [gate])])

    def sequence(self, x: Step, name: str, stride: int = 1) -> Step:
        """Tells each numbered module by its tensors. The last convolution has the stride."""
        modules = list(itertools.takewhile(self.has, (f"{name}.{place}" for place in itertools.count())))
        convolutions = [module for module in modules if np.ndim(self.left.get(f"{module}.weight", 0)) == 4]
        if not convolutions:
            raise self.mismatch(f"has no convolution in {name}")
        for module in [*modules, *filter(self.has, [f"{name}.se_block"])]:
            if module in convolutions:
                x = self.conv(x, module, stride if module == convolutions[-1] else 1)
            elif self.has(f"{module}.fc1"):
                x = self.excitation(x, module)
            elif f"{module}.running_mean" in self.left:
                x = self.norm(x, module)
            else:
                x = Step("prelu", [x], {}, {"slopes": self.take(f"{module}.weight", self.channels)[None, None]})
        return x

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self.left)


def read_adaface(weights: BackboneWeights, convention: Convention) -> tuple[Step, int]:
    """The last step, which keeps the embedding's length, and the embedding's size."""
    reader, stages = _Reader(weights), 0
    x = reader.sequence(opening(ImageInput(None, FACE_SIZE, FACE_SIZE, True), convention), "input_layer")
    for block in itertools.takewhile(reader.has, (f"body.{place}" for place in itertools.count())):
        # A stage opens at stride 2, and every one but the first with a change of width.
        inputs, widens = reader.channels, reader.has(f"{block}.shortcut_layer")
        stride = 2 if widens or not stages else 1
        stages += stride - 1
        residual, outputs = reader.sequence(x, f"{block}.res_layer", stride), reader.channels
        reader.channels = inputs
        if widens:
            x = reader.sequence(x, f"{block}.shortcut_layer", stride)
        elif stride > 1:
            x = Step("max_pool", [x], {"window": [1, 1], "strides": [stride] * 2, "pads": [[0, 0]] * 2})
        if reader.channels != outputs:
            raise reader.mismatch(f"its {block} has a shortcut of another width")
        x = Step("add", [residual, x])
    if stages != _STAGES:
        raise reader.mismatch(f"has {stages} stages, not {_STAGES}")

    channels, size = reader.channels, reader.outputs("output_layer.3.weight")
    features = channels * (FACE_SIZE >> _STAGES) ** 2
    x = Step("reshape", [reader.norm(x, "output_layer.0")], {"shape": [features]})
    # PyTorch flattens channel by channel, and Keras pixel by pixel.
    kernel = reader.take("output_layer.3.weight", size, features).reshape(size, channels, -1).transpose(2, 1, 0)
    dense = {"kernel": kernel.reshape(features, size), "bias": reader.take("output_layer.3.bias", size)}
    reader.channels = size
    x = reader.norm(Step("dense", [x], {}, dense), "output_layer.4")
    reader.finish("AdaFace's network")
    return simplify(x), size
