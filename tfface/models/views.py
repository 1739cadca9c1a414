"""Xiong et al.'s view generator and its discriminator."""

from typing import Any

import keras
from keras import ops

from tfface.layers import AIM, CNC, BatchNorm
from tfface.layers.base import PIXEL_MIDPOINT, Tensor, centre_pixels, serializable
from tfface.models.base import Network
from tfface.models.view_tables import Row, tables_for
from tfface.options import NOISE_SIZE


@serializable
class ViewBlock(keras.Layer):
    """One row of a table: a convolution, a norm ("batch", "aim" or None) and an activation."""

    def __init__(
        self,
        row: tuple[int, ...],
        activation: str | None,
        norm: str | None,
        transposed: bool = False,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        filters, kernel, stride, padding = row[:4]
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
        self.norm = {"aim": AIM, "batch": BatchNorm}[norm](synchronized=synchronized) if norm else None
        self.activation = keras.activations.get(activation)

    def call(self, x: Tensor, identity: Tensor = None, side: int | None = None, training: bool = False) -> Tensor:
        """A transposed block makes a map of the given `side`."""
        border = self.border
        if border and not self.transposed:
            x = ops.pad(x, ((0, 0), (border, border), (border, border), (0, 0)))
        x = self.conv(x)
        if border and self.transposed:
            x = x[:, border : border + side, border : border + side]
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
        **kwargs: Any,
    ) -> None:
        arguments = {"views": views, "image_size": image_size, "width_divisor": width_divisor}
        arguments |= {"cnc_size": cnc_size, "radius": radius, "aim": aim, "synchronized": synchronized}
        super().__init__(arguments, **kwargs)
        tables = tables_for(image_size, width_divisor)
        self.input_shapes = {"image": (image_size, image_size, 3), "view": (views,), "noise": (NOISE_SIZE,)}
        self.cnc_size = cnc_size
        self.encoder = _blocks(tables.encoder, tables.activation, synchronized)
        self.decoder = _blocks(tables.decoder, tables.activation, synchronized, "aim" if aim else "batch", True)
        self.cnc = CNC(None if radius < 0 else radius) if cnc_size else None

    def _decode_to_link(self, inputs: list[Tensor], training: bool) -> tuple[Tensor, Tensor, Any]:
        """Returns the two maps for CNC, and a function that runs the blocks left."""
        pixels, views, noise = (ops.cast(tensor, self.compute_dtype) for tensor in inputs)
        maps = [centre_pixels(pixels)]
        for block in self.encoder:
            maps.append(block(maps[-1], training=training))
        identity = ops.mean(maps[-1], axis=(1, 2))
        sides = [x.shape[1] for x in maps]

        def run(blocks: list[ViewBlock], x: Tensor) -> Tensor:
            for block in blocks:
                # A stride-2 block goes back up to the encoder's next size: 4 to 7, but 6 to 12.
                side = min((side for side in sides if side > x.shape[1]), default=None)
                x = block(x, identity, side=side, training=training)
            return x

        latent = ops.concatenate([identity, views, noise], axis=1)
        x, remaining = ops.reshape(latent, (-1, 1, 1, latent.shape[1])), list(self.decoder)
        while remaining and x.shape[1] != self.cnc_size:
            x = run([remaining.pop(0)], x)
        # The maps just inside that size: the encoder's last, and the decoder's first.
        linked = {x.shape[1]: x for x in maps}.get(self.cnc_size)
        return x, linked, lambda x: run(remaining, x)

    def call(self, inputs: list[Tensor], training: bool = False) -> Tensor:
        x, linked, finish = self._decode_to_link(inputs, training)
        x = finish(x if self.cnc is None else self.cnc(x, linked))
        return (ops.tanh(ops.cast(x, "float32")) + 1) * PIXEL_MIDPOINT

    def attention_at(self, inputs: list[Tensor], row: int, column: int) -> Tensor:
        """CNC's weights over the input, on its own grid, for one position of the output."""
        x, linked, _ = self._decode_to_link(inputs, training=False)
        return self.cnc.attention_at(x, linked, row, column)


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
        arguments = {"identities": identities, "views": views, "image_size": image_size}
        super().__init__({**arguments, "width_divisor": width_divisor, "synchronized": synchronized}, **kwargs)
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
