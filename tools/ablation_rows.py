"""The rows of tools/ablate_unlabeled.py. Each is the `cpu` recipe with some options changed."""

from dataclasses import dataclass, field
from typing import Any

# Table 1's rows keep the paper's method, whatever the recipe has come to prefer. The cache only saves time.
_EARLY = {"augment_from": 0, "augmented_share": 0.2}
_PAPER = _EARLY | {"loss": "cosface", "alignment_weight": 0.01, "unlabeled_share": 0.25, "reuse": 4}
_CONSISTENCY = _PAPER | {"consistency_weight": 0.2}
_NO_ALIGNMENT = _PAPER | {"alignment_weight": 0}


@dataclass(frozen=True)
class Augmenter:
    name: str = "augmenter"
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    options: dict[str, Any] = field(default_factory=dict)
    #: "target" faces, the "clean" labeled faces in their place, or None.
    unlabeled: str | None = "target"
    augmenter: Augmenter | None = Augmenter()
    #: The row whose finished run is fine-tuned, for a fifth of its steps.
    init: str | None = None
    #: Shares of the labeled people and of the unlabeled faces that the row may use.
    labeled_part: float = 1
    unlabeled_part: float = 1


def _variant(name: str, **options: Any) -> Row:
    return Row(_PAPER, augmenter=Augmenter(f"augmenter_{name}", {"fit_styles": False, "fit_camera": False, **options}))


_BASELINE = Row(_PAPER, None, None)
_HEADLINE = {
    "baseline": _BASELINE,
    "control": Row(_PAPER | {"handwritten": True}, None, None),
    "default": Row(),
    "no_camera": Row(augmenter=Augmenter("augmenter_no_camera", {"fit_camera": False})),
    "finetune": Row(init="baseline"),
    "default_clean": Row(unlabeled="clean"),
}

STUDIES = {
    "table1": {
        **_HEADLINE,
        "da": Row(_PAPER, augmenter=None),
        "da_cr": Row(_CONSISTENCY, augmenter=None),
        "an": Row(_NO_ALIGNMENT),
        "da_an": Row(_PAPER),
        "da_cr_an": Row(_CONSISTENCY),
        "early": Row(_EARLY | {"reuse": 1}),
        "early_half": Row({"augment_from": 0}),
        "early_clean": Row(_EARLY | {"reuse": 1}, "clean"),
    },
    "headline": _HEADLINE,
    "table7": {
        "baseline": _BASELINE,
        "a_one_style": _variant("a", multi_mode=False),
        "b_no_image_loss": _variant("b", image_weight=0),
        "c_no_reconstruction": _variant("c", reconstruction_weight=0, style_weight=0),
        "d_no_style_loss": _variant("d", style_weight=0),
        "e_downsampling": _variant("e", downsample=True),
        "f_proposed": _variant("f"),
    },
    # Figures 8 and 10.
    "amount": {
        **{f"baseline_labeled_{part}": Row(_PAPER, None, None, labeled_part=part) for part in (0.25, 0.5)},
        "baseline": _BASELINE,
        **{f"default_labeled_{part}": Row(labeled_part=part) for part in (0.25, 0.5)},
        **{f"default_unlabeled_{part}": Row(unlabeled_part=part) for part in (0.01, 0.1)},
        "default": Row(),
    },
}
