"""Trains the augmentation network: Shi and Jain's equations 6 to 11."""

import keras
from keras import ops

from tfface.core.options import STYLE_SIZE, AugmenterOptions
from tfface.layers.base import Tensor, centre_pixels
from tfface.layers.kernels import SMALLEST_FAST_BATCH
from tfface.methods.base import Objective, RateSchedule, log_loss
from tfface.models import Generator, ImageDiscriminator, StyleEncoder, VectorDiscriminator


def _squared_error(first: Tensor, second: Tensor) -> Tensor:
    """A mean over pixels in -1 to 1; the paper's sum would drown the other terms."""
    return ops.mean(ops.square(centre_pixels(first) - centre_pixels(second)))


class AugmenterMethod:
    """A batch has `labeled` and `unlabeled` pixels, and draws from N(0, I) in `styles` and `prior`."""

    frozen: tuple[keras.Layer, ...] = ()

    def __init__(self, options: AugmenterOptions) -> None:
        self.options = options
        self.generator = Generator(options.multi_mode, options.downsample)
        self.style_encoder = StyleEncoder()
        self.image_discriminator = ImageDiscriminator()
        self.style_discriminator = VectorDiscriminator(128)

        pixels, styles = (
            ops.zeros((SMALLEST_FAST_BATCH, *shape)) for shape in ((options.crop, options.crop, 3), (STYLE_SIZE,))
        )
        self.generator([pixels, styles])
        self.style_encoder(pixels)
        self.image_discriminator(pixels)
        self.style_discriminator(styles)

        def objective(*networks: keras.Model) -> Objective:
            rate = RateSchedule(options.learning_rate, options.steps, options.rate_drops)
            return Objective(networks, keras.optimizers.Adam(rate, beta_1=0.5, beta_2=0.99))

        encoders = [self.style_encoder] if options.reconstructs or options.matches_prior else []
        self.objectives = {"generator": objective(self.generator, *encoders)}
        if options.image_weight:
            self.objectives["image_discriminator"] = objective(self.image_discriminator)
        if options.matches_prior:
            self.objectives["style_discriminator"] = objective(self.style_discriminator)

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        options = self.options
        labeled, unlabeled = (ops.cast(batch[name], "float32") for name in ("labeled", "unlabeled"))
        unlabeled_styles = self.style_encoder(unlabeled)
        # Both of the labeled faces' styles start from it.
        content = self.generator.content(labeled)
        losses: dict[str, Tensor] = {}
        if options.image_weight:
            losses |= self._image_losses(content, unlabeled, batch["styles"])
        if options.reconstructs:
            losses["reconstruction"] = self._reconstruction_loss(labeled, content, unlabeled, unlabeled_styles)
        if options.matches_prior:
            losses |= self._style_losses(unlabeled_styles, batch["prior"])
        # Equation 11.
        losses["generator"] = (
            options.image_weight * losses.get("image_adversarial", 0.0)
            + options.reconstruction_weight * losses.get("reconstruction", 0.0)
            + options.style_weight * losses.get("style_adversarial", 0.0)
        )
        return losses

    def _image_losses(self, content: Tensor, unlabeled: Tensor, styles: Tensor) -> dict[str, Tensor]:
        """Equations 6 and 7."""
        generated = self.image_discriminator(self.generator.render(content, styles))
        real = self.image_discriminator(unlabeled)
        return {
            "image_discriminator": log_loss(generated, 0) + log_loss(real, 1),
            "image_adversarial": log_loss(generated, 1),
        }

    def _reconstruction_loss(self, labeled: Tensor, content: Tensor, unlabeled: Tensor, styles: Tensor) -> Tensor:
        """Equation 8."""
        labeled_again = self.generator.render(content, self.style_encoder(labeled))
        unlabeled_again = self.generator.render(self.generator.content(unlabeled), styles)
        return _squared_error(labeled, labeled_again) + _squared_error(unlabeled, unlabeled_again)

    def _style_losses(self, unlabeled_styles: Tensor, prior: Tensor) -> dict[str, Tensor]:
        """Equations 9 and 10."""
        encoded = self.style_discriminator(unlabeled_styles)
        return {
            "style_discriminator": log_loss(encoded, 0) + log_loss(self.style_discriminator(prior), 1),
            "style_adversarial": log_loss(encoded, 1),
        }
