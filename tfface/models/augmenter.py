"""The augmentation network of Shi and Jain's appendix D."""

from functools import partial
from typing import Any

import keras
from keras import ops

from tfface.core.options import FACE_SIZE, STYLE_SIZE
from tfface.layers import AdaIN, InstanceNorm, LayerNorm, ReflectedConv, StyleBlur
from tfface.layers.base import PIXEL_MIDPOINT, Tensor, centre_pixels, serializable
from tfface.layers.kernels import by_sample, kernels_for
from tfface.models.base import Network

WIDTH = 32


def downsampling_trunk(activation: Any) -> list[keras.Layer]:
    """c5s1-32, c3s2-64, c3s2-128, which the style encoder and the image discriminator both are."""
    return [
        ReflectedConv(filters, size, strides=stride, activation=activation, kernel_initializer="he_normal")
        for filters, size, stride in ((32, 5, 1), (64, 3, 2), (128, 3, 2))
    ]


def _doubled(x: Tensor) -> Tensor:
    """Nearest-neighbour upsampling by 2. XLA has no gradient for TensorFlow's own."""
    _, height, width, channels = x.shape
    wide = ops.reshape(ops.concatenate([x, x], axis=-1), (-1, height, 2 * width, channels))
    return ops.reshape(ops.concatenate([wide, wide], axis=2), (-1, 2 * height, 2 * width, channels))


@serializable
class StyleMLP(keras.Model):
    """Turns style codes into AdaIN's (scales, shifts), which start near (1, 0)."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden = [keras.layers.Dense(128, "relu", kernel_initializer="he_normal") for _ in range(2)]
        self.last = keras.layers.Dense(2 * WIDTH, kernel_initializer=keras.initializers.RandomNormal(0, 0.02))

    def call(self, styles: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.hidden:
            styles = layer(styles)
        parameters = self.last(styles)
        return 1 + parameters[:, :WIDTH], parameters[:, WIDTH:]


@serializable
class Generator(Network):
    """G: takes [pixels, style codes] and returns pixels of the same size, from 0 to 255.

    Without `multi_mode` the code has no effect (Table 7 a). With `downsample` the four middle
    layers halve the size twice and then restore it (Table 7 e). With `blurs`, which is not in the
    paper, the code's last coordinate also sets a final blur.
    """

    def __init__(self, multi_mode: bool = True, downsample: bool = False, blurs: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_shapes = {"image": (FACE_SIZE, FACE_SIZE, 3), "style": (STYLE_SIZE,)}
        self.multi_mode = multi_mode
        self.downsample = downsample

        def conv(size: int, **options: Any) -> ReflectedConv:
            # One initializer for all would draw the same values for every kernel of a shape.
            return ReflectedConv(WIDTH, size, kernel_initializer=keras.initializers.RandomNormal(0, 0.02), **options)

        dilation = 1 if downsample else 2
        # Instance norm cancels a bias, so the layers before one have none.
        inward = partial(conv, 3, strides=2 if downsample else 1, dilation_rate=dilation, use_bias=False)
        self.opening = [conv(5, use_bias=False), inward()]
        self.instance_norms = [InstanceNorm(), InstanceNorm()]
        self.styled = inward()
        self.style_mlp = StyleMLP()
        self.adain = AdaIN()
        self.closing = [conv(3, dilation_rate=dilation) for _ in range(2)]
        self.layer_norms = [LayerNorm(), LayerNorm()]
        self.to_rgb = ReflectedConv(3, 5, kernel_initializer=keras.initializers.RandomNormal(0, 0.02))
        self.blur: Any = StyleBlur(dtype="float32") if blurs else None

    def call(self, inputs: list[Tensor]) -> Tensor:
        def augment(pixels: Tensor, styles: Tensor) -> Tensor:
            return self.render(self.content(pixels), styles)

        # A graph loop cannot create weights.
        cpu = kernels_for(inputs[0], any_batch=True) if self.to_rgb.built else None
        return cpu.looped(augment, *inputs) if cpu else augment(*inputs)

    def content(self, pixels: Tensor) -> Tensor:
        """The first half of `call`. The style plays no part in it, so one result serves any number of styles."""
        return by_sample(self._content, centre_pixels(ops.cast(pixels, self.compute_dtype)))

    def render(self, content: Tensor, styles: Tensor) -> Tensor:
        """The second half of `call`."""
        styles = styles if self.multi_mode else styles * 0
        x = by_sample(self._render, content, *self.style_mlp(styles))
        if self.blur is not None:
            x = self.blur(x, styles[:, -1:])
        return (x + 1) * PIXEL_MIDPOINT

    def _content(self, x: Tensor) -> Tensor:
        for conv, norm in zip(self.opening, self.instance_norms, strict=True):
            x = ops.relu(norm(conv(x)))
        return self.styled(x)

    def _render(self, content: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        x = ops.relu(self.adain(content, scale, shift))
        for conv, norm in zip(self.closing, self.layer_norms, strict=True):
            if self.downsample:
                x = _doubled(x)
            x = ops.relu(norm(conv(x)))
        return ops.tanh(ops.cast(self.to_rgb(x), "float32"))


@serializable
class StyleEncoder(keras.Model):
    """E_z: the style code of each image."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk = downsampling_trunk("relu")
        self.last = keras.layers.Dense(STYLE_SIZE)

    def call(self, pixels: Tensor) -> Tensor:
        x = centre_pixels(ops.cast(pixels, self.compute_dtype))
        for layer in self.trunk:
            x = layer(x)
        return self.last(ops.mean(x, axis=(1, 2)))
