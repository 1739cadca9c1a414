"""Times training as Keras's guides write it: stock layers, tf.data and `fit`, all at their default settings.

python tools/training_stock.py --network=mobilefacenet --images=DIR --batch_size=32 --classes=1000 --seconds=10
"""

import argparse
from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf
import training_rate as shared
from benchmark_cnc import unfolded
from keras import layers, ops

from tfface.core.options import NOISE_SIZE, STYLE_SIZE, ViewOptions
from tfface.layers.base import Tensor
from tfface.models.view_tables import Row, tables_for

batch_norm = partial(layers.BatchNormalization, momentum=0.9, epsilon=1e-5)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def unit(
    x: Tensor, filters: int | None, size: int, stride: int = 1, activation: str | None = "prelu", groups: int = 1
) -> Tensor:
    """Depthwise without `filters`. The 7x7 one is global."""
    conv = layers.DepthwiseConv2D if filters is None else partial(layers.Conv2D, filters, groups=groups)
    x = batch_norm()(conv(size, stride, padding="valid" if size == 7 else "same", use_bias=False)(x))
    return layers.PReLU(shared_axes=(1, 2))(x) if activation == "prelu" else keras.activations.get(activation)(x)


def edge(x: Tensor) -> Tensor:
    relu_unit = partial(unit, activation="relu")
    x = relu_unit(relu_unit(layers.AveragePooling2D(2)(x), 32, 5, 2), 32, 3)
    for width in (64, 128):
        x = relu_unit(x, width, 3, 2)
        x = ops.relu(x + unit(relu_unit(x, width, 3), width, 3, activation=None))
    return unit(relu_unit(x, 256, 1), None, 7, activation=None)


def mobilefacenet(stem: int, x: Tensor) -> Tensor:
    def bottleneck(x: Tensor, hidden: int, filters: int, stride: int) -> Tensor:
        return unit(unit(unit(x, hidden, 1), None, 3, stride), filters, 1, activation=None)

    x = unit(unit(x, stem, 3, 2), None if stem == 64 else stem, 3, groups=64)
    for multiple, opening, residuals in shared.MOBILE_STAGES:
        x = bottleneck(x, opening, multiple * stem, 2)
        for hidden in residuals:
            x = x + bottleneck(x, hidden, multiple * stem, 1)
    return unit(unit(x, 512, 1), None, 7, activation=None)


def iresnet(depths: tuple[int, ...], x: Tensor) -> Tensor:
    x = unit(x, shared.IRESNET_WIDTHS[0], 3)
    for width, count in zip(shared.IRESNET_WIDTHS, depths, strict=True):
        for stride in [2] + [1] * (count - 1):
            shortcut = unit(x, width, 1, stride, None) if stride > 1 else x
            x = unit(unit(batch_norm()(x), width, 3), width, 3, stride, None) + shortcut
    return batch_norm()(x)


BACKBONES = {
    "edge": edge,
    **{name: partial(mobilefacenet, stem) for name, stem in shared.MOBILE_STEMS.items()},
    **{name: partial(iresnet, depths) for name, depths in shared.IRESNET_DEPTHS.items()},
}


def model_of(function: Callable[..., Tensor], *shapes: tuple[int, ...], batch_size: int | None = None) -> keras.Model:
    inputs = [keras.Input(shape, batch_size) for shape in shapes]
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))


def embedder(flags: argparse.Namespace) -> keras.Model:
    def cosines(images: Tensor) -> Tensor:
        is_iresnet = flags.network in shared.IRESNET_DEPTHS
        x = layers.Flatten()(BACKBONES[flags.network](images))
        x = batch_norm(scale=not is_iresnet)(layers.Dense(flags.embedding_size, use_bias=is_iresnet)(x))
        head = layers.Dense(flags.classes, use_bias=False, kernel_constraint=keras.constraints.UnitNorm())
        return head(layers.UnitNormalization()(x))

    def cosface(labels: Tensor, cosines: Tensor) -> Tensor:
        margins = shared.MARGIN * ops.one_hot(ops.cast(labels, "int32"), flags.classes)
        return cross_entropy(labels, shared.SCALE * (cosines - margins))

    model = model_of(cosines, (shared.FACE_SIZE, shared.FACE_SIZE, 3))
    model.compile(keras.optimizers.SGD(shared.RATE, shared.MOMENTUM, weight_decay=shared.WEIGHT_DECAY), cosface)
    return model


class Game(keras.Model):
    """Each of `losses(images, labels)` moves one of the `players`, which is a list of networks."""

    def __init__(self, losses: Callable[[Tensor, Tensor], list[Tensor]], players: list[list[keras.Model]]) -> None:
        super().__init__()
        self.losses_of, self.players = losses, players
        self.optimizers = [keras.optimizers.Adam(1e-4, beta_1=0.5) for _ in players]
        self.built = True
        self.compile()

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        with tf.GradientTape(persistent=True) as tape:
            losses = self.losses_of(*batch)
        groups = [[weight for network in player for weight in network.trainable_weights] for player in self.players]
        gradients = [tape.gradient(loss, weights) for loss, weights in zip(losses, groups, strict=True)]
        for optimizer, updates, weights in zip(self.optimizers, gradients, groups, strict=True):
            optimizer.apply(updates, weights)
        return {"loss": losses[0]}


def reflected_conv(x: Tensor, filters: int, size: int, stride: int = 1, dilation: int = 1, bias: bool = True) -> Tensor:
    border = (dilation * (size // 2),) * 2
    x = ops.pad(x, ((0, 0), border, border, (0, 0)), "reflect")
    return layers.Conv2D(filters, size, stride, dilation_rate=dilation, use_bias=bias)(x)


def perceptron(x: Tensor, outputs: int, activation: str) -> Tensor:
    return layers.Dense(outputs)(layers.Dense(128, activation)(layers.Dense(128, activation)(x)))


def augment(x: Tensor, styles: Tensor) -> Tensor:
    instance_norm = partial(layers.GroupNormalization, -1, epsilon=1e-5, center=False, scale=False)
    for size, dilation in ((5, 1), (3, 2)):
        x = ops.relu(instance_norm()(reflected_conv(x, 32, size, dilation=dilation, bias=False)))
    scale, shift = ops.split(layers.Reshape((1, 1, -1))(perceptron(styles, 64, "relu")), 2, axis=-1)
    x = ops.relu(instance_norm()(reflected_conv(x, 32, 3, dilation=2, bias=False)) * (1 + scale) + shift)
    for _ in range(2):
        x = ops.relu(layers.GroupNormalization(1, epsilon=1e-5)(reflected_conv(x, 32, 3, dilation=2)))
    return ops.tanh(reflected_conv(x, 3, 5))


def augmenter(flags: argparse.Namespace) -> keras.Model:
    """Half of a batch stands for the unlabeled faces."""

    def trunk(x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
        for row in ((32, 5, 1), (64, 3, 2), (128, 3, 2)):
            x = activation(reflected_conv(x, *row))
        return x

    def log_loss(logits: Tensor, y: int) -> Tensor:
        return ops.mean(ops.softplus(-logits if y else logits))

    image, style = (flags.crop, flags.crop, 3), (STYLE_SIZE,)
    generator = model_of(augment, image, style)
    encoder = model_of(lambda x: layers.Dense(STYLE_SIZE)(layers.GlobalAveragePooling2D()(trunk(x, ops.relu))), image)
    image_judge = model_of(lambda x: layers.Conv2D(1, 1)(trunk(x, ops.leaky_relu)), image)
    style_judge = model_of(lambda styles: perceptron(styles, 1, "leaky_relu"), style)

    def losses(images: Tensor, _: Tensor) -> list[Tensor]:
        labeled, unlabeled = ops.split(images, 2)
        styles, prior = tf.unstack(tf.random.normal((2, labeled.shape[0], STYLE_SIZE)))
        unlabeled_styles = encoder(unlabeled)
        generated, encoded = image_judge(generator([labeled, styles])), style_judge(unlabeled_styles)
        reconstruction = sum(
            ops.mean(ops.square(x - generator([x, codes])))
            for x, codes in ((labeled, encoder(labeled)), (unlabeled, unlabeled_styles))
        )
        return [
            log_loss(generated, 1) + 10 * reconstruction + log_loss(encoded, 1),
            log_loss(generated, 0) + log_loss(image_judge(unlabeled), 1),
            log_loss(encoded, 0) + log_loss(style_judge(prior), 1),
        ]

    return Game(losses, [[generator, encoder], [image_judge], [style_judge]])


def aim(x: Tensor, identity: Tensor) -> Tensor:
    attended = identity * layers.Dense(identity.shape[-1], "sigmoid")(layers.GlobalAveragePooling2D()(x))
    scale, shift = (
        layers.Reshape((1, 1, -1))(layers.Dense(x.shape[-1])(layers.Dense(256, "relu")(attended))) for _ in range(2)
    )
    return batch_norm(center=False, scale=False)(x) * scale + shift


def cnc(decoder: Tensor, encoder: Tensor, radius: int) -> Tensor:
    width = encoder.shape[-1]
    queries, keys = (layers.Conv2D(width // 4, 1, use_bias=False)(x) for x in (decoder, encoder))
    maps = [queries * (width // 4) ** -0.5, keys, layers.Conv2D(width, 1, use_bias=False)(encoder)]
    return layers.Concatenate()([decoder, layers.Lambda(lambda m: unfolded(*m, radius), encoder.shape[1:])(maps)])


def views(flags: argparse.Namespace) -> keras.Model:
    """The CompCars networks. Both move on every step, as with --generator_steps=1."""
    options, tables = ViewOptions(), tables_for(flags.image_size, flags.width_divisor)

    def convolve(x: Tensor, row: Row, kind: type = layers.Conv2D) -> Tensor:
        padding = "same" if row.padding else "valid"
        return kind(row.filters, row.kernel, row.stride, padding, use_bias=not row.normalised)(x)

    def shrink(x: Tensor, row: Row) -> Tensor:
        x = convolve(x, row)
        return ops.leaky_relu(batch_norm()(x) if row.normalised else x)

    def turn(x: Tensor, codes: Tensor) -> Tensor:
        maps = {}
        for row in tables.encoder[:-1]:
            x = shrink(x, row)
            maps[x.shape[1]] = x
        identity = layers.Flatten()(convolve(x, tables.encoder[-1]))
        x = layers.Reshape((1, 1, -1))(layers.Concatenate()([identity, codes]))
        for row in tables.decoder[:-1]:
            x = convolve(x, row, layers.Conv2DTranspose)
            x = x[:, :7, :7] if x.shape[1] == 8 else x
            x = ops.leaky_relu(aim(x, identity) if row.normalised else x)
            x = cnc(x, maps[options.cnc_size], options.radius) if x.shape[1] == options.cnc_size else x
        return ops.tanh(convolve(x, tables.decoder[-1], layers.Conv2DTranspose))

    def judge(x: Tensor) -> list[Tensor]:
        for row in tables.discriminator:
            x = shrink(x, row)
        features = layers.GlobalAveragePooling2D()(x)
        return [layers.Dense(flags.classes + 1)(features), layers.Dense(flags.views)(features)]

    image, count = (flags.image_size, flags.image_size, 3), flags.batch_size
    generator = model_of(turn, image, (flags.views + NOISE_SIZE,), batch_size=count)
    discriminator = model_of(judge, image)

    def losses(images: Tensor, people: Tensor) -> list[Tensor]:
        wanted = tf.random.uniform((count,), 0, flags.views, tf.int32)
        codes = ops.concatenate([ops.one_hot(wanted, flags.views), tf.random.normal((count, NOISE_SIZE))], axis=1)
        real_person, real_view = discriminator(images, training=True)
        made_person, made_view = discriminator(generator([images, codes], training=True), training=True)
        return [
            cross_entropy(people, made_person) + cross_entropy(wanted, made_view),
            cross_entropy(people, real_person)
            + cross_entropy(people % flags.views, real_view)
            + cross_entropy(ops.full_like(people, flags.classes), made_person),
        ]

    return Game(losses, [[generator], [discriminator]])


def batches(flags: argparse.Namespace) -> tf.data.Dataset:
    side = flags.image_size if flags.network == "views" else shared.FACE_SIZE

    def read(path: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        pixels = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (side, side))
        if flags.network == "augmenter":
            pixels = tf.image.random_crop(pixels, (flags.crop, flags.crop, 3))
        return tf.image.random_flip_left_right(pixels) / 127.5 - 1, label

    files = tf.data.Dataset.from_tensor_slices(shared.list_images(flags.images, flags.classes))
    images = files.shuffle(len(files)).repeat().map(read, tf.data.AUTOTUNE)
    return images.batch(flags.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


class Timer(keras.callbacks.Callback):
    def __init__(self, flags: argparse.Namespace) -> None:
        super().__init__()
        self.stopwatch = shared.Stopwatch(flags)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        self.model.stop_training = self.stopwatch.count_step()


def main() -> None:
    methods = {**dict.fromkeys(BACKBONES, embedder), "augmenter": augmenter, "views": views}
    parser = shared.make_parser(__doc__, list(methods))
    parser.add_argument("--crop", type=int, default=shared.FACE_SIZE, help="for the augmenter")
    parser.add_argument("--image_size", type=int, default=224, choices=(224, 112, 56), help="for views")
    parser.add_argument("--width_divisor", type=int, default=1, help="for views")
    parser.add_argument("--views", type=int, default=5, help="for views")
    flags = parser.parse_args()
    model = methods[flags.network](flags)
    model.fit(batches(flags), steps_per_epoch=2**30, shuffle=False, verbose=0, callbacks=[Timer(flags)])


if __name__ == "__main__":
    main()
