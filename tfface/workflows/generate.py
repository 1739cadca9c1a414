"""Writes images in new styles or views."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import all_or_none
from tfface.core.folders import list_images
from tfface.core.images import write_image
from tfface.core.progress import counted
from tfface.core.quiet import silenced
from tfface.core.threads import ending
from tfface.runtime.augmenter import Augmenter
from tfface.runtime.cropper import Cropper
from tfface.runtime.engines import read_info
from tfface.runtime.engines.devices import Device
from tfface.runtime.model import Result
from tfface.runtime.viewgenerator import ViewGenerator
from tfface.workflows.common import check_output, check_outside, open_model
from tfface.workflows.interface import workflow

log = logging.getLogger(__name__)

MAX_STYLES = 1000


@dataclass(frozen=True)
class Generated:
    """Each of `images` was written as IMAGE.TAG.png for each of `tags`."""

    images: list[str]
    tags: list[str]
    skipped: list[str]


def _stacks(augmenter: Augmenter, cropper: Cropper, paths: list[Path], styles: int, seed: int) -> Iterator[Result]:
    results = augmenter.stream((face for face in cropper.stream(paths) for _ in range(styles)), seed=seed)
    for _ in paths:
        group = [next(results) for _ in range(styles)]
        yield next((result for result in group if isinstance(result, InputError)), None) or np.array(group)


@workflow()
def generate_images(
    *,
    model: Path,
    images: Path,
    out: Path,
    styles: int = 4,
    views: tuple[str, ...] = (),
    seed: int = 0,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Generated:
    """Writes each image in an augmenter's styles (a.jpg.style0.png) or a view generator's views (a.jpg.view_30.png).

    Identity folders are kept, so `train embedder` takes the output as more labeled faces.

    Args:
        model: A run's folder, or a .tflite, .onnx or .engine file.
        images: A folder of images, at any depth.
        out: The folder to write, with the same structure.
        styles: With an augmenter, how many random styles of each face.
        views: With a view generator, the views to make, as in -30,0,30. By default, all.
        seed: Seed of the styles or noise.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The faces are in photos, or with --noalign aligned crops. By default, their size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `images` that were used and those `skipped`, and the `tags` of each one's versions.

    Example:
        >>> tfface.generate_images(model="runs/mine/augmenter", images="people", styles=2, out="augmented").tags
    """
    if not 1 <= styles <= MAX_STYLES:
        raise InputError(f"--styles must be from 1 to {MAX_STYLES}; got {styles}")
    check_output(out)
    check_outside(out, images)
    if any(out.glob("[!.]*")):
        raise InputError(f"{out}: is not empty, and old images would mix with the new; choose another --out")
    names = list_images(images, unread=True)
    paths = [images / name for name in names]
    with silenced():
        info = read_info(model)
    if info.kind == ViewGenerator.kind:
        if (align or detector) and not info.turns_crops:
            raise InputError(f"{model}: --align and --detector are for models that were trained on aligned faces")
        generator = open_model(ViewGenerator, model, threads, device=device, detector=detector)
        cropper = Cropper(align if info.turns_crops else False, detector, threads or None)
        # A view's name comes from the user's manifest, and must not act as a path.
        tags = [f"view_{quote(view, safe='')}" for view in views or generator.views]
        results = generator.stream(cropper.stream(paths), views, seed=seed)
    elif views:
        raise InputError(f"{model}: --views is for view generators")
    else:
        tags = [f"style{style}" for style in range(styles)]
        augmenter = open_model(Augmenter, model, threads, device=device)
        cropper = Cropper(align, detector, threads or None, [augmenter.info.input_size])
        results = _stacks(augmenter, cropper, paths, styles, seed)

    made = Generated([], tags, [])
    with all_or_none(out) as written, ending(results):
        for name, result in zip(counted(names, "generating", "image"), results, strict=True):
            if isinstance(result, InputError):
                log.warning("Skipping %s", result)
                made.skipped.append(name)
            else:
                for tag, image in zip(tags, result, strict=True):
                    written.append(out / f"{name}.{tag}.png")
                    write_image(written[-1], image)
                made.images.append(name)
        if not made.images:
            raise InputError(f"{images}: none of its {len(names):,} images could be used")
    return made
