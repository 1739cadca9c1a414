"""Trains both networks, exports, evaluates and reports."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError, require_extra
from tfface.core.options import AugmenterOptions, EmbedderOptions, LoopOptions
from tfface.core.runs import Run
from tfface.data.protocols.groups import read_groups
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.data.sources.files import is_image_folder
from tfface.data.sources.lists import LIST_SUFFIXES
from tfface.data.sources.synthetic import write_sample_set
from tfface.report.page import Benchmark
from tfface.runtime.aligner import Aligner, Which
from tfface.runtime.cropper import Cropper
from tfface.training.cluster import read_cluster
from tfface.training.jobs import AugmenterJob
from tfface.workflows import planning
from tfface.workflows.align import align_folder
from tfface.workflows.delivery import Delivery, PipelineResult
from tfface.workflows.import_weights import open_run
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths
from tfface.workflows.photos import cropped_pairs
from tfface.workflows.recipes import Recipe, default_recipe
from tfface.workflows.sizing import fitted_recipe
from tfface.workflows.validation import split_faces

log = logging.getLogger(__name__)

_SYNTHETIC = "SYNTHETIC: drawn faces show that everything runs, and say nothing about accuracy on people."


def _crops(aligner: Aligner, sources: Sequence[Path], out: Path, faces: Which) -> list[Path]:
    """Each folder of photos gives way to a folder of its crops. A .rec holds crops already."""
    found = list(sources)
    for place, source in enumerate(sources):
        if source.is_file() and source.suffix.lower() in LIST_SUFFIXES:
            raise InputError(f"{source}: --align takes no list; run `tfface align` on its photos, and list the crops")
        if is_image_folder(source):
            found[place] = out.with_name(f"{out.name}{place + 1 if place else ''}")
            log.info("%s", align_folder(aligner, source, found[place], faces).describe())
    return found


def _drawn_faces(folder: Path) -> tuple[Path, Path]:
    """They are drawn once, and appear whole, so that nothing in the folder is ever replaced."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as drafts:
            write_sample_set(Path(drafts, folder.name))
            Path(drafts, folder.name).rename(folder)
    return folder / "labeled", folder / "unlabeled"


@workflow(EmbedderOptions, LoopOptions, augmenter_=AugmenterOptions)
def run_pipeline(
    *,
    out: Path,
    labeled: Paths = (),
    unlabeled: Paths = (),
    augmenter: Path | None = None,
    init: Path | None = None,
    pairs: Path | None = None,
    images: Path | None = None,
    align: bool | None = None,
    detector: Path | None = None,
    groups: Path | None = None,
    faces: bool = False,
    config: str | None = None,
    **options: Any,
) -> PipelineResult | None:
    """Trains an augmenter and an embedder, exports a .tflite, evaluates it and writes a report.

    Without data it runs the `demo` recipe on drawn faces. Options that start with augmenter_ are the augmenter's.

    Args:
        out: The folder for all results. The same command resumes it.
        labeled: A folder with one folder of faces a person, a CSV list, or a .rec.
        unlabeled: Faces from where the model will serve, in the same forms.
        augmenter: A finished run of `train augmenter`.
        init: A finished or imported run, or sface, to fine-tune. The recipe is then `finetune`.
        pairs: Pairs to validate on, as `evaluate pairs` takes them. Without them, people are set aside.
        images: The folder of the faces that `pairs` names.
        align: The images are photos to align first, or with --noalign aligned crops. By default, photos are refused.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        groups: A CSV with the columns person or path, and group, for each group's error rates.
        faces: Show the augmenter's sample grid in the report. Nothing else there holds a face.
        config: A recipe (cpu, demo, finetune, gpu, large, paper) or a flagfile. By default, one that fits the device
            and the data. Other options win over it.
        **options: Any other flag of `tfface pipeline --help`, such as `steps` and `augmenter_steps`.

    Returns:
        The exported `model`, its `run`, its `scores` and the `report`. On a worker that does not write, None.

    Example:
        >>> tfface.run_pipeline(labeled="people", unlabeled="unlabeled", out="runs/pipeline").scores.accuracy
    """
    if not labeled and (unlabeled or pairs or init or align):
        raise InputError("--unlabeled, --pairs, --init and --align need --labeled; give none of them for the demo")
    if read_cluster().size > 1 and (align or not labeled):
        raise InputError("with several workers, give --labeled faces that are aligned already")
    require_extra("train", "The pipeline")
    planning.check_sources(out, *labeled, *unlabeled)
    delivery, own_augmenter = Delivery(out, "" if labeled else _SYNTHETIC, faces), Run(out / "augmenter")
    init = init and open_run(init).path
    default = default_recipe(init) if labeled else "demo"
    recipe = Recipe(EmbedderOptions, config, options, delivery.run, default=default)
    first_recipe = Recipe(AugmenterOptions, config, options, own_augmenter, default=default, prefix="augmenter_")
    chosen, first_options = planning.embedder_options(recipe, init, options), first_recipe.read(AugmenterOptions)
    augmenter_run, validation = planning.finished_augmenter(augmenter), planning.validation_pairs(pairs, images)
    grouped = read_groups(groups, validation) if groups and validation else None

    cropper = Cropper(align, detector)
    if align and (aligner := cropper.aligner):
        labeled = _crops(aligner, labeled, out / "aligned/labeled", "main")
        unlabeled = _crops(aligner, unlabeled, out / "aligned/unlabeled", "all")
        validation = validation and cropped_pairs(cropper, validation)
    if not labeled:
        log.info("No --labeled was given, so the data is %s", _SYNTHETIC)
        labeled, unlabeled = ([folder] for folder in _drawn_faces(out / "drawn_faces"))
    people, footage = load_labeled(labeled), load_unlabeled(unlabeled, detector=detector) if unlabeled else None
    if not own_augmenter.is_started:
        planning.check_crops(cropper, delivery.run, validation, people, footage)
    recipe = fitted_recipe(recipe, config, options, delivery.run, len(people))
    chosen = planning.embedder_options(recipe, init, options)
    split = split_faces(people, footage, validation, chosen.holdout, init, delivery.run, own_augmenter)
    if (validation := split.pairs) is None:
        raise InputError(
            "nothing to evaluate on: give --pairs and --images, or a --holdout above 0 with at least four "
            "people, two of whom have two faces and were never trained on"
        )
    if groups and not pairs:
        grouped = read_groups(groups, validation)

    # Both runs are checked before either starts.
    first = None
    if split.unlabeled and chosen.augmented_share and not (augmenter_run or chosen.handwritten):
        augmenter_run, loop = own_augmenter, recipe.read(LoopOptions)
        first = AugmenterJob(own_augmenter, first_options, loop, split.labeled, split.unlabeled, first_recipe.name)
        planning.checked(first)
    job = planning.embedder_job(delivery.run, recipe, chosen, split, augmenter_run, init)
    if first:
        planning.run_job(first)
    planning.run_job(job)
    if not read_cluster().is_writer:
        return None
    scored_on = str(pairs or f"{len(set(validation.people))} people set aside from training")
    benchmark = Benchmark(pairs.name if pairs else scored_on, validation, grouped)
    return delivery.deliver(job, benchmark, split.unlabeled, scored_on)
