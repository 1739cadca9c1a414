"""Every training option, declared once. The defaults are the paper's; recipes change them."""

import dataclasses
import math
from collections import ChainMap
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tfface.core.errors import InputError

FACE_SIZE = 112
STYLE_SIZE = 8
NOISE_SIZE = 128
#: The one place to add a backbone: its name, its class, and the arguments that set it apart from that class's others.
BACKBONES: dict[str, tuple[str, dict[str, Any]]] = {
    "edge": ("tfface.models.edge.EdgeNet", {}),
    "mobilefacenet": ("tfface.models.mobilefacenet.MobileFaceNet", {"wide": False}),
    "mbf": ("tfface.models.mobilefacenet.MobileFaceNet", {"wide": True}),
    **{f"iresnet{depth}": ("tfface.models.iresnet.IResNet", {"depth": depth}) for depth in (18, 34, 50, 100)},
}
#: The backbone of a run that holds someone else's graph. It cannot be built by name: only --init gives one.
IMPORTED = "imported"
MARGINS = ("cosface", "arcface", "adaface")


def option(
    default: Any,
    description: str,
    *,
    within: tuple[float, float] = (0, math.inf),
    choices: Collection[str] = (),
    shapes_model: bool = True,
) -> Any:
    """Declares a field that becomes a flag. A run resumes only if those that shape the model are unchanged.

    Runs that were stored before a new field get their value for it in `core/runs.py`.
    """
    metadata = {"help": description, "within": within, "choices": choices, "shapes_model": shapes_model}
    return dataclasses.field(default=default, metadata=metadata)


_POSITIVE = (1, math.inf)
_SHARE = (0, 1)


def _rate_drops(*default: float) -> Any:
    description = "Shares of the run at which the rate falls tenfold. Empty is a cosine decay."
    return option(default, description, within=_SHARE)


@dataclass(frozen=True)
class Options:
    """Checks each field against its declaration."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            choices, (low, high) = field.metadata["choices"], field.metadata["within"]
            if choices and value not in choices:
                raise InputError(f"{field.name} must be one of {', '.join(choices)}; got {value}")
            for number in value if isinstance(value, tuple) else [value]:
                if isinstance(number, int | float) and not (low <= number <= high and number < math.inf):
                    rule = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise InputError(f"{field.name} must be {rule}; got {number}")


@dataclass(frozen=True)
class LoopOptions(Options):
    """How the loop runs, whatever the method."""

    seed: int = option(0, "Seed of the first weights, the data order and all noise.", within=(0, 2**31 - 1))
    replicas: int = option(
        0, "Devices to train on. 0 is all GPUs, or else the CPU.", within=(0, 64), shapes_model=False
    )
    reports: int = option(
        20, "How many times a run validates or draws a sample grid.", within=_POSITIVE, shapes_model=False
    )
    checkpoint_seconds: float = option(120.0, "Seconds between checkpoints.", shapes_model=False)
    accumulate: int = option(
        1, "Passes that a replica splits its batch into, to fit its memory.", within=(1, 1024), shapes_model=False
    )
    precision: str = option(
        "auto",
        "What the networks compute in. auto is the fastest that the device has.",
        choices=("auto", "fp32", "bf16", "fp16"),
        shapes_model=False,
    )
    xla: str = option(
        "auto",
        "Compile the forward and backward pass. auto does on a GPU.",
        choices=("auto", "on", "off"),
        shapes_model=False,
    )
    steps_per_call: int = option(
        0, "Steps between returns to Python. 0 is 20 on a GPU and 1 on a CPU.", within=(0, 1000), shapes_model=False
    )


@dataclass(frozen=True)
class AugmenterOptions(Options):
    """Section 4.1 and appendix D of Shi and Jain."""

    steps: int = option(160_000, "Training steps.", within=_POSITIVE)
    batch_size: int = option(8, "Images a step over all replicas; half are unlabeled.", within=(2, 65_536))
    learning_rate: float = option(1e-4, "Adam's learning rate.")
    rate_drops: tuple[float, ...] = _rate_drops(0.5)
    crop: int = option(FACE_SIZE, "Side of the random crops to train on.", within=(16, FACE_SIZE))
    image_weight: float = option(1.0, "Weight of the image adversarial loss (equation 7).")
    reconstruction_weight: float = option(10.0, "Weight of the reconstruction loss (equation 8).")
    style_weight: float = option(1.0, "Weight of the style adversarial loss (equation 10).")
    fit_styles: bool = option(
        False,
        "With equation 8 on, lastly fit colour, and blur if no camera does, to the unlabeled faces (not in the paper).",
    )
    fit_camera: bool = option(
        False, "Lastly fit a camera's blur, noise and compression, to follow the network (not in the paper)."
    )
    multi_mode: bool = option(True, "Use a style code. Without one, equations 8 to 10 are off.")
    downsample: bool = option(False, "Use MUNIT's encoder-decoder generator, as in Table 7 (e).")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.image_weight or self.reconstructs):
            raise InputError("no loss would train the generator: raise image_weight or reconstruction_weight")
        if self.downsample and self.crop % 4:
            raise InputError(f"with downsample, crop must be a multiple of 4; got {self.crop}")

    @property
    def reconstructs(self) -> bool:
        return self.multi_mode and self.reconstruction_weight > 0

    @property
    def matches_prior(self) -> bool:
        return self.multi_mode and self.style_weight > 0


@dataclass(frozen=True)
class EmbedderOptions(Options):
    """Section 4.1 of Shi and Jain."""

    steps: int = option(150_000, "Training steps.", within=_POSITIVE)
    batch_size: int = option(256, "Images a step over all replicas, unlabeled too.", within=(2, 65_536))
    backbone: str = option("iresnet50", "The network.", choices=ChainMap[str, Any]({IMPORTED: None}, BACKBONES))
    embedding_size: int = option(512, "Length of an embedding.", within=(2, 4096))
    loss: str = option("cosface", "The kind of margin.", choices=MARGINS)
    scale: float = option(30.0, "The logits' scale s (equation 1).", within=(1, 1000))
    margin: float = option(0.5, "The margin m (equation 1).", within=_SHARE)
    learning_rate: float = option(0.1, "SGD's learning rate.")
    rate_drops: tuple[float, ...] = _rate_drops(0.5, 0.75, 0.9)
    warmup: float = option(0.0, "Share of the run over which rate and margin rise from 0.", within=_SHARE)
    weight_decay: float = option(5e-4, "Decay added to the gradient.")
    jitter: float = option(
        0.0, "Largest random shift, zoom and turn of a face, as a share of its side.", within=(0, 0.5)
    )
    unlabeled_share: float = option(0.25, "Share of a batch that is unlabeled.", within=(0, 0.9))
    alignment_weight: float = option(0.01, "Weight of domain alignment, DA (equation 3).")
    consistency_weight: float = option(0.0, "Weight of consistency regularisation, CR (equation 4).")
    augmented_share: float = option(0.2, "Share of labeled faces that are augmented.", within=_SHARE)
    augment_from: float = option(
        0.0, "Share of the run that passes before any face is augmented (not in the paper).", within=(0, 0.99)
    )
    reuse: int = option(1, "Steps that train on each augmented face, to save the augmenter's time.", within=(1, 16))
    handwritten: bool = option(False, "A control: in the augmenter's place, use the perturbation of equation 4.")
    class_share: float = option(
        0.0, "Partial FC: the share of class centres that a step samples. 0 is the plain head.", within=_SHARE
    )
    sync_batch_norm: bool = option(False, "Take batch-norm statistics over all replicas.")
    holdout: float = option(0.1, "Without --pairs, the share of people to validate on.", within=(0, 0.5))
    far: float = option(1e-3, "False-accept rate of the threshold that the model stores.", within=(1e-6, 0.5))

    @property
    def first_augmented_step(self) -> int:
        return min(round(self.augment_from * self.steps), self.steps - 1)

    @property
    def uses_unlabeled(self) -> bool:
        return self.unlabeled_share > 0 and (self.alignment_weight > 0 or self.consistency_weight > 0)


@dataclass(frozen=True)
class AdaptOptions(Options):
    """Adapting without labels, which is in neither paper."""

    steps: int = option(500, "Training steps.", within=_POSITIVE)
    batch_size: int = option(24, "Images a step over all replicas.", within=(2, 65_536))
    learning_rate: float = option(0.01, "The size of a step, as a share of the weights' own.")
    depth: float = option(0.35, "Share of the convolutions that are trained, from the first.", within=(0.01, 1))
    anchor_share: float = option(0.17, "Share of a batch that is clear faces, which are to stay put.", within=_SHARE)
    anchor_weight: float = option(1.0, "Weight of their distance from their old embeddings.")
    contrast_weight: float = option(1.0, "Weight of keeping poor faces away from other people.")
    footage_share: float = option(
        0.9, "Share of the poor faces that are real, if all the footage is in clusters.", within=_SHARE
    )
    most_faces: int = option(4000, "The most faces to take of the footage, and of the clean ones.", within=(50, 10_000))


@dataclass(frozen=True)
class ViewOptions(Options):
    """Xiong et al.'s CompCars networks, trained as DR-GAN is."""

    steps: int = option(100_000, "Generator steps.", within=_POSITIVE)
    batch_size: int = option(64, "Images a step over all replicas.", within=(2, 65_536))
    learning_rate: float = option(2e-4, "Adam's learning rate.")
    rate_drops: tuple[float, ...] = _rate_drops(1.0)
    image_size: int = option(224, "224, 112 or 56 for the CompCars networks; 96 for Multi-PIE's.")
    width_divisor: int = option(1, "Divides every layer's channels.", within=(1, 16))
    cnc: bool = option(True, "Link encoder and decoder by CNC attention.")
    cnc_size: int = option(28, "Side of the maps that CNC links.")
    radius: int = option(7, "CNC's radius. 0 is a skip connection, and -1 is global.", within=(-1, 224))
    cnc_positions: bool = option(False, "Let CNC attend by place as well as by content (not in the paper).")
    aim: bool = option(True, "Use AIM in place of the decoder's batch norm.")
    generator_steps: int = option(2, "Generator steps for each discriminator step.", within=(1, 100))
    adversarial_weight: float = option(1.0, "Weight of the paper's losses. At 0 there is no discriminator.")
    paired_weight: float = option(0.0, "Weight of an L1 loss to an image of the wanted view (not in the paper).")
    variation: float = option(
        0.0, "How far to recolour, zoom and shift each subject at random (not in the paper).", within=_SHARE
    )
    sync_batch_norm: bool = option(False, "Take batch-norm statistics over all replicas.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size not in (224, 112, 96, 56):
            raise InputError(f"image_size must be 224, 112, 96 or 56; got {self.image_size}")
        if not (self.adversarial_weight or self.paired_weight):
            raise InputError("no loss would train the generator: raise adversarial_weight or paired_weight")
        sides = (12, 24, 48) if self.image_size == 96 else (14, 28, 56)
        if self.cnc and self.cnc_size not in sides:
            raise InputError(f"at image_size {self.image_size}, cnc_size must be one of {sides}; got {self.cnc_size}")
