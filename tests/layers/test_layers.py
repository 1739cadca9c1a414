import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf

from support import convolve, randomise, standardise, unit
from tfface import layers

rng = np.random.default_rng(0)
MAPS = rng.normal(1, 2, (3, 10, 8, 6)).astype(np.float32)


def close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


def built(layer, *inputs):
    layer(*inputs)
    return randomise(layer)


def test_instance_norm():
    close(layers.InstanceNorm()(MAPS), standardise(MAPS, (1, 2)))


def test_adain():
    scale, shift = rng.normal(size=(2, 3, 6)).astype(np.float32)
    expected = standardise(MAPS, (1, 2)) * scale[:, None, None] + shift[:, None, None]
    close(layers.AdaIN()(MAPS, scale, shift), expected)


def test_layer_norm_spans_height_width_and_channels():
    layer = built(layers.LayerNorm(), MAPS)
    close(layer(MAPS), standardise(MAPS, (1, 2, 3)) * layer.scale.numpy() + layer.shift.numpy())


def test_norm_statistics_do_not_overflow_in_float16():
    close(layers.InstanceNorm(dtype="mixed_float16")(MAPS * 1000), standardise(MAPS, (1, 2)), 5e-3)


def test_fused_batch_norm_equals_that_of_keras():
    results = []
    for layer in (layers.BatchNorm(), keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)):
        built(layer, MAPS)
        x = tf.constant(MAPS)
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, training=True)
            loss = tf.reduce_sum(tf.sin(output))
        results.append([output, *tape.gradient(loss, [x, *layer.trainable_weights]), *layer.get_weights()])
    for ours, theirs in zip(*results, strict=True):
        close(ours, theirs, 1e-4)


def test_paired_conv_is_a_convolution_in_groups_of_two():
    layer = layers.PairedConv()
    close(layer(MAPS), convolve(MAPS, layer.kernel.numpy(), pad=1, groups=3))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2), (5, 2)])
def test_conv_unit_pads_both_sides_equally(size, stride):
    layer = built(layers.ConvUnit(4, size, stride), MAPS)
    gamma, beta, mean, variance = layer.norm.get_weights()
    x = convolve(MAPS, layer.conv.kernel.numpy(), stride, pad=size // 2)
    x = (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    close(layer(MAPS), np.where(x > 0, x, x * layer.activation.alpha.numpy()))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 2), (2, 1)])
def test_reflected_conv(stride, dilation):
    layer = layers.ReflectedConv(4, 3, strides=stride, dilation_rate=dilation, use_bias=False)
    output = layer(MAPS)
    close(output, convolve(MAPS, layer.kernel.numpy(), stride, dilation, dilation, "reflect"))
    assert layer.compute_output_shape(MAPS.shape) == tuple(output.shape)


def test_style_blur_is_a_gaussian_of_the_interpolated_sigma():
    images, amounts = rng.random((3, 40, 48, 3), np.float32), np.array([[-9], [-0.75], [9]], np.float32)
    layer = layers.StyleBlur()
    layer(images, amounts)
    layer.sigmas.assign(np.array([0.25, 0.5, 1, 2, 2, 2, 2, 2, 3])[:, None])
    for image, blurred, sigma in zip(images, layer(images, amounts).numpy(), (0.25, 1.5, 3), strict=True):
        close(blurred[14:-14, 14:-14], cv2.GaussianBlur(image, (29, 29), sigma)[14:-14, 14:-14], 1e-4)
    close(layer(np.ones_like(images), amounts), 1)


@pytest.mark.parametrize("kind", ["cosface", "arcface"])
def test_margin_head(kind):
    embeddings, labels = rng.normal(size=(5, 16)).astype(np.float32), np.array([0, 3, 3, 6, 1])
    head = layers.MarginHead(7, 30, 0.4, kind)
    logits = head(embeddings, labels)
    expected = unit(embeddings) @ unit(head.centres.numpy()).T
    true = expected[range(5), labels]
    expected[range(5), labels] = true - 0.4 if kind == "cosface" else np.cos(np.arccos(true) + 0.4)
    close(logits, 30 * expected, 1e-4)


def test_arcface_never_rewards_a_wider_angle():
    angles = np.linspace(0, np.pi, 200)
    head = layers.MarginHead(1, kind="arcface")
    head.build((None, 2))
    head.centres.assign([[1, 0]])
    logits = head(np.stack([np.cos(angles), np.sin(angles)], 1), np.zeros(200, int))
    assert (np.diff(logits[:, 0]) < 0).all()


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (layers.BatchNorm(momentum=0.5, scale=False), [MAPS]),
        (layers.InstanceNorm(), [MAPS]),
        (layers.LayerNorm(), [MAPS]),
        (layers.AdaIN(), [MAPS, MAPS[:, 0, 0], MAPS[:, 1, 1]]),
        (layers.PairedConv(5), [MAPS]),
        (layers.ConvUnit(6, 5, 2, kind="depthwise"), [MAPS]),
        (layers.ReflectedConv(2, 3, dilation_rate=2), [MAPS]),
        (layers.CNC(2), [MAPS, MAPS[::-1]]),
        (layers.AIM(5), [MAPS, MAPS[:, 0, 0]]),
        (layers.StyleBlur(), [MAPS, MAPS[:, 0, 0, :1]]),
        (layers.MarginHead(4, 12, 0.2, "arcface"), [MAPS[:, 0, 0], np.array([0, 1, 3], np.int32)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_layer_saves_and_loads_in_a_users_model(layer, inputs, tmp_path):
    symbols = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
    model = randomise(keras.Model(symbols, layer(*symbols)))
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))


def test_adaface_follows_its_equations():
    rng = np.random.default_rng(0)
    embeddings, labels = rng.normal(size=(6, 5)) * rng.uniform(0.2, 3, (6, 1)), np.array([0, 1, 2, 3, 0, 1])
    head = layers.MarginHead(4, scale=64, margin=0.4, kind="adaface")
    logits = np.asarray(head(embeddings.astype(np.float32), labels))
    lengths, expected = np.linalg.norm(embeddings, axis=1), unit(embeddings) @ unit(head.centres.numpy()).T
    for row, label in enumerate(labels):
        quality = np.clip((lengths[row] - lengths.mean()) / (3 * (lengths.std() + 1e-3)), -1, 1)
        expected[row, label] = np.cos(np.arccos(expected[row, label]) - 0.4 * quality) - (0.4 * quality + 0.4)
    np.testing.assert_allclose(logits, 64 * expected, atol=1e-3)
