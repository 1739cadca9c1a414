"""Each kernel against the layer's plain form, which test_layers.py and test_models.py hold to NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import randomise
from tfface import layers, models
from tfface.layers import cpu
from tfface.layers.graph_step import GraphStep
from tfface.models.tracing import trace


@pytest.fixture(autouse=True)
def _seeded():
    """Where an activation's input rounds to the other side of 0, two right gradients differ."""
    keras.utils.set_random_seed(0)


def maps(*shape):
    return keras.random.normal(shape, 0.5)


def both_passes(layer, fast, **options):
    """As the training step does it: plain tensors stand in for the weights."""

    def passes(inputs):
        weights = [tf.convert_to_tensor(weight) for weight in layer.trainable_weights]
        with tf.GradientTape(persistent=True) as tape, layers.cpu_kernels(fast):
            tape.watch([inputs, weights])
            with keras.StatelessScope(list(zip(layer.trainable_weights, weights, strict=True))) as scope:
                output = tf.cast(layer(*inputs, training=True), tf.float32)
        upstream = np.random.default_rng(1).standard_normal(output.shape, np.float32)
        gradients = tf.nest.flatten(tape.gradient(output, [inputs, weights], upstream))
        statistics = map(scope.get_current_value, layer.non_trainable_weights)
        return [output, *map(tf.convert_to_tensor, gradients), *statistics]

    return tf.function(passes, autograph=False, **options)


def operations(function, *inputs):
    return [operation.type for operation in function.get_concrete_function(*inputs).graph.get_operations()]


def assert_alike(actual, expected, tolerance=1e-4):
    for ours, plain in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=0, atol=tolerance * np.abs(plain).max())


def check(layer, inputs, telltale, tolerance=1e-4):
    """`telltale` is an operation that only the fast form has."""
    layer(*inputs)
    randomise(layer)
    fast, plain = both_passes(layer, True), both_passes(layer, False)
    assert_alike(fast(inputs), plain(inputs), tolerance)
    assert telltale in set(operations(fast, inputs)) - set(operations(plain, inputs))


COMPILED, WINOGRAD = "PartitionedCall", "BatchMatMulV2"
CASES = {
    "prelu": (lambda: layers.ConvUnit(6, 3, 2), [(3, 9, 8, 5)], COMPILED),
    "imported_prelu": (lambda: GraphStep("prelu", [["slopes", [1, 1, 5]]], {}), [(4, 9, 8, 5)], COMPILED),
    "1x1": (lambda: layers.ConvUnit(6, 1, activation=None), [(3, 9, 8, 5)], "MatMul"),
    "winograd": (lambda: layers.ConvUnit(6, activation=None), [(3, 14, 17, 128)], WINOGRAD),
    "winograd_whole_tiles": (lambda: layers.ConvUnit(6, activation=None), [(4, 8, 16, 128)], WINOGRAD),
    "global": (lambda: layers.ConvUnit(5, 7, 1, None, "depthwise", padded=False), [(4, 7, 7, 5)], "Squeeze"),
    "paired": (layers.PairedConv, [(2, 5, 7, 24)], "MatMul"),
    "instance_norm": (layers.InstanceNorm, [(3, 9, 8, 5)], COMPILED),
    "layer_norm": (layers.LayerNorm, [(3, 9, 8, 5)], COMPILED),
    "adain": (layers.AdaIN, [(3, 9, 8, 5), (3, 5), (3, 5)], COMPILED),
    "strided": (lambda: layers.ReflectedConv(4, 3, 2, activation="tanh"), [(2, 9, 8, 5)], "GatherV2"),
    "dilated": (lambda: layers.ReflectedConv(4, 3, dilation_rate=2), [(2, 13, 10, 5)], WINOGRAD),
    "dilated_large": (lambda: layers.ReflectedConv(4, 3, dilation_rate=3), [(2, 91, 80, 2)], "GatherV2"),
    "from_rgb": (lambda: layers.ReflectedConv(16, 5, (2, 3)), [(2, 9, 12, 3)], "GatherV2"),
    "to_rgb": (lambda: layers.ReflectedConv(3, 5, (2, 3)), [(2, 9, 12, 16)], "GatherV2"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_equals_the_plain_form(name):
    make, shapes, telltale = CASES[name]
    check(make(), [maps(*shape) for shape in shapes], telltale)


def test_batch_norm_sums_in_parts_and_blocks(monkeypatch):
    monkeypatch.setattr(cpu, "_PART_FLOATS", 100)
    monkeypatch.setattr(cpu, "_BLOCK_FLOATS", 100)
    check(layers.ConvUnit(7), [maps(8, 10, 11, 2)], COMPILED)


@pytest.mark.parametrize(("batch", "telltale"), [(2, "Split"), (3, "TensorListStack")])
def test_the_generator_is_the_same_sample_by_sample(batch, telltale, monkeypatch):
    monkeypatch.setattr(cpu, "_CACHED_PIXELS", 100)
    monkeypatch.setattr(cpu, "_MOST_COPIES", 2)
    check(models.Generator(), [[maps(batch, 10, 9, 3) * 80, maps(batch, 8)]], telltale, 1e-3)


def test_a_traced_generator_takes_any_batch():
    generator, inputs = models.Generator(blurs=True), [maps(3, 112, 112, 3) * 80, maps(3, 8)]
    generator(inputs)
    forward = trace(randomise(generator))
    with layers.cpu_kernels():
        assert "TensorListStack" in operations(forward)
    assert_alike([forward(*inputs)], [generator(inputs)])


def test_norms_keep_their_digits_on_a_nearly_flat_map():
    x = (maps(1, 112, 112, 4) * 0.05 + 10).numpy()
    wide = x.astype(np.float64)
    with layers.cpu_kernels():
        output = layers.InstanceNorm()(x)
    np.testing.assert_allclose(output, (wide - wide.mean((1, 2))) / np.sqrt(wide.var((1, 2)) + 1e-5), atol=1e-3)


def test_kernels_run_inside_xla_and_on_a_second_logical_cpu():
    layer, inputs = layers.ConvUnit(4, 1), [maps(2, 5, 5, 3)]
    layer(*inputs)
    expected = both_passes(layer, False)(inputs)
    assert_alike(both_passes(layer, True, jit_compile=True)(inputs), expected)
    with tf.device("CPU:1"):
        assert_alike(both_passes(layer, True)(inputs), expected)


def test_kernels_stay_off_for_half_precision_for_open_shapes_and_after_the_block():
    def is_fast(layer, shape):
        return COMPILED in operations(tf.function(lambda x: layer(x), autograph=False), tf.TensorSpec(shape))

    with layers.cpu_kernels():
        assert is_fast(layers.InstanceNorm(), (2, 5, 5, 3))
        assert not is_fast(layers.InstanceNorm(dtype="mixed_bfloat16"), (2, 5, 5, 3))
        assert not is_fast(layers.InstanceNorm(), (None, 5, 5, 3))
    assert not is_fast(layers.InstanceNorm(), (2, 5, 5, 3))
