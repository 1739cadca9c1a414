"""Trains the embedder: Shi and Jain's equations 1 to 5."""

import keras
from keras import ops

from tfface.core.options import EmbedderOptions
from tfface.layers import MarginHead
from tfface.layers.base import Tensor, unit_vectors
from tfface.layers.warp import warp
from tfface.methods.base import MomentumSGD, Objective, RateSchedule, cross_entropy, log_loss
from tfface.methods.relative_adam import RelativeAdam
from tfface.models import Generator, ImportedNet, VectorDiscriminator, build_backbone

DISCRIMINATOR_RATE = 1e-4
MOMENTUM = 0.9
#: At the fine-tuning recipe's rate, a step moves an imported weight by this many hundredths of its channel's size.
IMPORTED_RATE_SHARE = 0.02


class EmbedderMethod:
    """A batch has `clean` pixels and their `clean_labels`, and may have:

    - `augmented` and `augmented_labels`, with `styles` if the frozen augmenter has yet to augment them;
    - `unlabeled`, and for consistency `perturbed`, the same faces changed by hand-written code;
    - `NAME_warps` for each of those pixels, if they have yet to be mirrored and jittered;
    - `centres`, under Partial FC: the sampled class centres, which the labels then index.
    """

    def __init__(
        self,
        options: EmbedderOptions,
        classes: int,
        has_unlabeled: bool,
        augmenter: Generator | None = None,
        imported: ImportedNet | None = None,
    ) -> None:
        """`imported` is the network to fine-tune, where `options` cannot name it."""
        self.options = options
        self.augmenter = augmenter
        self.frozen: tuple[keras.Layer, ...] = () if augmenter is None else (augmenter,)
        self.backbone = imported or build_backbone(options.backbone, options.embedding_size, options.sync_batch_norm)
        self.head = MarginHead(0 if options.class_share else classes, options.scale, options.margin, options.loss)
        self.head.build((None, options.embedding_size))
        self.schedule = RateSchedule(options.learning_rate, options.steps, options.rate_drops, options.warmup)
        self.optimizer = (
            RelativeAdam(self.schedule, IMPORTED_RATE_SHARE)
            if imported
            else MomentumSGD(self.schedule, momentum=MOMENTUM)
        )
        # With no batch norm to undo it, decay would shrink the signal at every layer.
        decay = 0.0 if imported else options.weight_decay
        self.objectives = {"embedder": Objective((self.backbone, self.head), self.optimizer, decay)}
        if has_unlabeled and options.alignment_weight:
            self.discriminator = VectorDiscriminator(256)
            self.discriminator(ops.zeros((1, options.embedding_size)))
            self.objectives["discriminator"] = Objective(
                (self.discriminator,), keras.optimizers.Adam(DISCRIMINATOR_RATE)
            )

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        embeddings = self._embed(batch)
        features = {name: unit_vectors(part) for name, part in embeddings.items()}
        losses = {"identity": self._identity_loss(embeddings, batch)}
        if "discriminator" in self.objectives:
            losses |= self._alignment_losses(features["clean"], features["unlabeled"])
        if "perturbed" in features:
            # Equation 4.
            distances = ops.sum(ops.square(features["unlabeled"] - features["perturbed"]), axis=1)
            losses["consistency"] = ops.mean(distances)
        # Equation 5.
        losses["embedder"] = (
            losses["identity"]
            + self.options.alignment_weight * losses.get("adversarial", 0.0)
            + self.options.consistency_weight * losses.get("consistency", 0.0)
        )
        return losses

    def _embed(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Embeds all parts in one pass, so that batch norm sees all domains at once."""
        parts: dict[str, Tensor] = {}
        for name in ("clean", "augmented", "unlabeled", "perturbed"):
            if name in batch:
                pixels = ops.cast(batch[name], "float32")
                parts[name] = warp(pixels, batch[f"{name}_warps"]) if f"{name}_warps" in batch else pixels
        if self.augmenter is not None and "styles" in batch:
            parts["augmented"] = ops.stop_gradient(self.augmenter([parts["augmented"], batch["styles"]]))
        embeddings = self.backbone(ops.concatenate(list(parts.values())), training=True)
        features, start = {}, 0
        for name in parts:
            stop = start + batch[name].shape[0]
            features[name], start = embeddings[start:stop], stop
        return features

    def _identity_loss(self, embeddings: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Equation 1, over clean and augmented faces alike."""
        names = [name for name in ("clean", "augmented") if name in embeddings]
        labels = ops.concatenate([batch[f"{name}_labels"] for name in names])
        logits = self.head(
            ops.concatenate([embeddings[name] for name in names]),
            labels,
            margin_share=self.schedule.warmth(self.optimizer.iterations),
            centres=batch.get("centres"),
        )
        return cross_entropy(logits, labels)

    def _alignment_losses(self, clean: Tensor, unlabeled: Tensor) -> dict[str, Tensor]:
        """Equations 2 and 3. Augmented faces belong to neither domain, and stay out."""
        on_labeled, on_unlabeled = self.discriminator(clean), self.discriminator(unlabeled)
        return {
            "discriminator": log_loss(on_labeled, 0) + log_loss(on_unlabeled, 1),
            "adversarial": log_loss(on_labeled, 1) + log_loss(on_unlabeled, 0),
        }
