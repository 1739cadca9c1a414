"""Trains the view generator, with DR-GAN's losses. The supplement gives none: see docs/views.md."""

import keras
import numpy as np
from keras import ops

from tfface.core.options import NOISE_SIZE, ViewOptions
from tfface.layers.base import Tensor, centre_pixels
from tfface.layers.kernels import SMALLEST_FAST_BATCH
from tfface.methods.base import Objective, RateSchedule, cross_entropy
from tfface.models import ViewDiscriminator, ViewGenerator
from tfface.models.storage import build_weights

GUIDANCE_SHARE = 0.3


def _favour_views(generator: ViewGenerator, views: int) -> None:
    """From equal weights, one input for the view is lost among 128 of noise. So it starts with the noise's share."""
    kernel = generator.decoder[0].conv.kernel
    gains = np.ones(kernel.shape[-1], np.float32)
    gains[-NOISE_SIZE - views :] = [NOISE_SIZE**0.5] * views + [NOISE_SIZE**-0.5] * NOISE_SIZE
    kernel.assign(kernel.numpy() * gains)


class ViewMethod:
    """A batch has `images` with their `identities` and `views`, and `wanted_views` and `noise` to generate.

    For the paired loss it also has `pairs`, images of each identity in the wanted view, and
    `has_pair`, which is 0 where the data has no such image. A pair that was made by turning its image comes with
    the `offsets` at which CNC would find each part of it.
    """

    frozen: tuple[keras.Layer, ...] = ()

    def __init__(self, options: ViewOptions, identities: int, views: int) -> None:
        self.options = options
        self.identities = identities
        self.views = views
        size, divisor, synchronized = options.image_size, options.width_divisor, options.sync_batch_norm
        cnc_size = options.cnc_size if options.cnc else 0
        self.generator = build_weights(
            ViewGenerator(
                views, size, divisor, cnc_size, options.radius, options.aim, synchronized, options.cnc_positions
            )
        )
        _favour_views(self.generator, views)

        def objective(network: keras.Model, every: int) -> Objective:
            # An optimizer counts its own updates, so its schedule must too.
            rate = RateSchedule(options.learning_rate, -(-options.steps // every), options.rate_drops)
            return Objective(
                (network,), keras.optimizers.Adam(rate, beta_1=0.5 if options.adversarial_weight else 0.9), every=every
            )

        self.objectives = {"generator": objective(self.generator, 1)}
        if options.adversarial_weight:
            self.discriminator = ViewDiscriminator(identities, views, size, divisor, synchronized)
            self.discriminator(ops.zeros((SMALLEST_FAST_BATCH, size, size, 3)))
            self.objectives["discriminator"] = objective(self.discriminator, options.generator_steps)

    def _adversarial_losses(self, batch: dict[str, Tensor], generated: Tensor) -> dict[str, Tensor]:
        identities = batch["identities"]
        # Two passes: in one, batch norm would let the real images vouch for the generated ones.
        real_identity, real_view = self.discriminator(batch["images"], training=True)
        generated_identity, generated_view = self.discriminator(generated, training=True)
        return {
            "discriminator": cross_entropy(real_identity, identities)
            + cross_entropy(real_view, batch["views"])
            + cross_entropy(generated_identity, ops.full_like(identities, self.identities)),
            "identity": cross_entropy(generated_identity, identities),
            "view": cross_entropy(generated_view, batch["wanted_views"]),
        }

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = [batch["images"], ops.one_hot(batch["wanted_views"], self.views), batch["noise"]]
        # With its own early guesses of the offsets, it would learn to blur.
        (generated, asking), options = self.generator.generate(inputs, True, batch.get("offsets")), self.options
        losses = self._adversarial_losses(batch, generated) if options.adversarial_weight else {}
        if options.paired_weight:
            errors = ops.abs(centre_pixels(generated) - centre_pixels(ops.cast(batch["pairs"], "float32")))
            losses["paired"] = ops.mean(ops.mean(errors, axis=(1, 2, 3)) * batch["has_pair"])
        if "offsets" in batch:
            # Left to the pixels, every query looks straight ahead: a step aside blurs before it helps.
            losses["guidance"] = ops.mean(ops.abs(self.generator.cnc.offsets(asking) - batch["offsets"]))
        weights = dict.fromkeys(("identity", "view"), options.adversarial_weight)
        weights |= {"paired": options.paired_weight, "guidance": GUIDANCE_SHARE * options.paired_weight}
        return losses | {"generator": sum(weight * losses[name] for name, weight in weights.items() if name in losses)}
