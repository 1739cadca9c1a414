"""Trains one network."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.options import AugmenterOptions, EmbedderOptions, LoopOptions, ViewOptions
from tfface.core.runs import Run
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.data.sources.views import layout_of, load_views
from tfface.runtime.detector import Detector
from tfface.training.jobs import AugmenterJob, Job, ViewJob
from tfface.workflows import planning
from tfface.workflows.import_weights import open_run
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths
from tfface.workflows.photos import crop_checker
from tfface.workflows.recipes import Recipe, default_recipe
from tfface.workflows.sizing import fitted_recipe
from tfface.workflows.validation import split_faces

Trainer = Callable[[Job], object]


@workflow(AugmenterOptions, LoopOptions)
def train_augmenter(
    *,
    labeled: Paths,
    unlabeled: Paths,
    out: Path,
    align: bool | None = None,
    detector: Path | None = None,
    config: str | None = None,
    trainer: Trainer = planning.run_job,
    **options: Any,
) -> Run:
    """Trains a network that gives clean faces the blur, colour and light of the unlabeled ones.

    Args:
        labeled: Clean faces: a folder, a CSV list or a .rec. Who they are does not matter here.
        unlabeled: The faces whose styles to learn.
        out: The run's folder. The same command resumes it.
        align: --noalign takes the images for aligned crops, whatever their size. By default, photos are refused.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        config: A recipe (cpu, demo, paper) or a flagfile. Other options win over it.
        trainer: What runs the checked job, in TensorFlow's place.
        **options: Any other flag of `tfface train augmenter --help`, such as `steps` and `seed`.

    Returns:
        The finished run.

    Example:
        >>> tfface.train_augmenter(labeled="people", unlabeled="unlabeled", out="runs/augmenter").sample_grids
    """
    recipe = Recipe(AugmenterOptions, config, options, run := Run(out))
    chosen, loop = recipe.read(AugmenterOptions), recipe.read(LoopOptions)
    planning.check_sources(out, *labeled, *unlabeled)
    people, footage = load_unlabeled(labeled, videos=False), load_unlabeled(unlabeled, detector=detector)
    planning.check_crops(crop_checker(align, detector), run, None, people, footage)
    if run.began_at_version_1:
        people, footage = people.as_version_1_listed(), footage.as_version_1_listed()
    trainer(planning.checked(AugmenterJob(run, chosen, loop, people, footage, recipe.name)))
    return run


@workflow(EmbedderOptions, LoopOptions)
def train_embedder(
    *,
    labeled: Paths,
    out: Path,
    unlabeled: Paths = (),
    augmenter: Path | None = None,
    init: Path | None = None,
    pairs: Path | None = None,
    images: Path | None = None,
    align: bool | None = None,
    detector: Path | None = None,
    config: str | None = None,
    trainer: Trainer = planning.run_job,
    **options: Any,
) -> Run:
    """Trains an embedder. Unlabeled faces add domain alignment (DA), and an augmenter learned augmentation (AN).

    Args:
        labeled: A folder with one folder of faces a person, a CSV list, or a .rec.
        out: The run's folder. The same command resumes it.
        unlabeled: Faces from where the model will serve, in the same forms.
        augmenter: A finished run of `train augmenter`.
        init: A finished or imported run, or sface, to fine-tune. The recipe is then `finetune`.
        pairs: Pairs to validate on, as `evaluate pairs` takes them. Without them, people are set aside.
        images: The folder of the faces that `pairs` names.
        align: --noalign takes the images for aligned crops, whatever their size. By default, photos are refused.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        config: A recipe (cpu, demo, finetune, gpu, large, paper) or a flagfile. By default, one that fits the device
            and the data. Other options win over it.
        trainer: What runs the checked job, in TensorFlow's place.
        **options: Any other flag of `tfface train embedder --help`, such as `steps` and `seed`.

    Returns:
        The finished run.

    Example:
        >>> tfface.train_embedder(labeled="people", unlabeled="unlabeled", steps=2000, out="runs/embedder").info()
    """
    planning.check_sources(out, *labeled, *unlabeled)
    init = init and open_run(init).path
    recipe = Recipe(EmbedderOptions, config, options, run := Run(out), default=default_recipe(init))
    planning.embedder_options(recipe, init, options)
    trained, validation = planning.finished_augmenter(augmenter), planning.validation_pairs(pairs, images)
    people, footage = load_labeled(labeled), load_unlabeled(unlabeled, detector=detector) if unlabeled else None
    planning.check_crops(crop_checker(align, detector), run, validation, people, footage)
    recipe = fitted_recipe(recipe, config, options, run, len(people))
    chosen = planning.embedder_options(recipe, init, options)
    split = split_faces(people, footage, validation, chosen.holdout, init, run)
    trainer(planning.embedder_job(run, recipe, chosen, split, trained, init))
    return run


@workflow(ViewOptions, LoopOptions)
def train_views(
    *,
    data: Path,
    out: Path,
    align: bool | None = None,
    detector: Path | None = None,
    config: str | None = None,
    trainer: Trainer = planning.run_job,
    **options: Any,
) -> Run:
    """Trains a generator that shows a person or object from other sides. Test identities are left out.

    Args:
        data: One folder of aligned faces a person; a manifest (path,identity,view); or CompCars or Multi-PIE.
        out: The run's folder. The same command resumes it.
        align: --noalign takes a folder's images for aligned crops, whatever their size. By default, photos are refused.
        detector: YuNet's .onnx file, to measure poses with. By default it is downloaded once.
        config: A recipe (compcars, cpu, faces, multipie) or a flagfile. By default, faces for a folder of them, and
            else cpu. Other options win over it.
        trainer: What runs the checked job, in TensorFlow's place.
        **options: Any other flag of `tfface train views --help`, such as `steps` and `seed`.

    Returns:
        The finished run.

    Example:
        >>> tfface.train_views(data="heads", out="runs/views").info().views
    """
    recipe = Recipe(
        ViewOptions, config, options, run := Run(out), default="faces" if layout_of(data) == "faces" else "cpu"
    )
    chosen, loop = recipe.read(ViewOptions), recipe.read(LoopOptions)
    planning.check_sources(out)
    training, _ = load_views(data, chosen.image_size)
    if len(training.images.people) < 2:
        raise InputError(f"{data}: needs at least two training identities; has {len(training.images.people)}")
    if training.yaws is not None:
        planning.check_sources(out, data)
        planning.check_crops(crop_checker(align, detector), run, None, training.images)
        training = training.with_yaws(Detector(detector))
    trainer(planning.checked(ViewJob(run, chosen, loop, training, recipe.name)))
    return run
