import numpy as np
import pytest

from support import convolve
from tfface.layers import AIM, BatchNorm
from tfface.models import ViewDiscriminator, ViewGenerator
from tfface.models.storage import build_weights
from tfface.models.view_tables import Row
from tfface.models.views import ViewBlock


def shapes_from(monkeypatch, run):
    """The (side, channels) that each block puts out, in order."""
    call, shapes = ViewBlock.call, []

    def recording(self, x, identity=None, training=False):
        output = call(self, x, identity, training)
        shapes.append(tuple(output.shape[2:]))
        return output

    with monkeypatch.context() as patch:
        patch.setattr(ViewBlock, "call", recording)
        run()
    return shapes


def kernel_weights(blocks):
    return sum(np.prod(block.conv.kernel.shape) for block in blocks)


def test_the_compcars_generator_is_table_1(monkeypatch):
    generator = build_weights(ViewGenerator(5, cnc_size=0))
    sides, channels = zip(*shapes_from(monkeypatch, lambda: build_weights(generator)), strict=True)
    assert sides == (224, 112, 56, 28, 14, 7, 4, 1, 4, 7, 14, 28, 56, 112, 224, 224)
    assert channels == (32, 64, 128, 128, 256, 256, 512, 512, 512, 256, 256, 128, 128, 64, 32, 3)
    assert (kernel_weights(generator.encoder), kernel_weights(generator.decoder)) == (7_373_664, 8_462_432)
    norms = [block.norm and type(block.norm) for block in (*generator.encoder, *generator.decoder)]
    assert norms == [None, *[BatchNorm] * 6, None, None, *[AIM] * 6, None]
    linear = [block.activation.__name__ == "linear" for block in (*generator.encoder, *generator.decoder)]
    assert np.flatnonzero(linear).tolist() == [7, 15]


@pytest.mark.parametrize(
    ("image_size", "cnc_size", "channels", "next_block"), [(224, 28, 128, 4), (224, 56, 128, 5), (96, 24, 192, 7)]
)
def test_cnc_links_the_papers_maps(image_size, cnc_size, channels, next_block):
    generator = build_weights(ViewGenerator(5, image_size, cnc_size=cnc_size, aim=False))
    assert (
        tuple(generator.cnc.key.kernel.shape)
        == tuple(generator.cnc.query.kernel.shape)
        == (1, 1, channels, channels // 4)
    )
    assert generator.decoder[next_block].conv.kernel.shape[-1] == 2 * channels


def test_the_compcars_discriminator_is_table_3(monkeypatch):
    discriminator, pixels = ViewDiscriminator(1180, 5), np.zeros((1, 224, 224, 3))
    assert [logits.shape[1] for logits in discriminator(pixels)] == [1181, 5]
    assert shapes_from(monkeypatch, lambda: discriminator(pixels)) == [
        (112, 32),
        (56, 64),
        (28, 128),
        (14, 256),
        (7, 256),
    ]
    assert [block.norm is None for block in discriminator.blocks] == [True, False, False, False, False]


def test_the_multipie_generator_is_dr_gans(monkeypatch):
    generator = build_weights(ViewGenerator(9, 96, cnc_size=0))
    sides, channels = zip(*shapes_from(monkeypatch, lambda: build_weights(generator)), strict=True)
    assert channels[:14] == (32, 64, 64, 64, 128, 128, 96, 192, 192, 128, 256, 256, 160, 320)
    assert channels[14:] == (320, 160, 256, 256, 128, 192, 192, 96, 128, 128, 64, 64, 64, 32, 3)
    assert sides[:14] == (96, 96, 48, 48, 48, 24, 24, 24, 12, 12, 12, 6, 6, 6)
    assert sides[14:] == (6, 6, 6, 12, 12, 12, 24, 24, 24, 48, 48, 48, 96, 96, 96)
    assert generator.decoder[0].conv.kernel.shape[-1] == 320 + 9 + 128


@pytest.mark.parametrize(("kernel", "stride", "side"), [(4, 2, 8), (3, 2, 7), (3, 2, 8), (3, 1, 5)])
def test_blocks_pad_as_the_tables_say(kernel, stride, side):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1, side, side, 2)).astype(np.float32)
    down, up = (
        ViewBlock((3, kernel, stride), None, None),
        ViewBlock(Row(2, kernel, stride, output_padding=1 - side % 2), None, None, True),
    )
    small = down(x).numpy()
    np.testing.assert_allclose(small, convolve(x, down.conv.kernel.numpy(), stride, pad=1), atol=1e-5)
    # A transposed convolution is the adjoint of the convolution with its kernel.
    large = up(small).numpy()
    assert np.sum(large * x) == pytest.approx(
        np.sum(small * convolve(x, up.conv.kernel.numpy(), stride, pad=1)), rel=1e-3
    )
