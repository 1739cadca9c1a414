"""Xiong et al.'s view generator and its discriminator."""

from typing import Any

import keras
from keras import ops

from tfface.core.options import NOISE_SIZE
from tfface.layers import AIM, CNC, BatchNorm
from tfface.layers.base import PIXEL_MIDPOINT, Tensor, centre_pixels, serializable
from tfface.models.base import Network
from tfface.models.view_tables import Row, tables_for


@serializable
class ViewBlock(keras.Layer):
    """One row of a table: a convolution, a norm ("batch", "aim" or None) and an activation."""

    def __init__(
        self,
        row: tuple[Any, ...],
        activation: str | None,
        norm: str | None,
        transposed: bool = False,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        filters, kernel, stride, padding, _, self.output_padding = Row(*row)
        # Keras's "same" pads as the tables do, except for an odd kernel at stride 2.
        self.border = padding if kernel % 2 and stride > 1 else 0
        self.transposed = transposed
        self.conv = (keras.layers.Conv2DTranspose if transposed else keras.layers.Conv2D)(
            filters,
            kernel,
            stride,
            "same" if padding and not self.border else "valid",
            use_bias=norm is None,
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
        )
        self.norm: Any = {"aim": AIM, "batch": BatchNorm}[norm](synchronized=synchronized) if norm else None
        self.activation = keras.activations.get(activation)

    def call(self, x: Tensor, identity: Tensor = None, training: bool = False) -> Tensor:
        border = self.border
        if border and not self.transposed:
            x = ops.pad(x, ((0, 0), (border, border), (border, border), (0, 0)))
        x = self.conv(x)
        if border and self.transposed:
            end = x.shape[1] - border + self.output_padding
            x = x[:, border:end, border:end]
        if self.norm is not None:
            x = self.norm(x, *([identity] if isinstance(self.norm, AIM) else []), training=training)
        return self.activation(x)


def _blocks(
    rows: tuple[Row, ...], activation: str, synchronized: bool, norm: str = "batch", transposed: bool = False
) -> list[ViewBlock]:
    """A last row without a norm is an output, and has no activation either."""
    return [
        ViewBlock(
            tuple(row),
            activation if row.normalised or index < len(rows) - 1 else None,
            norm if row.normalised else None,
            transposed,
            synchronized,
        )
        for index, row in enumerate(rows)
    ]


@serializable
class ViewGenerator(Network):
    """Takes [pixels, one-hot views, noise] and returns pixels from 0 to 255.

    `cnc_size` is the side of the maps that CNC links, or 0 for none. A `radius` of -1 is global.
    """

    def __init__(
        self,
        views: int,
        image_size: int = 224,
        width_divisor: int = 1,
        cnc_size: int = 28,
        radius: int = 7,
        aim: bool = True,
        synchronized: bool = False,
        positions: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        tables = tables_for(image_size, width_divisor)
        self.input_shapes = {"image": (image_size, image_size, 3), "view": (views,), "noise": (NOISE_SIZE,)}
        self.cnc_size = cnc_size
        self.encoder = _blocks(tables.encoder, tables.activation, synchronized)
        self.decoder = _blocks(tables.decoder, tables.activation, synchronized, "aim" if aim else "batch", True)
        self.cnc: Any = CNC(None if radius < 0 else radius, positions) if cnc_size else None

    def _encode(self, inputs: list[Tensor], training: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the latent as a 1x1 map, the identity feature, and the encoder's last map of CNC's size."""
        pixels, views, noise = (ops.cast(tensor, self.compute_dtype) for tensor in inputs)
        x, linked = centre_pixels(pixels), None
        for block in self.encoder:
            x = block(x, training=training)
            linked = x if x.shape[1] == self.cnc_size else linked
        identity = ops.mean(x, axis=(1, 2))
        latent = ops.concatenate([identity, views, noise], axis=1)
        return ops.reshape(latent, (-1, 1, 1, latent.shape[1])), identity, linked

    def generate(self, inputs: list[Tensor], training: bool, offsets: Tensor = None) -> tuple[Tensor, Tensor]:
        """The pixels, and the decoder's map that CNC takes its queries from, or None."""
        (x, identity, linked), asking = self._encode(inputs, training), None
        for block in self.decoder:
            if linked is not None and x.shape[1] == self.cnc_size:
                asking, x, linked = x, self.cnc(x, linked, offsets=offsets), None
            x = block(x, identity, training=training)
        return (ops.tanh(ops.cast(x, "float32")) + 1) * PIXEL_MIDPOINT, asking

    def call(self, inputs: list[Tensor], training: bool = False) -> Tensor:
        return self.generate(inputs, training)[0]

    def attention_at(self, inputs: list[Tensor], row: int, column: int) -> Tensor:
        """CNC's weights over the input, on its own grid, for one position of the output."""
        return self.cnc.attention_at(self.generate(inputs, False)[1], self._encode(inputs, False)[2], row, column)


@serializable
class ViewDiscriminator(Network):
    """Returns the logits of (identity, view). The last of the identities + 1 classes is "generated"."""

    def __init__(
        self,
        identities: int,
        views: int,
        image_size: int = 224,
        width_divisor: int = 1,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        tables = tables_for(image_size, width_divisor)
        self.blocks = _blocks(tables.discriminator, tables.activation, synchronized)
        self.identity_head = keras.layers.Dense(identities + 1, dtype="float32")
        self.view_head = keras.layers.Dense(views, dtype="float32")

    def call(self, pixels: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = centre_pixels(ops.cast(pixels, self.compute_dtype))
        for block in self.blocks:
            x = block(x, training=training)
        features = ops.mean(x, axis=(1, 2))
        return self.identity_head(features), self.view_head(features)
