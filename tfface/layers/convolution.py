"""Convolutions with the padding and grouping that the published networks use."""

from typing import Any

import keras
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable
from tfface.layers.kernels import kernels_for
from tfface.layers.norms import BatchNorm


def _pad(x: Tensor, width: int, mode: str = "constant") -> Tensor:
    return ops.pad(x, ((0, 0), (width, width), (width, width), (0, 0)), mode=mode)


@serializable
class PairedConv(keras.Layer):
    """A convolution in groups of two channels, as `Conv2D(groups=channels // 2)` computes it.

    Keras's grouped convolution takes seconds an image to train on a CPU, and does not convert to
    ONNX. Here each output is one depthwise filter on its own channel plus one on its partner.
    """

    def __init__(self, kernel_size: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_size = kernel_size

    def build(self, shape: Shape) -> None:
        size = self.kernel_size
        self.kernel = self.add_weight(name="kernel", shape=(size, size, 2, shape[-1]), initializer="he_normal")

    def call(self, x: Tensor) -> Tensor:
        channels = x.shape[-1]
        # Even outputs meet their own channel at input 0 of the group, odd outputs at input 1.
        is_even = ops.arange(channels) % 2 == 0
        own = ops.where(is_even, self.kernel[:, :, 0], self.kernel[:, :, 1])
        partner = ops.where(is_even, self.kernel[:, :, 1], self.kernel[:, :, 0])
        cpu = kernels_for(x)
        swapped = cpu.swap_pairs(x) if cpu else ops.take(x, [channel ^ 1 for channel in range(channels)], axis=-1)
        return ops.depthwise_conv(x, own[..., None], padding="same") + ops.depthwise_conv(
            swapped, partner[..., None], padding="same"
        )


@serializable
class ConvUnit(keras.Layer):
    """Convolution, batch norm and an activation ("prelu", "relu" or None).

    `kind` is "full", "depthwise" or "paired". Padding is equal on both sides at every stride, as in
    PyTorch; Keras's "same" is not at stride 2.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 3,
        stride: int = 1,
        activation: str | None = "prelu",
        kind: str = "full",
        padded: bool = True,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.border = kernel_size // 2 if padded and stride > 1 else 0
        shared = {"strides": stride, "padding": "same" if padded and stride == 1 else "valid", "use_bias": False}
        if kind == "full":
            self.conv = keras.layers.Conv2D(filters, kernel_size, kernel_initializer="he_normal", **shared)
        elif kind == "depthwise":
            self.conv = keras.layers.DepthwiseConv2D(kernel_size, depthwise_initializer="he_normal", **shared)
        elif kind == "paired":
            self.conv = PairedConv(kernel_size)
        else:
            raise ValueError(f'kind must be "full", "depthwise" or "paired"; got {kind!r}')
        self.norm = BatchNorm(synchronized=synchronized)
        if activation == "prelu":
            self.activation = keras.layers.PReLU(keras.initializers.Constant(0.25), shared_axes=(1, 2))
        else:
            self.activation = keras.activations.get(activation)

    def build(self, shape: Shape) -> None:
        channels = (None, None, None, getattr(self.conv, "filters", shape[-1]))
        self.conv.build((None, None, None, shape[-1]))
        self.norm.build(channels)
        if isinstance(self.activation, keras.Layer):
            self.activation.build(channels)

    def _convolve(self, x: Tensor) -> Tensor:
        conv = self.conv
        if cpu := kernels_for(x):
            if isinstance(conv, keras.layers.Conv2D) and conv.padding == "same":
                return cpu.same_conv(x, conv.kernel)
            is_unpadded_depthwise = isinstance(conv, keras.layers.DepthwiseConv2D) and conv.padding == "valid"
            if is_unpadded_depthwise and x.shape[1:3] == conv.kernel_size:
                return cpu.global_depthwise(x, conv.kernel)
        return conv(x)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = self._convolve(_pad(x, self.border) if self.border else x)
        cpu, norm = kernels_for(x), self.norm
        if cpu and isinstance(self.activation, keras.layers.PReLU) and norm.fuses(x, training):
            x, mean, variance = cpu.batch_norm_prelu(x, norm.gamma, norm.beta, self.activation.alpha, norm.epsilon)
            norm.track(mean, variance)
            return x
        return self.activation(norm(x, training=training))


@serializable
class ReflectedConv(keras.layers.Conv2D):
    """A convolution that mirrors the borders, so that an output image gets no dark frame."""

    @property
    def border(self) -> int:
        return self.dilation_rate[0] * (self.kernel_size[0] // 2)

    def call(self, x: Tensor) -> Tensor:
        if cpu := kernels_for(x):
            x = cpu.reflected_conv(x, self.kernel, self.strides, self.dilation_rate[0], self.border)
            return self.activation(ops.add(x, self.bias) if self.use_bias else x)
        return super().call(_pad(x, self.border, "reflect"))

    def compute_output_shape(self, shape: Shape) -> Shape:
        sides = (None if side is None else -(-side // self.strides[0]) for side in shape[1:3])
        return (shape[0], *sides, self.filters)
