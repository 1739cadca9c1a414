import keras
import numpy as np
import pytest
import tensorflow as tf

from support import standardise
from tfface.layers import AIM, CNC

rng = np.random.default_rng(0)


def cnc_by_loops(layer, decoder, encoder):
    """Returns the output, and every position's weights over the encoder."""
    batch, height, width, _ = decoder.shape
    radius = max(height, width) if layer.radius is None else layer.radius
    values = encoder @ layer.value.kernel.numpy()[0, 0]
    if radius:
        queries, keys = decoder @ layer.query.kernel.numpy()[0, 0], encoder @ layer.key.kernel.numpy()[0, 0]
    weights = np.zeros((batch, height, width, height, width))
    for n, i, j in np.ndindex(batch, height, width):
        window = (slice(max(i - radius, 0), i + radius + 1), slice(max(j - radius, 0), j + radius + 1))
        scores = np.exp(keys[n][window] @ queries[n, i, j] / np.sqrt(keys.shape[-1])) if radius else np.ones((1, 1))
        weights[n, i, j][window] = scores / scores.sum()
    return np.concatenate([decoder, np.einsum("nijkl,nklc->nijc", weights, values)], axis=-1), weights


@pytest.mark.parametrize("radius", [0, 1, 7, 16, 40, None])
@pytest.mark.parametrize("size", [(5, 5), (17, 31), (29, 3)])
def test_cnc_equals_plain_loops(radius, size):
    decoder, encoder = (rng.normal(0, 2, (2, *size, channels)).astype(np.float32) for channels in (6, 8))
    layer = CNC(radius)
    output = layer(decoder, encoder)
    expected, weights = cnc_by_loops(layer, decoder, encoder)
    np.testing.assert_allclose(output, expected, atol=1e-4)
    for row, column in ((0, 0), (size[0] - 1, 2)):
        np.testing.assert_allclose(
            layer.attention_at(decoder, encoder, row, column), weights[:, row, column], atol=1e-5
        )
    assert radius == 0 or layer.query.filters == layer.key.filters == 2


def test_cnc_refuses_maps_of_different_sizes():
    with pytest.raises(ValueError, match="one fixed height and width"):
        CNC()(np.zeros((1, 4, 4, 8)), np.zeros((1, 4, 5, 8)))


def with_random_weights(layer, *inputs):
    layer(*inputs)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(0, 0.3, weight.shape))
    return layer


def test_aim_equals_plain_loops():
    x, identity = rng.normal(1, 2, (3, 4, 7, 6)).astype(np.float32), rng.normal(size=(3, 10)).astype(np.float32)
    layer = with_random_weights(AIM(), x, identity)

    def dense(layer, vector):
        return vector @ layer.kernel.numpy() + layer.bias.numpy()

    normalised, expected = standardise(x, (0, 1, 2)), np.zeros_like(x)
    for n in range(3):
        attended = identity[n] / (1 + np.exp(-dense(layer.gate, x[n].mean(axis=(0, 1)))))
        scale, shift = (dense(b, np.maximum(dense(a, attended), 0)) for a, b in (layer.to_scale, layer.to_shift))
        for i, j in np.ndindex(4, 7):
            expected[n, i, j] = scale * normalised[n, i, j] + shift
    np.testing.assert_allclose(layer(x, identity, training=True), expected, atol=1e-3)
    assert layer.count_params() == (6 * 10 + 10) + 2 * (10 * 256 + 256 + 256 * 6 + 6) + 2 * 6


def test_aim_starts_near_plain_batch_norm():
    x = rng.normal(1, 2, (4, 5, 5, 6)).astype(np.float32)
    np.testing.assert_allclose(AIM()(x, x[:, 0, 0], training=True), standardise(x, (0, 1, 2)), atol=0.5)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [(lambda: CNC(2, dtype="float64"), [(1, 16, 5, 4)] * 2), (lambda: AIM(7, dtype="float64"), [(2, 3, 4, 4), (2, 5)])],
    ids=["CNC", "AIM"],
)
def test_gradients_equal_finite_differences(make, shapes):
    inputs = [keras.Variable(rng.normal(size=shape), dtype="float64") for shape in shapes]
    layer = with_random_weights(make(), *(variable.value for variable in inputs))

    def loss():
        return tf.reduce_sum(tf.sin(layer(*(variable.value for variable in inputs), training=True)))

    variables = [*inputs, *layer.trainable_weights]
    with tf.GradientTape() as tape:
        value = loss()
    for variable, gradient in zip(variables, tape.gradient(value, variables), strict=True):
        start, direction, ends = variable.numpy(), rng.normal(size=variable.shape), []
        for step in (1e-4, -1e-4, 0):
            variable.assign(start + step * direction)
            ends.append(float(loss()))
        assert np.sum(gradient * direction) == pytest.approx((ends[0] - ends[1]) / 2e-4, rel=2e-3), variable.path
