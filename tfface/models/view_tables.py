"""The layer tables of Xiong et al.'s two generators and discriminators."""

from dataclasses import dataclass
from typing import NamedTuple


class Row(NamedTuple):
    filters: int
    kernel: int
    stride: int = 1
    padding: int = 1
    normalised: bool = True
    #: For a transposed row at stride 2 with an odd kernel: 0 takes 4 to 7, and 1 takes 6 to 12.
    output_padding: int = 0


@dataclass(frozen=True)
class Tables:
    activation: str
    encoder: tuple[Row, ...]
    decoder: tuple[Row, ...]
    discriminator: tuple[Row, ...]


def _compcars(image_size: int) -> Tables:
    """Tables 1 and 3. Each halving of 224 leaves out the outermost stride-2 layer."""
    skip = {224: 0, 112: 1, 56: 2}[image_size]
    down = [Row(filters, 4, 2) for filters in (64, 128, 128, 256, 256)[skip:]]
    up = [Row(filters, 4, 2) for filters in (256, 128, 128, 64, 32)[: 5 - skip]]
    first, *others = (32, 64, 128, 256, 256)[skip:]
    return Tables(
        "leaky_relu",
        (Row(32, 3, normalised=False), *down, Row(512, 3, 2), Row(512, 4, padding=0, normalised=False)),
        (Row(512, 4, padding=0, normalised=False), Row(256, 3, 2), *up, Row(3, 1, padding=0, normalised=False)),
        (Row(first, 4, 2, normalised=False), *(Row(filters, 4, 2) for filters in others)),
    )


def _multipie() -> Tables:
    """DR-GAN's. A negative width here marks stride 2."""

    def rows(*widths: int) -> tuple[Row, ...]:
        return tuple(Row(abs(width), 3, 2, output_padding=1) if width < 0 else Row(width, 3) for width in widths)

    trunk = rows(32, 64, -64, 64, 128, -128, 96, 192, -192, 128, 256, -256, 160, 320)
    body = rows(160, 256, -256, 128, 192, -192, 96, 128, -128, 64, 64, -64, 32)
    # A 6x6 transposed convolution of a 1x1 map is the dense layer to 6x6x320.
    decoder = (Row(320, 6, padding=0), *body, Row(3, 3, normalised=False))
    return Tables("elu", trunk, decoder, trunk)


def tables_for(image_size: int, width_divisor: int) -> Tables:
    """96 is the Multi-PIE pair; 224, 112 and 56 are the CompCars pair."""
    tables = _multipie() if image_size == 96 else _compcars(image_size)

    def narrowed(rows: tuple[Row, ...]) -> tuple[Row, ...]:
        return tuple(row._replace(filters=row.filters // width_divisor) for row in rows)

    decoder = (*narrowed(tables.decoder[:-1]), tables.decoder[-1])
    return Tables(tables.activation, narrowed(tables.encoder), decoder, narrowed(tables.discriminator))
